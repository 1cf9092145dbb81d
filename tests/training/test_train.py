import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import goalrl
from goalrl.agents import DDPG, DQN
from goalrl.envs import DummyDictEnv, GymEnv, RandomEnv
from goalrl.replay import HERReplayBuffer, OnlineHERBuffer, ReplayBuffer
from tests.training.small import POINT, same_weights, train


def test_the_one_call_script(backend_name, tmp_path):
    run = goalrl.train("FetchPush-v4", algo="ddpg", backend=backend_name, steps=60, seed=0, logdir=tmp_path / "push")
    assert (type(run.agent), type(run.replay), run.steps) == (DDPG, OnlineHERBuffer, 60)
    assert goalrl.evaluate(run.policy, "FetchPush-v4", episodes=1, seed=1).success_rate in (0, 1)

    policy = goalrl.load_policy(tmp_path / "push", backend="tf" if backend_name == "torch" else "torch")
    observation, _ = GymEnv("FetchPush-v4").reset(seed=0)
    np.testing.assert_allclose(policy.get_action(observation)[0], run.policy.get_action(observation)[0], atol=1e-5)


def test_the_script_by_parts(backend):
    env = GymEnv("FetchReach-v4")
    replay = HERReplayBuffer(env_spec=env.spec, capacity_in_transitions=10**6, replay_k=4, reward_fn=env.compute_reward)
    policy = backend.ContinuousMLPPolicy(env.spec)
    before = policy.clone()
    agent = DDPG(env.spec, policy=policy, qf=backend.ContinuousMLPQFunction(env.spec))
    run = goalrl.train(env, agent=agent, replay=replay, steps=110, warmup_steps=100)
    assert run.policy is policy
    assert replay.n_transitions_stored >= 2 * (50 + 49 * 4)
    assert not same_weights(policy, before)


