"""The fast path computes the framework's update, on the framework's own weights."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import goalrl
from goalrl import agents
from goalrl.envs import GymEnv
from goalrl.spaces import Box, Dict, Discrete, Image, MultiDiscrete
from goalrl.spec import EnvSpec
from tests.agents.parts import CONTINUOUS, QUIET, SMALL, assert_close, flags, played_batch, small_agent
from tests.agents.test_parity import assert_same_update

OBSERVATION = np.array([0.1, -0.2, 0.3], np.float32)


@pytest.mark.parametrize("name", SMALL)
def test_losses_and_gradients_match_the_plain_ones(backend_name, name):
    fast, plain = small_agent(name, backend_name), small_agent(name, backend_name, fused=False)
    for seed in range(2):
        batch = played_batch(plain, seed)
        fast.load(plain.save())
        assert_same_update(fast, plain, batch)
    assert fast._update.is_fused
    assert not plain._update.is_fused


@pytest.mark.parametrize("nonlinearity", ["relu", "silu"])
def test_so_do_those_of_wide_networks_on_two_threads(nonlinearity):
    settings = {"hidden_sizes": (130, 70), "hidden_nonlinearity": nonlinearity, "max_gradient_norm": 0.5}
    fast, plain = small_agent("sac", "torch", **settings), small_agent("sac", "torch", fused=False, **settings)
    fast._update._threads = 2
    batch = played_batch(plain, seed=0, size=203)
    fast.load(plain.save())
    outs = [dict(zip("om", agent.train(None, batch)[1:], strict=True)) for agent in (fast, plain)]
    assert_close(*outs, tolerance=1e-5)
    assert_close(fast.save()["optimizers"], plain.save()["optimizers"], tolerance=1e-6)
    assert [variant.program.lanes for (variant,) in fast._update._fused._idle.values()] == [2]


def images_and_ids():
    """A spec, and a batch of it."""
    space = Dict({"view": Image((13, 10, 3)), "words": MultiDiscrete([5, 7]), "place": Box(-1, 1, (2,))})
    generator = np.random.default_rng(0)
    return EnvSpec(space, Discrete(3)), flags(*["F."] * 4) | {
        "view": generator.integers(256, size=(4, 2, 13, 10, 3), dtype=np.uint8),
        "words": generator.integers(5, size=(4, 2, 2)),
        "place": generator.normal(size=(4, 2, 2)),
        "action": generator.integers(3, size=(4, 2)),
        "reward": generator.normal(size=(4, 2)),
    }


def test_so_do_those_of_images_and_ids(backend_name):
    spec, batch = images_and_ids()
    fast, plain = (
        agents.DQN(spec, backend=backend_name, hidden_sizes=(5,), embedding_dim=3, fused=on) for on in (True, False)
    )
    fast.load(plain.save())
    assert_close(*(agent.train(None, batch)[2] for agent in (fast, plain)), tolerance=1e-5)
    assert_close(fast.save()["optimizers"], plain.save()["optimizers"], tolerance=1e-6)
    assert fast._update.is_fused


def test_the_framework_and_the_fast_path_see_each_others_weights(backend_name):
    agent = small_agent("ddpg", backend_name, averaging_rate=1, normalize=False, learning_rate=0.1)
    policy, batch = agent.policy_network, played_batch(agent, seed=0)

    def both_ways():
        raw = agent.backend.runtime.read(policy(OBSERVATION[None]))
        action = policy.get_action(OBSERVATION)[0]
        np.testing.assert_allclose(action, -0.5 + 1.5 * np.tanh(raw[0]), atol=1e-6)
        return action

    seen = [both_ways()]
    for value in (0.5, -0.5):
        agent.train(None, batch)
        seen.append(both_ways())
        if backend_name == "torch":
            policy.head.bias.data = torch.full((2,), value)
        else:
            policy.head.bias.assign(np.full(2, value, np.float32))
        seen.append(both_ways())
    assert len({action.tobytes() for action in seen}) == 5


def test_a_module_of_ones_own_says_once_that_it_misses_the_fast_path():
    for fused, count in ((True, 1), (False, 0)):
        agent = agents.DDPG(CONTINUOUS, qf=torch.nn.Linear(5, 1), fused=fused)
        with warnings.catch_warnings(record=True, action="always") as caught:
            for seed in range(3):
                agent.train(None, played_batch(agent, seed))
        messages = [str(each.message) for each in caught]
        assert len(messages) == count
        assert all("DDPG misses the fast path, since it runs your own Linear" in m and "\n" not in m for m in messages)


def test_hooks_are_not_passed_by():
    policy, calls = goalrl.torch.ContinuousMLPPolicy(CONTINUOUS), []
    policy.head.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(3):
        policy.get_action(OBSERVATION)
    assert len(calls) == 3


def test_several_threads_may_act_with_one_policy():
    policy = goalrl.torch.ContinuousMLPPolicy(CONTINUOUS)
    observations = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(lambda observation: policy.get_action(observation)[0], observations))
    np.testing.assert_allclose(actions, policy.get_actions(observations)[0], atol=1e-6)


@pytest.mark.parametrize("settings", [{"prioritized": True}, {"updates_per_step": 2.5, "envs": 2}], ids=str)
def test_a_run_is_the_same_on_one_thread_and_on_two(settings):
    env, call = GymEnv("goalrl/PointReach-v0"), {"steps": 330, "warmup_steps": 260, **settings, **QUIET}
    try:
        one, two = (goalrl.train(env, backend="torch", threads=threads, **call) for threads in (1, 2))
    finally:
        torch.set_num_threads(1)
    assert one.agent.updates > 60
    assert_close(one.agent.save(), two.agent.save())
