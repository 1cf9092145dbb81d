"""Recorded episodes whose units, rewards or endings are not the env's."""

import numpy as np
import pytest
from gymnasium.spaces import Dict

import goalrl
from goalrl.errors import UsageError
from goalrl.goals.fields import take_rows
from goalrl.replay import HERReplayBuffer, OnlineHERBuffer
from goalrl.spec import EnvSpec
from tests.datasets.logs import KEYS, MOVES, PLANE, TINY, Plane, as_paths, near, walks

SPEC = EnvSpec(Dict(dict.fromkeys(KEYS, PLANE)), MOVES)
KINDS = pytest.mark.parametrize("kind", [OnlineHERBuffer, HERReplayBuffer])


def demonstrated(kind, paths):
    buffer = kind(SPEC, 1000, 1, near)
    buffer.add_demonstrations(paths)
    return buffer


@KINDS
def test_raw_actions_that_the_env_clipped_are_clipped(kind):
    raw = np.random.default_rng(0).normal(0, 3, (10, 6, 2)).astype(np.float32)
    episodes = [(np.cumsum([[0, 0], *0.3 * each.clip(-1, 1)], axis=0), each) for each in raw]
    with pytest.warns(UserWarning, match="clipped as the env does"):
        stored = [path["actions"] for path in demonstrated(kind, as_paths(episodes)).paths()]
    np.testing.assert_equal(stored, raw.clip(-1, 1))


@KINDS
@pytest.mark.parametrize("convert", [np.degrees, lambda actions: 2 * actions, lambda actions: 50 * np.sign(actions)])
def test_actions_in_larger_units_are_refused(kind, convert):
    paths = as_paths((seen, convert(actions)) for seen, actions in walks(10))
    with pytest.raises(UsageError, match="Convert the actions to the env's units"):
        demonstrated(kind, paths)


@pytest.mark.parametrize(
    ("places", "moves", "message"),
    [(1000, 1, "other units or have another origin"), (0.001, 1, "other units"), (1, 0.02, "50 times as far")],
)
def test_other_units_within_the_bounds_show_beside_the_envs_own_steps(places, moves, message):
    paths = as_paths((places * seen, moves * actions) for seen, actions in walks(10))
    with pytest.raises(UsageError, match=message):
        goalrl.train(dataset=paths, eval_env=Plane, **TINY)


@KINDS
@pytest.mark.parametrize("convert", [lambda paid: paid + 1, lambda paid: np.roll(paid, 1), lambda paid: 11 * paid + 10])
def test_the_reward_function_pays_whatever_was_recorded(kind, convert):
    paths = [path | {"rewards": convert(path["rewards"])} for path in as_paths(walks(goals=True))]
    batch = demonstrated(kind, paths).sample(500)
    np.testing.assert_equal(batch["reward"][:, 1], near(batch["achieved_goal"][:, 1], batch["desired_goal"][:, 0]))


def until_success(paths, *, ends):
    """They first meet their goal at the third step. With `ends` they stop there, and else they go on."""
    stopped = [take_rows(path, slice(3)) | {"terminals": [False, False, True]} for path in paths]
    return stopped if ends else paths


@pytest.mark.parametrize("env_ends", [True, False])
def test_one_episode_of_the_env_decides_whether_a_success_ends_it(env_ends):
    own, *shown = (path for path in as_paths(walks(30, goals=True)) if path["rewards"][:2].all())
    buffer = demonstrated(OnlineHERBuffer, until_success(shown, ends=not env_ends))
    buffer.add_path(*until_success([own], ends=env_ends))
    batch = buffer.sample(2000)
    met = near(batch["achieved_goal"][:, 1], batch["desired_goal"][:, 0]) == 0
    np.testing.assert_equal(batch["is_terminal"][:, 1], met & env_ends)
