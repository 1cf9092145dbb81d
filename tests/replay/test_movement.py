import numpy as np
import pytest

from goalrl.envs import GymEnv
from goalrl.goals.distances import goal_moved
from goalrl.replay import OnlineHERBuffer


def one_step(shift):
    start, end = ({"observation": at, "achieved_goal": at, "desired_goal": np.ones(2)} for at in (np.zeros(2), shift))
    return {"observations": [start], "next_observations": [end], "actions": [[0, 0]], "terminals": [False]}


def test_only_the_episodes_that_moved_the_goal_are_in_focus():
    env = GymEnv("goalrl/PointReach-v0")
    buffer = OnlineHERBuffer(env.spec, 100, 0, env.compute_reward, focus=1)
    for shift in [(0, 0)] * 30 + [(0.5, 0)] * 20 + [(0, 0.5)]:
        buffer.add_path(one_step(np.array(shift)))
    reached = buffer.sample(5000)["achieved_goal"][:, 1]
    assert reached.any(axis=1).all()
    assert (reached[:, 1] > 0).mean() == pytest.approx(1 / 21, abs=0.015)


@pytest.mark.parametrize(("dtype", "moved"), [(float, [False, False, True]), (np.uint8, [False, True, True])])
def test_a_step_is_judged_alike_alone_and_in_a_batch(dtype, moved):
    before, after = np.zeros((3, 2, 2), dtype), np.array([0, 1, 3], dtype).repeat(4).reshape(3, 2, 2)
    assert goal_moved(before, after, 400).tolist() == moved
    assert [goal_moved(*pair, 400, batched=False) for pair in zip(before, after, strict=True)] == moved
