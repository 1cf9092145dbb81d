import functools
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from goalrl.errors import UsageError
from goalrl.goals.fields import read_success
from goalrl.run import latest_checkpoint, row_spaces
from goalrl.run.local_driver import LocalDriver
from tests.run.parts import CountingEnv, ListLogger, ListReplay, NoisyAgent, run


class SteadyAgent(NoisyAgent):
    """Its actions depend on the observation alone."""

    def policy(self, carry, obs, mode="train"):
        extras = {"value": obs["count"] + 1, "log/value": np.full(len(obs["count"]), 7)}
        return carry, {"action": obs["count"] % 3}, extras


class FixedEnv(gymnasium.Env):
    def __init__(self, space, observation, action_space=CountingEnv.action_space):
        self.observation_space, self.observation, self.action_space = space, observation, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        self.action = action
        return self.observation, 0.0, False, False, {}


class FreshArrays(gymnasium.ObservationWrapper):
    """gymnasium's same-step autoreset itself loses a final observation that the env overwrites."""

    def observation(self, observation):
        return {key: value.copy() for key, value in observation.items()}


def make_env(index):
    return FreshArrays(CountingEnv(length=(3, 5)[index], terminates=index == 0))


MAKERS = [functools.partial(make_env, index) for index in range(2)]


def test_rows_hold_copies_and_flags():
    replay = run(env=lambda index: CountingEnv(2, terminates=index == 1), envs=2, steps=8).replay
    for env in range(2):
        columns = replay.columns(env)
        assert columns["count"].tolist() == [0, 1, 2] * 2
        assert columns["reward"].tolist() == [0, 1, 1] * 2
        assert columns["is_first"].tolist() == [True, False, False] * 2
        assert columns["is_last"].tolist() == [False, False, True] * 2
        assert columns["is_terminal"].tolist() == [False, False, env == 1] * 2
    assert replay.infos[-1] == {"is_success": True}


def test_each_reset_has_its_own_training_seed():
    def seeds(seed):
        envs = [CountingEnv(2), CountingEnv(2)]
        run(env=envs.__getitem__, envs=2, seed=seed, close_envs=False)
        assert not envs[0].closed
        return envs[0].seeds + envs[1].seeds

    assert seeds(0) == seeds(0)
    assert len({*seeds(0), *seeds(1)}) == 40
    assert all(2**31 <= seed < 2**32 for seed in seeds(0))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [functools.partial(SyncVectorEnv, copy=False), AsyncVectorEnv])
def test_vector_envs_store_the_episodes_of_a_list(kind, mode):
    expected = run(agent=SteadyAgent, env=make_env, envs=2, steps=80).replay
    logger = ListLogger()
    state = run(agent=SteadyAgent, env=lambda index: kind(MAKERS, autoreset_mode=mode), logger=lambda: logger)
    assert 40 <= state.steps < 42
    assert logger.values("episode/any_success") == [1] and logger.values("log/speed") == [3]
    assert all(info.keys() <= {"is_success"} for info in state.replay.infos)
    for env in range(2):
        columns = state.replay.columns(env)
        for key, column in columns.items():
            wanted = expected.columns(env)[key][: len(column)]
            if key in ("action", "value"):
                wanted[columns["is_last"]] = 0
            np.testing.assert_array_equal(column, wanted, err_msg=key, strict=True)


def test_a_vector_env_without_shared_memory_plays_the_seeded_episodes_of_a_list():
    class Drawing(CountingEnv):
        def reset(self, *, seed=None, options=None):
            observation, info = super().reset(seed=seed)
            return {**observation, "noise": np.random.default_rng(seed).random(2)}, info

    makers = [lambda: FreshArrays(Drawing(3)), lambda: FreshArrays(Drawing(5))]
    expected = run(agent=SteadyAgent, env=lambda index: makers[index](), envs=2).replay
    vector = AsyncVectorEnv(makers, shared_memory=False)
    vector.reset()
    for _ in range(3):  # Leaves an autoreset pending.
        vector.step(vector.action_space.sample())
    replay = run(agent=SteadyAgent, env=lambda index: vector).replay
    for env in range(2):
        for key in ("count", "reward", "is_first", "is_last"):
            np.testing.assert_array_equal(replay.columns(env)[key], expected.columns(env)[key], err_msg=key)
        first = replay.columns(env)["is_first"]
        np.testing.assert_array_equal(replay.columns(env)["noise"][first], expected.columns(env)["noise"][first])


