"""Keys that only training may read."""

import pickle
from functools import partial

import numpy as np
import pytest

import goalrl
from goalrl import UsageError
from goalrl.agents.core.estimation import _effects
from goalrl.networks.coding.inputs import Inputs
from goalrl.spaces import Box, Dict, Image
from tests.agents.cameras import TINY, Spot, actions, observations

KEYS = ("achieved_goal", "side")
BLIND = partial(Spot, hidden=KEYS)


def test_the_estimator_learns_what_the_policy_is_not_told():
    run = goalrl.train(Spot, privileged_keys=KEYS, **TINY | {"steps": 400, "warmup_steps": 150, "batch_size": 32})
    assert run.agent.unsampled == ["image"] and "image" in run.replay.sample(1)
    seen = observations(Spot(), 20)
    columns = {key: np.array([each[key] for each in seen]) for key in seen[0]}
    estimate = run.policy.stages["StateEstimate"].estimator.estimate({"image": columns["image"]})
    assert np.abs(estimate["achieved_goal"] - columns["achieved_goal"]).mean() < 0.08
    assert (estimate["side"] == columns["side"]).mean() >= 0.8


def test_the_policy_never_asks_for_them_and_the_run_resumes_exactly(backend_name, tmp_path):
    train = partial(goalrl.train, Spot, privileged_keys=KEYS, backend=backend_name, fused=False, **TINY)
    whole = train(steps=30, logdir=tmp_path / "whole")
    blind, lied_to = (
        observations(BLIND()),
        [each | {"achieved_goal": np.full(2, np.nan)} for each in observations(Spot())],
    )
    expected = actions(whole.policy, blind)
    np.testing.assert_array_equal(actions(whole.policy, lied_to), expected)
    for copy in goalrl.load_policy(tmp_path / "whole", backend="torch"), pickle.loads(pickle.dumps(whole.policy)):
        assert set(copy.observation_space) == {"desired_goal", "image"}
        np.testing.assert_allclose(actions(copy, blind), expected, atol=1e-5)
    assert goalrl.evaluate(whole.policy, BLIND, episodes=2) == goalrl.evaluate(whole.policy, Spot, episodes=2)
    if backend_name == "torch":
        train(logdir=tmp_path / "parts")
        np.testing.assert_array_equal(actions(train(steps=30, logdir=tmp_path / "parts").policy, blind), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "recurrent_td3", "hidden_dim": 4},
        {"algo": "dqn", "env_kwargs": {"discrete": True}},
        {"algo": "sac", "envs": 2, "observation_keys": ("image", "achieved_goal", "desired_goal")},
        {"encoder": lambda images: images.mean(axis=(1, 3))},
    ],
)
def test_they_serve_any_off_policy_agent(options):
    policy = goalrl.train(Spot, privileged_keys=KEYS, fused=False, **TINY, **options).policy
    assert len(actions(policy, observations(BLIND()))) == 4


def test_an_error_in_the_estimate_moves_the_actors_inputs_as_it_would_in_the_env():
    space = Dict(achieved_goal=Box(-9, 9, (2,)), desired_goal=Box(-9, 9, (2,)), speed=Box(-9, 9, (1,)))
    generator = np.random.default_rng(0)
    columns = {key: generator.normal(3, 0.1 + len(key), (50, *leaf.shape)) for key, leaf in space.items()}
    reader, targets = Inputs(space, None, True, False, "uint8"), Inputs(space, ["achieved_goal"], False, False, "uint8")
    reader.observe(columns)
    targets.observe({"achieved_goal": 2 * columns["achieved_goal"]})
    miss = generator.normal(0, 0.1, (50, 2))
    misled = reader(columns | targets.decode(targets(columns) + miss))
    np.testing.assert_allclose(reader(columns) + miss @ _effects(targets, reader), misled, atol=1e-4)


def test_a_key_may_be_nested():
    space = Dict(observation=Dict(camera=Image((8, 8)), truth=Box(-1, 1, (2,))))
    agent = goalrl.agents.SAC(
        goalrl.EnvSpec(space, Box(-1, 1, (1,))), privileged_keys=["observation/truth"], fused=False
    )
    assert agent.settings.observation_keys == ("observation/truth",)
    assert agent.policy_network.get_action({"observation": {"camera": np.zeros((8, 8), np.uint8)}})[0].shape == (1,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"privileged_keys": ["sides"]}, "side"),
        ({"privileged_keys": "side"}, "must be a list"),
        ({"privileged_keys": ["image"]}, "holds images"),
        ({"privileged_keys": ["desired_goal"]}, "cannot be privileged"),
        ({"privileged_keys": KEYS, "env_kwargs": {"hidden": ["image"]}}, "nothing from which"),
        ({"privileged_keys": KEYS, "algo": "ppo"}, "no effect"),
    ],
)
def test_keys_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        goalrl.train(Spot, steps=1, **options)


def test_a_run_on_a_dataset_is_evaluated_without_them(tmp_path):
    paths = goalrl.train(Spot, **TINY | {"warmup_steps": 20}).replay.paths()
    options = {"updates": 2, "eval_every": 2, "eval_episodes": 1, "hidden_sizes": (8,), "batch_size": 8}
    train = partial(goalrl.train, dataset=paths, fused=False, progress=False, **options)
    run = train(eval_env=BLIND, privileged_keys=KEYS, logdir=tmp_path)
    assert set(run.policy.observation_space) == {"desired_goal", "image"} and (tmp_path / "best").exists()
    assert train(eval_env=BLIND, logdir=tmp_path, updates=4).steps == 4
    with pytest.raises(UsageError, match="Without its privileged keys"):
        train(eval_env=BLIND, privileged_keys=KEYS[:1])
