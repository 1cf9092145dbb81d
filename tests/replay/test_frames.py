"""Buffers keep a frame once, however many columns, rows and stacks show it."""

import pickle

import gymnasium
import numpy as np
import pytest

from goalrl import EnvSpec
from goalrl.replay import OnlineHERBuffer, ReplayBuffer
from goalrl.replay.store.store import Store
from goalrl.spaces import Box


class PlainBuffer(OnlineHERBuffer):
    def _new_store(self, slots=None):
        return Store(self._layout.dtype, self._capacity)


def fill(buffer, env, seeds):
    for seed in seeds:
        seen, moves = [env.reset(seed=seed)[0]], np.random.default_rng(seed).uniform(-1, 1, (20, 2)).astype(np.float32)
        steps = [env.step(move) for move in moves]
        seen += [step[0] for step in steps]
        path = {"observations": seen[:-1], "next_observations": seen[1:], "actions": moves, "terminals": [False] * 20}
        buffer.add_path(path | {"rewards": [step[1] for step in steps]})
    return buffer


def test_picture_goals_sample_as_from_a_plain_store_in_a_third_of_the_room():
    env = gymnasium.make("goalrl/PointReach-v0", images=True, image_size=64)
    arguments = EnvSpec(env.observation_space, env.action_space), 50, 4, env.unwrapped.compute_reward
    pooled, plain = (fill(kind(*arguments, seed=0), env, range(6)) for kind in (OnlineHERBuffer, PlainBuffer))
    assert pooled.nbytes < 1.3 * 50 * 64**2 < plain.nbytes / 2
    converted = OnlineHERBuffer(*arguments)
    converted.load(plain.save())
    buffers = [fill(each, env, [7, 8]) for each in (pickle.loads(pickle.dumps(pooled)), converted, pooled, plain)]
    *samples, expected = (each.sample(32) for each in buffers)
    for sample, buffer in zip(samples, buffers, strict=False):
        np.testing.assert_equal(sample, expected)
        assert buffer.nbytes < 1.3 * 50 * 64**2
    np.testing.assert_equal(pooled.paths(), plain.paths())


@pytest.mark.parametrize(("count", "frame"), [(3, (32, 32)), (4, (32, 32)), (4, (32, 32, 3))])
def test_the_frames_of_stacks_are_stored_once(count, frame):
    film = np.random.default_rng(0).random((104, *frame), np.float32)
    stacks = np.stack([film[start : start + count] for start in range(101)])
    buffer = ReplayBuffer(EnvSpec(Box(0, 1, (count, *frame)), Box(-1, 1, (1,))), 100)
    path = {"observations": stacks[:-1], "next_observations": stacks[1:], "actions": np.zeros((100, 1))}
    buffer.add_path(path | {"rewards": np.zeros(100), "terminals": np.zeros(100, bool)})
    assert buffer.nbytes < 1.1 * film.nbytes
    np.testing.assert_array_equal(buffer.paths()[0]["next_observations"], stacks[1:])
