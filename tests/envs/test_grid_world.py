import gymnasium
import numpy as np
import pytest

from goalrl.envs import GridWorld
from goalrl.errors import UsageError

UP, RIGHT, DOWN, LEFT = range(4)


def walk(world, actions):
    env = GridWorld(world)
    return [env.reset()[0], *(env.step(action)[:3] for action in actions)]


def test_two_by_two():
    assert walk("2x2", [DOWN, RIGHT]) == [0, (1, -0.1, False), (3, 1, True)]
    assert walk("2x2", [UP, LEFT, RIGHT]) == [0, (0, -0.1, False), (0, -0.1, False), (2, -5, True)]


@pytest.mark.parametrize(
    ("actions", "x", "y", "reward"),
    [
        ([RIGHT, DOWN], 1, 1, -5),
        ([RIGHT] * 3 + [DOWN], 3, 1, -5),
        ([RIGHT, RIGHT, DOWN, DOWN, RIGHT], 3, 2, -5),
        ([DOWN] * 3, 0, 3, -5),
        ([DOWN, DOWN, RIGHT, DOWN, RIGHT, RIGHT], 3, 3, 1),
    ],
)
def test_four_by_four(actions, x, y, reward):
    _, *before, last = walk("4x4", actions)
    assert {step[1:] for step in before} == {(-0.1, False)}
    assert last == (4 * x + y, reward, True)


def test_long_chain_and_own_rows():
    start, *_, last = walk("long-chain", [RIGHT] * 34)
    assert (GridWorld("long-chain").observation_space.n, start, last) == (68, 33, (67, 1, True))
    assert walk(["H G", " S "], [UP, RIGHT]) == [3, (2, -0.1, False), (4, 1, True)]


def test_turning_walking_and_jumping():
    env = GridWorld("4x4", action_type="ftj", state_representation="xy+orientation")

    def step(**action):
        observation, reward, terminated, *_ = env.step(action)
        return observation.tolist(), reward, terminated

    assert env.reset()[0].tolist() == [0, 0, 0, 1]
    assert step(turn=2, forward=2) == ([1, 0, 1, 0], -0.1, False)
    assert step(turn=2, forward=2) == ([1, 1, 0, -1], -5, True)
    env.reset()
    step(turn=2, forward=2)
    assert step(turn=2, forward=1, jump=1) == ([1, 2, 0, -1], -0.1, False)  # Over the hole.
    assert step(turn=1, forward=1, jump=1) == ([1, 3, 0, -1], -0.1, False)  # Stopped by the edge.
    assert step(turn=0, forward=2, jump=1) == ([3, 3, 1, 0], 1, True)
    env.reset()
    assert step(turn=1, forward=0) == ([0, 1, 0, 1], -0.1, False)
    assert step(turn=2, forward=2, jump=1) == ([1, 1, 1, 0], -5, True)  # Fallen before the jump.


def test_four_in_a_vector_env():
    envs = gymnasium.make_vec("goalrl/GridWorld-v0", 4, vectorization_mode="sync", world="2x2")
    assert envs.reset(seed=0)[0].tolist() == [0] * 4
    cells, rewards, terminated, *_ = envs.step([DOWN, DOWN, RIGHT, UP])
    assert (cells.tolist(), rewards.tolist()) == ([1, 1, 2, 0], [-0.1, -0.1, -5, -0.1])
    assert terminated.tolist() == [False, False, True, False]
    assert envs.reset(options={"reset_mask": np.arange(4) == 0})[0].tolist() == [0, 1, 2, 0]
    assert envs.step([DOWN, RIGHT, DOWN, DOWN])[0].tolist() == [1, 3, 0, 1]


@pytest.mark.parametrize("world", ["3x3", [], ["S", "GG"], ["SS"], ["SX"], [".G"]])
def test_bad_worlds_are_refused(world):
    with pytest.raises(UsageError, match="world"):
        GridWorld(world)
