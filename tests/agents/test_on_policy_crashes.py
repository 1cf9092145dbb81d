"""PPO and IMPALA pay for a crash as for never arriving."""

import numpy as np
import pytest

from goalrl.agents import PPO
from goalrl.envs import GymEnv
from goalrl.replay import RolloutQueue

ROWS = [("F", 0), (".", -1), ("T", -1), ("F", 0), (".", -1), ("T", 0), ("F", 0), ("L", -1)]
"""A crash, a success and a time limit."""


@pytest.mark.parametrize("has_flags", [True, False])
def test_only_the_crash_is_charged(has_flags):
    agent = PPO(GymEnv("goalrl/PointReach-v0").spec, discount=0.9, hidden_sizes=())
    queue = RolloutQueue(len(ROWS))
    for mark, reward in ROWS:
        flags = {"is_first": mark == "F", "is_last": mark in "TL", "is_terminal": mark == "T"}
        row = {name: np.array(value) for name, value in flags.items()} | {"achieved_goal": np.zeros(2, np.float32)}
        queue.add(
            row | {"reward": np.array(50 * reward, np.float32)}, 0, {"is_success": not reward} if has_flags else {}
        )
    assert agent.scaled_rewards(queue.sample(1))[0] == pytest.approx([0, -1, -10, 0, -1, 0, 0, -1])
