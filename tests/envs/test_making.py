import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from goalrl.envs import DummyBoxEnv, GridWorld, GymEnv
from goalrl.envs.instances import making
from goalrl.envs.instances.making import episode_limit, find_attribute, make_env
from goalrl.errors import UsageError
from goalrl.spaces import Dict
from goalrl.spec import EnvSpec

REACH = "goalrl/PointReach-v0"


def steps_until_truncated(env):
    env.reset(seed=0)
    action = np.zeros(env.action_space.shape, env.action_space.dtype)
    return next(step for step in range(1, 999) if env.step(action)[3])


def test_suites_need_no_import_and_stay_quiet():
    code = "from goalrl.envs import GymEnv; print(GymEnv('FetchReach-v4').spec.max_episode_length)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("50\n", "")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("FetchRaech-v4", {}, "Did you mean 'FetchReach-v4'"),
        ("FetchReach-v2", {}, "Did you mean 'FetchReach-v4'"),
        ("BitFlip-v0", {}, "Did you mean 'goalrl/BitFlip-v0'"),
        ("no_such_module:Env-v0", {}, "no_such_module"),
        ("goalrl/BitFlip-v0", {"env_kwargs": {"bits": 3}}, "env_kwargs.*'bits'"),
        ("goalrl/BitFlip-v0", {"env_kwargs": {"n_bits": 0}}, "n_bits"),
        (REACH, {"max_episode_length": 0}, "max_episode_length"),
        (DummyBoxEnv(), {"env_kwargs": {"obs_dim": 3}}, "already made"),
        (DummyBoxEnv, {"env_kwargs": {"size": 3}}, "'size'"),
        (lambda: None, {}, "Expected an env"),
        (lambda: gymnasium.make(REACH), {"max_episode_length": 21}, "cannot be lengthened"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(UsageError, match=message):
        make_env(source, **options)


def test_a_missing_suite_names_its_extra(monkeypatch):
    monkeypatch.setattr(making, "SUITES", ())
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)
    monkeypatch.delitem(gymnasium.registry, "FetchPush-v4", raising=False)
    with pytest.raises(UsageError, match=r"\[robotics\]"):
        make_env("FetchPush-v4")


@pytest.mark.parametrize("env_id", [REACH, "goalrl/Bandit-v0"])
@pytest.mark.parametrize("length", [3, 120])
def test_an_ids_limit_can_be_shortened_or_lengthened(env_id, length):
    env = make_env(env_id, max_episode_length=length)
    assert episode_limit(env) == steps_until_truncated(env) == length


def test_a_gym_envs_limit_holds_in_the_env_made_from_it():
    env = make_env(lambda: GymEnv(DummyBoxEnv(), max_episode_length=4))
    assert isinstance(env, gymnasium.Env)
    assert episode_limit(env) == steps_until_truncated(env) == 4
    assert episode_limit(DummyBoxEnv()) is None


def test_a_subclass_whose_step_would_be_passed_by_is_refused():
    class Doubled(GymEnv):
        def step(self, action):
            return super().step(2 * action)

    with pytest.raises(UsageError, match="Doubled overrides step"):
        make_env(Doubled(REACH))


def test_gym_env_has_a_spec_and_named_steps():
    env = GymEnv(REACH, render_mode="rgb_array")
    assert env.spec == EnvSpec(env.observation_space, env.action_space, 20)
    assert isinstance(env.observation_space, Dict)
    observation, info = env.reset(seed=3)
    assert (type(observation), info) == (dict, {})
    np.testing.assert_equal(env.reset(seed=3)[0], observation)
    step = env.step(np.zeros(2))
    assert step._fields == ("observation", "reward", "terminated", "truncated", "info")
    np.testing.assert_equal(step, (observation, -1.0, False, False, {"is_success": False}))
    assert env.render().shape == (256, 256, 3)
    env.close()


def test_gym_env_takes_dict_actions_and_bare_numbers():
    grid = GymEnv(GridWorld("4x4", action_type="ftj"))
    grid.reset()
    assert grid.step({"turn": 2, "forward": 2, "jump": 0}).observation == 4
    pendulum = GymEnv("Pendulum-v1")
    pendulum.reset(seed=0)
    assert pendulum.step(1).observation.shape == (3,)


def test_goal_functions_are_found_through_wrappers_and_pickle():
    inner = gymnasium.wrappers.TransformAction(gymnasium.make("goalrl/BitFlip-v0", n_bits=2), lambda a: a, None)
    env = GymEnv(inner)
    reward, terminated = pickle.loads(pickle.dumps((env.compute_reward, env.compute_terminated)))
    goals = np.array([[0, 1], [1, 1]]), np.array([[0, 1], [0, 1]])
    assert reward(*goals, {}).tolist() == [0, -1]
    assert terminated(*goals, {}).tolist() == [True, False]
    assert not hasattr(GymEnv(REACH), "compute_terminated")
    assert find_attribute(GymEnv("CartPole-v1"), "compute_reward") is None
    with pytest.raises(UsageError, match="no compute_reward"):
        GymEnv("CartPole-v1").compute_reward(*goals, {})


@pytest.mark.parametrize("env_id", [REACH, "FetchReach-v4"])
def test_gym_env_pickles(env_id):
    env = GymEnv(env_id, 7)
    twin = pickle.loads(pickle.dumps(env))
    assert twin.spec == env.spec
    np.testing.assert_equal(twin.reset(seed=1)[0], env.reset(seed=1)[0])
    assert steps_until_truncated(twin) == 7
