"""OGBench's own tasks, repeatable."""

import numpy as np
import pytest

from goalrl.envs.instances.making import make_env

pytestmark = pytest.mark.filterwarnings("ignore")
GRIPPER = 17


def test_a_puzzles_goal_has_the_gripper_closed_and_repeats():
    env = make_env("puzzle-3x3-v0")
    goals = [env.reset(seed=seed)[0]["desired_goal"] for seed in (0, 1, 2, 0)]
    assert min(goal[GRIPPER] for goal in goals) > 2.5
    np.testing.assert_array_equal(goals[0], goals[-1])
    assert type(env.unwrapped).__module__.startswith("ogbench.")


def test_teleporters_repeat():
    env = make_env("pointmaze-teleport-v0")

    def exit_taken(seed):
        env.reset(seed=seed)
        env.unwrapped.set_xy(np.array(env.unwrapped._teleport_info["teleport_in_xys"][0]))
        env.step(np.zeros(2))
        return tuple(env.unwrapped.get_xy())

    exits = [exit_taken(seed) for seed in range(8)]
    assert len(set(exits)) > 1
    assert exits == [exit_taken(seed) for seed in range(8)]


def test_a_single_task_repeats():
    env = make_env("pointmaze-medium-singletask-task1-v0")
    np.testing.assert_array_equal(env.reset(seed=1)[0], env.reset(seed=1)[0])
