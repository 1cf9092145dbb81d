import numpy as np
import pytest

from goalrl.agents import DDPG, Turn
from goalrl.agents.practice import Practice
from goalrl.envs import GymEnv

SPEC = GymEnv("goalrl/PointReach-v0").spec
STARTS = {"achieved_goal": np.ones((400, 2)), "desired_goal": np.full((400, 2), 9.0), "is_first": np.ones(400, bool)}


def taught(step):
    """After a batch in which only the first window leads to its goal, 0.2 to the right, and goals move by `step`."""
    achieved = np.zeros((2, 2, 2))
    achieved[:, 1] = step
    desired = np.array([[[0.2, 0]] * 2, [[0, 0.7]] * 2])
    practice = Practice(SPEC, share=0.5)
    practice.learn({"achieved_goal": achieved, "desired_goal": desired, "leads_to_goal": np.eye(2, dtype=bool)})
    return practice


def shown(practice, observation, memory):
    turn = Turn(observation, np.zeros((400, 2)), memory, np.random.default_rng(0), 0, 0, None)
    return practice.show(turn, observation)


def test_half_the_episodes_pursue_a_stretched_displacement_to_their_end():
    practice, memory = taught(step=0.0), {}
    seen = shown(practice, STARTS, memory)
    changed = seen["desired_goal"][(seen["desired_goal"] != 9).any(axis=1)]
    assert len(changed) == pytest.approx(200, abs=30)
    assert ((changed[:, 0] >= 1.2) & (changed[:, 0] <= 1.3) & (changed[:, 1] == 1)).all()
    assert (STARTS["desired_goal"] == 9).all()
    later = shown(practice, {**STARTS, "is_first": np.zeros(400, bool)}, memory)
    np.testing.assert_array_equal(later["desired_goal"], seen["desired_goal"])


def test_there_is_no_practice_where_the_goal_always_moves():
    practice = taught(step=0.1)
    seen = shown(practice, STARTS, {})
    assert (seen["desired_goal"] == 9).all()


def test_workers_get_what_the_learner_has_seen():
    learner, worker = DDPG(SPEC), DDPG(SPEC)
    learner.explorers[0] = taught(step=0.0)
    worker.load_actor(learner.save_actor())
    np.testing.assert_array_equal(worker.explorers[0].displacements, [[0.2, 0]])


@pytest.mark.parametrize(("limit", "discount"), [(10, 0.95), (50, 0.95), (125, 0.98), (1000, 0.99)])
def test_the_discount_suits_the_time_limit(limit, discount):
    assert DDPG(GymEnv("goalrl/PointReach-v0", limit).spec).settings.discount == discount
