"""Resuming from the record alone, starting from another run's agent, and opening a whole agent."""

import json

import gymnasium
import numpy as np
import pytest
import torch

import goalrl
import goalrl.torch
from goalrl.envs import GymEnv
from goalrl.errors import UsageError
from tests.agents.parts import assert_close
from tests.training.small import POINT, same_weights, snapshot, train

SPEC = GymEnv(POINT).spec


def test_a_run_resumes_from_its_record_alone(tmp_path, backend_name):
    settings = {"algo": "td3", "backend": backend_name, "seed": 3, "max_episode_length": 10, "strategy": "final"}
    train(logdir=tmp_path, steps=40, **settings)
    resumed, whole = goalrl.train(logdir=tmp_path, steps=80), train(steps=80, **settings)
    assert same_weights(resumed.policy, whole.policy)
    assert resumed.settings == whole.settings


def test_what_the_record_cannot_hold_is_asked_for_by_name(tmp_path):
    with pytest.raises(UsageError, match="holds no run to resume"):
        goalrl.train(logdir=tmp_path, steps=10)
    train(logdir=tmp_path / "a", learning_rate=lambda step: 0.01)
    train(GymEnv(POINT), logdir=tmp_path / "b")
    train(logdir=tmp_path / "c", qf=torch.nn.Linear(8, 1), fused=False)
    before = snapshot(tmp_path)
    for name, cause in {"a": "Pass learning_rate= again", "b": "Pass that env again", "c": "pass it as qf="}.items():
        with pytest.raises(UsageError, match=cause):
            goalrl.train(logdir=tmp_path / name, steps=80)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("key", ["env", "eval_env", "algo"])
def test_a_record_imports_nothing(tmp_path, monkeypatch, key):
    train(logdir=tmp_path)
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    run = json.loads((tmp_path / "run.json").read_text())
    run["record"][key] = run["identity"][key] = "planted:Thing"
    (tmp_path / "run.json").write_text(json.dumps(run))
    with pytest.raises(UsageError, match=f"planted:Thing.*--{key.replace('_', '-')}"):
        goalrl.train(logdir=tmp_path, steps=80)


def test_a_resume_changes_the_rate_only_when_it_names_it_and_the_record_shows_that(tmp_path):
    train(logdir=tmp_path, steps=40, learning_rate=0.01)
    assert "rate_changes" not in (kept := train(logdir=tmp_path, steps=60)).settings
    assert kept.agent.settings.learning_rate == 0.01
    goalrl.train(logdir=tmp_path, steps=80, learning_rate=0)
    later = goalrl.train(logdir=tmp_path, steps=100)
    assert later.settings["rate_changes"] == [{"step": 60, "setting": "learning_rate", "from": 0.01, "to": 0}]
    assert same_weights(later.agent.actor, kept.agent.actor)


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_a_whole_agent_opens_on_the_other_back_end(tmp_path, backends, algo):
    critic = {"qf": goalrl.torch.ContinuousMLPQFunction(SPEC, hidden_sizes=(3,), hidden_nonlinearity="elu")}
    settings = (
        {"warmup_steps": 30, "batch_size": 8, **critic} if algo == "sac" else {"rollouts": 1, "share_trunk": True}
    )
    run = goalrl.train(POINT, algo=algo, logdir=tmp_path, steps=40, eval_episodes=1, progress=False, **settings)
    opened = goalrl.load_agent(tmp_path, backend="tf")
    assert opened.backend_name == "tf"
    assert_close(opened.save(), run.agent.save())
    observations = [GymEnv(POINT).reset(seed=seed)[0] for seed in range(3)]
    np.testing.assert_allclose(opened.get_value(observations), run.agent.get_value(observations), atol=1e-5)


def test_the_record_says_what_given_networks_are_like():
    run = train(qf=goalrl.torch.ContinuousMLPQFunction(SPEC, hidden_sizes=(16,)))
    assert run.settings["layer_normalization"] == {"policy": True, "critic_0": False}
    assert run.settings["hidden_sizes"] == [16]


