"""Guided exploration stands down where the straight way to the object is the wrong one."""

import numpy as np
import pytest

from goalrl.agents import Approach, Turn
from goalrl.networks.coding.actions import describe_actions
from goalrl.spaces import Box, Dict
from goalrl.spec import EnvSpec

SPEC = EnvSpec(
    Dict({name: Box(-9, 9, (1,)) for name in ("observation", "achieved_goal", "desired_goal")}), Box(-1, 1, (1,))
)


def touches(has_latch, envs=40, episodes=12):
    """The share of the last episodes that move an object at 1, and the verdict on leading.

    Behind a latch, the actor knows to draw back to -1 first. Without one it moves forward in a third of the episodes.
    """
    approach, random, memory, results = Approach(SPEC, patience=3), np.random.default_rng(0), {}, []
    actions = describe_actions(SPEC.action_space, "test")
    for _ in range(episodes):
        hand, goal, action = np.zeros((3, envs, 1))
        is_open, eagerness = np.full((envs, 1), not has_latch), random.random((envs, 1)) < 1 / 3
        for step in range(16):
            seen = {"observation": hand, "achieved_goal": goal, "desired_goal": goal * 0 + 1}
            turn = Turn(seen | {"is_first": np.full(envs, step == 0)}, action, memory, random, 0, 0, actions)
            own = (np.where(is_open, 1, -1) if has_latch else eagerness) * random.uniform(0.8, 1, (envs, 1))
            action = approach.adjust(turn, own)
            hand = hand + 0.25 * action
            is_open = is_open | (hand < -1)
            goal = goal + 0.1 * (is_open & (hand > 1))
        results.append((goal > 0).mean())
    return np.mean(results[-5:]), approach.does_harm


@pytest.mark.parametrize("has_latch", [True, False])
def test_it_leads_only_where_that_moves_the_goal_more_often(has_latch):
    share, does_harm = touches(has_latch)
    assert does_harm == has_latch
    assert share > 0.75
