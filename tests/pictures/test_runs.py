"""`train` on goals that are pictures."""

import functools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FilterObservation

import goalrl
from goalrl.pictures import detector, pose, survey
from goalrl.training.resolving import resolve
from tests.outputs.onnx_files import assert_acts_alike
from tests.pictures.scenes import Table
from tests.training.small import SMALL, same_weights, train


@pytest.fixture(autouse=True)
def _token_fits(monkeypatch, _short_fits):
    monkeypatch.setattr(detector, "UPDATES", (5, 5))
    monkeypatch.setattr(pose, "UPDATES", 5)
    monkeypatch.setattr(survey, "EPISODES", 20)


def actions(policy):
    env = Table()
    policy.reset()
    return np.array([policy.get_action(env.reset(seed=seed)[0], deterministic=True)[0] for seed in range(3)])


def test_a_run_stores_no_pictures_resumes_and_gives_a_policy_that_takes_them(tmp_path, backend_name, monkeypatch):
    train(Table, logdir=tmp_path, backend=backend_name, steps=40)
    monkeypatch.setattr(survey, "take_survey", None)
    run = train(Table, logdir=tmp_path, backend=backend_name, steps=80)
    assert run.steps == 80
    assert max(column[0, 0].size for column in run.replay.sample(4).values()) < 50
    for policy in (goalrl.load_policy(tmp_path, backend="torch"), pickle.loads(pickle.dumps(run.agent)).policy_network):
        np.testing.assert_allclose(actions(policy), actions(run.policy), atol=1e-5)
    assert run.agent.get_value([Table().reset(seed=0)[0]]).shape == (1, 1)
    assert goalrl.evaluate(run.policy, functools.partial(Table, reward=0.0), episodes=1).success_rate == 1
    assert train(Table, agent=run.agent, warmup_steps=0, steps=20).policy.stages.names == ["ObjectKeypoint"]
    with pytest.raises(goalrl.UsageError, match="code for goal pictures was learned on"):
        train(lambda: Table(reads_hand=False), from_checkpoint=tmp_path)


def test_the_exported_policy_takes_pictures():
    envs = [Table(reads_hand=False) for _ in range(3)]
    policy = train(lambda: Table(reads_hand=False), steps=40).policy
    assert_acts_alike(policy, steps=4, observe=lambda step: [env.reset(seed=step + n)[0] for n, env in enumerate(envs)])


def test_the_envs_reward_and_success_play_no_part_in_training():
    runs = [train(functools.partial(Table, reads_hand=False, reward=reward), envs=2) for reward in (-1.0, 0.0)]
    assert same_weights(*(run.policy for run in runs))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"realtime": True}, "realtime"),
        ({"privileged_keys": ("hand",)}, "privileged_keys"),
        ({"demonstrations": []}, "demonstrations"),
        ({"env": FilterObservation(Table(), ["achieved_goal", "desired_goal"]), "encoder": np.asarray}, "encoder"),
        ({"env": gymnasium.vector.SyncVectorEnv([Table] * 2)}, "a vector env"),
    ],
)
def test_what_cannot_go_with_a_learned_code_is_refused(settings, named):
    with pytest.raises(goalrl.UsageError, match=f"cannot do so with {named}"):
        train(**{"env": Table} | settings)


@pytest.mark.parametrize("settings", [{"replay_k": 0}, {"reward_fn": lambda a, b, info: (a == b).all() - 1.0}])
def test_no_code_is_learned_where_hindsight_needs_none(settings):
    run = train(Table, steps=0, check=False, capacity=100, **settings)
    assert run.policy.env_spec.observation_space["desired_goal"].shape == (24, 24, 3)


def test_the_checker_accepts_the_env():
    report = goalrl.check_env(Table, episodes=1)
    assert report.ok
    assert "learns" in str(report)


def test_settings_are_resolved_without_playing(monkeypatch):
    record = train(Table, steps=0).settings
    monkeypatch.setattr(survey, "take_survey", None)
    resolved = resolve(Table, SMALL | {"steps": 0})
    assert resolved == {name: record[name] for name in resolved}