@pytest.mark.parametrize("kind", [None, SyncVectorEnv, AsyncVectorEnv])
def test_an_attribute_is_set_on_every_env(kind):
    envs = [VectorWrapper(kind(MAKERS))] if kind else [make() for make in MAKERS]
    with closing(LocalDriver(NoisyAgent(), envs.__getitem__, envs=len(envs), seed=0)) as driver:
        driver.set_env_attr("length", [7, 8])
        lengths = envs[0].unwrapped.get_attr("length") if kind else [env.unwrapped.length for env in envs]
        assert list(lengths) == [[7, 8]] * 2
        with pytest.raises(UsageError, match="attribute 'lenght'"):
            driver.set_env_attr("lenght", 7)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_wrapped_vector_envs_reset_by_themselves(mode):
    replay = run(env=lambda index: VectorWrapper(SyncVectorEnv(MAKERS, autoreset_mode=mode))).replay
    assert replay.columns(0)["count"][:12].tolist() == [0, 1, 2, 3] * 3
    assert replay.columns(1)["is_first"][:12].tolist() == [True, *[False] * 5] * 2


def test_a_natively_vectorised_env():
    class Agent(NoisyAgent):
        def policy(self, carry, obs, mode="train"):
            return carry, {"action": [0, 0, 1]}, {}

    state = run(agent=Agent, env=lambda index: gymnasium.make_vec("CartPole-v1", 3), steps=99, train_ratio=0)
    columns = state.replay.columns(2)
    assert columns["is_last"].sum() > 1
    np.testing.assert_array_equal(columns["is_first"][1:], columns["is_last"][:-1])


def test_log_keys_reach_the_logger_alone():
    space = Dict({"count": Box(0, 1, ()), "log/heat": Box(0, 9, ())})
    env, logger = FixedEnv(space, {"count": 0, "log/heat": 4}), ListLogger()
    replay = run(agent=SteadyAgent, env=lambda index: env, logger=lambda: logger, train_ratio=0).replay
    assert replay.columns().keys() == {*row_spaces(env)[0], "action", "value", "stepid"}
    assert not any(key.startswith("log/") for key in replay.columns())
    assert (logger.values("log/heat"), logger.values("log/value")) == ([4], [7])


def test_actions_reach_the_env_in_its_structure():
    class Agent(NoisyAgent):
        def policy(self, carry, obs, mode="train"):
            return carry, {"action/turn": [2], "action/push/0": np.ones((1, 2))}, {}

    env = FixedEnv(Discrete(2), 1, Dict(turn=Discrete(3), push=Tuple([Box(-1, 1, (2,))])))
    run(agent=Agent, env=lambda index: env, train_ratio=0)
    assert env.action in env.action_space
    assert isinstance(env.action["turn"], np.integer) and isinstance(env.action["push"], tuple)


@pytest.mark.parametrize("key", ["noise", "reward"])
def test_nan_stops_the_run_and_is_not_stored(key, tmp_path):
    class Env(CountingEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            if self.steps == 13:
                observation["noise"][1] = np.nan if key == "noise" else 0
                reward = np.nan if key == "reward" else 0
            return observation, reward, *rest

    replay = ListReplay()
    with pytest.raises(UsageError, match=f"NaN in '{key}' at step 13"):
        run(env=lambda index: Env(), replay=lambda: replay, logdir=tmp_path)
    assert np.isfinite(replay.columns()[key]).all()
    assert latest_checkpoint(tmp_path).name == "ckpt-12"


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Dict(reward=Discrete(2)), {"reward": 0}, "'reward' is the name"),
        (Dict(action=Dict(last=Discrete(2))), {}, "'action/last' is the name"),
        (Box(0, 1, (2,)), np.zeros(3), r"'observation' the shape \(3,\)"),
        (Box(0, 255, (2,), np.uint8), np.full(2, 0.5), "0.5, which its space's uint8 cannot hold"),
        (gymnasium.spaces.Text(3), "abc", "no fixed shape"),
    ],
)
def test_bad_observations_are_refused(space, observation, message):
    with pytest.raises(UsageError, match=message):
        run(env=lambda index: FixedEnv(space, observation))


def test_one_env_cannot_stand_for_two():
    env = CountingEnv()
    with pytest.raises(UsageError, match="same env twice"):
        run(env=lambda index: env, envs=2)
    assert env.closed


def test_success_flags():
    infos = [{"is_success": np.float32(1)}, {"success": False}, {"success": np.array([True])}, {}]
    assert [read_success(info) for info in infos] == [True, False, True, None]