def test_importing_loads_no_framework():
    code = "import sys, goalrl.cli; print({'torch', 'tensorflow', 'keras', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_annotations_are_not_read_from_the_dict_of_a_class():
    """From Python 3.14 on they are not there. `inspect.get_annotations` finds them in every version."""
    modules = Path(goalrl.__file__).parent.rglob("*.py")
    assert [path.name for path in modules if b"__annotations__" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("env", "algo", "buffer"),
    [
        (POINT, "ddpg", OnlineHERBuffer),
        ("goalrl/BitFlip-v0", "dqn", OnlineHERBuffer),
        ("Pendulum-v1", "sac", ReplayBuffer),
        ("CartPole-v1", "dqn", ReplayBuffer),
    ],
)
def test_the_spaces_decide(env, algo, buffer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = train(env)
    assert (run.settings["algo"], run.settings["backend"], type(run.replay)) == (algo, "torch", buffer)
    assert run.agent.updates == 30
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("env", ["HandReach-v3", "PointMaze_UMaze-v3", "parking-v0"])
@pytest.mark.filterwarnings("ignore:A step was recorded")
def test_other_suites_need_no_glue(env, backend_name):
    assert train(env, backend=backend_name, steps=40).agent.updates == 10


@pytest.mark.parametrize("observations", ["box", "image", "discrete"])
@pytest.mark.parametrize("actions", ["box", "discrete"])
@pytest.mark.filterwarnings("ignore")
def test_every_dummy_goal_env_trains(observations, actions):
    env = DummyDictEnv(obs_space_type=observations, act_space_type=actions)
    assert train(env, steps=32, max_episode_length=10).agent.updates == 2


def test_a_seed_fixes_the_weights(backend_name):
    first, second = (train(backend=backend_name, seed=3) for _ in range(2))
    assert same_weights(first.policy, second.policy)
    assert not same_weights(first.policy, train(backend=backend_name, seed=4, steps=0).policy)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_counts_updates_per_transition(mode):
    env = SyncVectorEnv([lambda: gymnasium.make(POINT)] * 3, autoreset_mode=mode)
    run = train(env, steps=90, eval_every=45, eval_episodes=1)
    assert (run.steps, run.replay.n_transitions_stored, run.agent.updates) == (90, 90, 60)


def test_a_function_may_make_an_async_vector_env():
    run = train(lambda: AsyncVectorEnv([lambda: gymnasium.make(POINT)] * 2))
    assert (run.steps, run.agent.updates) == (60, 30)


def test_the_workers_that_apex_brings_count_like_the_users_own():
    with pytest.raises(goalrl.UsageError, match="cannot go to workers"):
        train(SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")]), algo="apex")


def test_an_env_object_is_copied_for_several_envs_and_keeps_a_changed_threshold():
    env = GymEnv("FetchReach-v4").to_gymnasium()
    env.unwrapped.distance_threshold = 10.0
    run = train(env, envs=2, eval_every=30, eval_episodes=2, target_success=1.0)
    assert run.steps == 30
    assert (run.replay.sample(64)["reward"] == 0).all()


def test_a_callback_can_stop_the_run():
    assert train(callback=lambda state: state.steps == 7).steps == 7


def test_the_paper_preset_switches_off_every_addition_and_can_be_overridden():
    settings = goalrl.train(POINT, preset="paper", steps=0, batch_size=7).settings
    off = {"focus": 0, "imitation": 0, "hold_probability": 0, "averaging_rate": 1, "relative_goal": False}
    assert settings.items() >= {**off, "strategy": "future", "replay_k": 4, "batch_size": 7}.items()


def test_bfloat16_follows_float32_closely(backend_name):
    call = {"backend": backend_name, "steps": 34, "hidden_sizes": (128, 128)}
    wide, narrow = (train(precision=name, **call).policy for name in ("float32", "bfloat16"))
    assert not same_weights(wide, narrow)
    observation, _ = GymEnv(POINT).reset(seed=0)
    np.testing.assert_allclose(wide.get_action(observation)[0], narrow.get_action(observation)[0], atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "FetchRech-v4"}, "FetchReach-v4"),
        ({"algo": "ddgp"}, "Did you mean 'ddpg'"),
        ({"backend": "jax"}, "tf, torch"),
        ({"preset": "papr"}, "Did you mean 'paper'"),
        ({"practice": 0.5}, "practice has been removed"),
        ({"preset": "large"}, "preset=large has been removed"),
        ({"bach_size": 3}, "Did you mean 'batch_size'"),
        ({"log_dir": "x"}, "Did you mean 'logdir'"),
        ({"discount": 1.5}, "discount must be a number from 0 to 1"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"algo": "dqn"}, "DQN needs discrete actions.*Use DDPG"),
        ({"env": "CartPole-v1", "algo": "td3"}, "TD3 needs continuous.*Use DQN"),
        ({"quantiles": 5}, "belongs to tqc"),
        ({"env": "CartPole-v1", "replay_k": 4}, "the env has no goals"),
        ({"strategy": "futur"}, "Did you mean 'future'"),
        ({"capacity": 10**13}, "GB|TB|GiB"),
        ({"device": "cuda:9"}, "cannot use the device"),
        ({"target_success": 0.9, "eval_every": None}, "needs evaluations"),
        ({"env": "goalrl/BitFlip-v0", "algo": "dqfd"}, "needs demonstrations"),
        ({"eval_env": "CartPole-v1"}, "was built for"),
        ({"value_function": object()}, "takes no value_function"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(goalrl.UsageError, match=message):
        train(logdir=tmp_path / "run", **arguments)
    assert not list(tmp_path.iterdir())


def test_unbounded_actions_are_refused():
    env = RandomEnv(gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Box(-np.inf, np.inf, (1,)))
    with pytest.raises(ValueError, match="unbounded"):
        train(env)


def test_settings_that_a_built_part_would_ignore_are_refused():
    env = GymEnv("goalrl/BitFlip-v0")
    agent, replay = DQN(env.spec, n_step=3), HERReplayBuffer(env.spec, 100, 4, env.compute_reward)
    with pytest.raises(ValueError, match="Pass discount to DQN"):
        goalrl.train(env, agent=agent, discount=0.5)
    with pytest.raises(ValueError, match="belongs to the buffer"):
        goalrl.train(env, agent=agent, replay=replay, replay_k=2)
    with pytest.raises(ValueError, match="OnlineHERBuffer"):
        goalrl.train(env, agent=agent, replay=replay)


def test_parts_built_for_other_actions_are_refused():
    spec = GymEnv(POINT).spec
    wider = goalrl.EnvSpec(spec.observation_space, gymnasium.spaces.Box(-2, 2, (2,)))
    for part in ({"agent": DDPG(wider, hidden_sizes=(4,))}, {"replay": ReplayBuffer(wider, 100)}):
        with pytest.raises(goalrl.UsageError, match=r"built for the action_space Box\(-2.0, 2.0"):
            goalrl.train(POINT, steps=1, **part)


def test_a_missing_framework_names_its_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(goalrl.UsageError, match=r'pip install "\.\[tf\]"'):
        train(backend="tf")


def test_the_manual_builds_by_parts_the_learner_of_the_one_call(pytestconfig, monkeypatch):
    section = (pytestconfig.rootpath / "docs/training.md").read_text().partition("## By parts")[2]
    short = {"steps": 45, "warmup_steps": 40, "batch_size": 16, "progress": False}
    whole, one_call, script = goalrl.train(POINT, backend="torch", **short), goalrl.train, {"goalrl": goalrl}
    monkeypatch.setattr(goalrl, "train", lambda env, **parts: one_call(env, **parts | short))
    exec(section.split("```")[1].removeprefix("python"), script)
    assert whole.agent.updates == 5
    assert same_weights(script["run"].policy, whole.policy)
