import akro
import numpy as np
import pytest

import goalrl
from goalrl.envs.instances.making import make_env
from goalrl.errors import UsageError
from goalrl.spaces import Box, Dict, Discrete, Image, MultiBinary, Tuple, from_gym, to_akro
from tests.spaces.examples import samples

THEIRS = [
    akro.Box(-1, 1, (2, 3)),
    akro.Box(-1, 1, (2,), np.float64),
    akro.Image((4, 4, 3)),
    akro.Discrete(4),
    akro.Tuple([akro.Discrete(2), akro.Box(0, 1, (2,))]),
    akro.Dict([("z", akro.Box(0, 1, (2, 2))), ("a", akro.Dict(b=akro.Discrete(3)))]),
]


@pytest.mark.parametrize("theirs", THEIRS, ids=lambda space: type(space).__name__)
def test_results_equal_akros(theirs):
    ours = from_gym(theirs)
    assert (type(ours).__name__, ours.dtype, ours.flat_dim) == (
        type(theirs).__name__,
        theirs.dtype,
        theirs.flat_dim,
    )
    values = samples(ours, 3)
    flat = theirs.flatten_n(values)
    np.testing.assert_array_equal(ours.flatten_n(values), flat)
    np.testing.assert_array_equal(ours.flatten(values[0]), theirs.flatten(values[0]))
    np.testing.assert_equal(ours.unflatten(flat[0]), theirs.unflatten(flat[0]))
    np.testing.assert_equal(ours.unflatten_n(flat), theirs.unflatten_n(flat))
    assert to_akro(ours) == theirs


def test_keys_equal_akros():
    theirs = akro.Dict(a=akro.Box(0, 1, (2,)), b=akro.Discrete(3), c=akro.Box(0, 1, (1,)))
    ours, keys = from_gym(theirs), ["b", "a"]
    value = samples(ours, 1)[0]
    flat = theirs.flatten_with_keys(value, keys)
    assert ours.flat_dim_with_keys(keys) == theirs.flat_dim_with_keys(keys)
    np.testing.assert_array_equal(ours.flatten_with_keys(value, keys), flat)
    np.testing.assert_equal(ours.unflatten_with_keys(flat, keys), theirs.unflatten_with_keys(flat, keys))


def test_round_trip_keeps_what_akro_would_lose():
    ours = Dict([("z", Box(-1, 1, (2,), np.float64)), ("a", Tuple([Image((2, 2)), Discrete(2, start=1)]))])
    theirs = to_akro(ours)
    assert isinstance(theirs["a"][0], akro.Image)
    assert theirs["z"].dtype == np.float64
    assert from_gym(theirs) == ours
    assert list(from_gym(theirs)) == ["z", "a"]
    assert Dict(inner=theirs["z"]).flat_dim == 2


def test_a_space_that_akro_lacks_is_refused():
    with pytest.raises(UsageError, match="MultiBinary"):
        to_akro(MultiBinary(3))


def test_an_env_with_akro_spaces_is_checked_and_trained():
    env = make_env("goalrl/PointReach-v0").unwrapped
    env.observation_space, env.action_space = (to_akro(from_gym(s)) for s in (env.observation_space, env.action_space))
    assert goalrl.check_env(env).ok
    run = goalrl.train(env, steps=22, warmup_steps=20, batch_size=4, hidden_sizes=(4,), progress=False)
    assert run.agent.updates == 2
    assert goalrl.evaluate(run.policy, env, episodes=1, max_episode_length=3).mean_length == 3