def test_a_warm_start_has_the_agent_a_new_seed_and_no_random_warm_up(tmp_path, backend_name):
    first = train(logdir=tmp_path / "first", algo="td3", action_noise=0, random_actions=0, averaging_rate=1)
    call = {"from_checkpoint": tmp_path / "first", "backend": backend_name, "progress": False, "eval_every": None}
    warm, other = (goalrl.train(POINT, steps=20, seed=seed, max_episode_length=7, **call) for seed in (1, 2))
    assert_close(warm.agent.save()["networks"], first.agent.save()["networks"])
    assert warm.agent.save()["generator"] not in (first.agent.save()["generator"], other.agent.save()["generator"])
    for path in warm.replay.paths():
        np.testing.assert_allclose(path["actions"], first.policy.get_actions(path["observations"])[0], atol=1e-5)


def test_a_warm_start_resumes_with_the_same_call(tmp_path):
    train(logdir=tmp_path / "first", algo="dqn", env="goalrl/BitFlip-v0", env_kwargs={"n_bits": 3})
    call = {"env": "goalrl/BitFlip-v0", "env_kwargs": {"n_bits": 3}, "from_checkpoint": tmp_path / "first"}
    goalrl.train(**call, logdir=tmp_path / "second", steps=10, progress=False)
    resumed = goalrl.train(**call, logdir=tmp_path / "second", steps=50, progress=False)
    assert (resumed.steps, resumed.agent.is_warm, resumed.settings["hidden_sizes"]) == (50, True, [16])


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    train(logdir=tmp_path / "first")
    reordered = gymnasium.Wrapper(gymnasium.make(POINT))
    reordered.observation_space = gymnasium.spaces.Dict(list(SPEC.observation_space.items())[::-1])
    for env, settings, cause in [
        ("Pendulum-v1", {}, r"other spaces.*achieved_goal.*the env has Box"),
        (reordered, {}, "other spaces"),
        (POINT, {"hidden_nonlinearity": "tanh"}, "hidden_nonlinearity='relu', which cannot change"),
        (POINT, {"smooth_critic": False}, "silu.*Leave out.*smooth_critic"),
        (POINT, {"critic_hidden_sizes": (3,)}, "critic_hidden_sizes=None, which cannot change"),
        (POINT, {"algo": "sac"}, "is of a DDPG|the network"),
    ]:
        with pytest.raises(UsageError, match=cause):
            goalrl.train(env, from_checkpoint=tmp_path / "first", logdir=tmp_path / "second", **settings)
        assert not (tmp_path / "second").exists()


@pytest.mark.parametrize("name", ["hidden_sizes", "n_step", "envs", "eval_episodes", "batch_size", "workers"])
def test_a_giant_setting_is_refused_at_once(name):
    with pytest.raises(UsageError, match=f"{name} must be .* to "):
        train(**{name: [1e9] if name == "hidden_sizes" else 1e10})


def test_a_checkpoint_that_claims_a_giant_network_is_refused(tmp_path):
    state = train().agent.save()
    state["policy"]["arguments"]["hidden_sizes"] = [60_000] * 3
    goalrl.stored.storage.write_state(tmp_path / "ckpt-1", {"agent": state})
    with pytest.raises(UsageError, match="would have over"):
        goalrl.load_policy(tmp_path)


def test_a_run_that_could_make_no_update_says_so():
    with pytest.warns(UserWarning, match="do not fill one of 5,000"):
        train(batch_size=5000)


def test_callbacks_and_loggers_may_be_lists_and_settings_any_sequence():
    seen = [[], []]
    loggers = [
        type("Kept", (), {"write": lambda _, step, m, each=each: each.append(step), "close": lambda _: None})()
        for each in seen
    ]
    run = train(
        callback=[lambda state: None, lambda state: state.steps == 45],
        logger=loggers,
        log_every_steps=20,
        hidden_sizes=range(3, 5),
    )
    assert (run.steps, run.settings["hidden_sizes"]) == (45, [3, 4])
    assert seen[0] == seen[1]
    assert sorted(set(seen[0])) == [20, 40, 45]


def test_nan_into_a_policy_names_the_key():
    observation = GymEnv(POINT).reset(seed=0)[0] | {"desired_goal": np.array([0, np.nan])}
    with pytest.raises(UsageError, match="NaN in 'desired_goal'"):
        goalrl.torch.ContinuousMLPPolicy(SPEC).get_action(observation)


def test_an_evaluation_far_from_the_target_is_a_short_one():
    for episodes, played in ((None, 20), (30, 30)):
        seen = []
        train(target_success=0.9, eval_every=40, eval_episodes=episodes, callback=seen.append)
        assert seen[-1].evaluation.episodes == played
