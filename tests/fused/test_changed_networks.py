"""Whatever a user does to a network, the fast path does what the framework would, or steps aside."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn.utils import parametrizations, prune

import goalrl
from goalrl import agents
from goalrl.errors import UsageError
from tests.agents.parts import CONTINUOUS, assert_close, played_batch, small_agent

pytestmark = pytest.mark.filterwarnings("ignore:.*misses the fast path")
OBSERVATION = np.array([0.1, -0.2, 0.3], np.float32)
SETTINGS = {"hidden_sizes": (4, 4, 4), "layer_normalization": True, "learning_rate": 0.01}


def doubled(network):
    return {name: 2 * value for name, value in network.state_dict().items()}


def reordered(network):
    weight = network.hidden_1.weight
    del network.hidden_1.weight
    network.hidden_1.weight = weight


CHANGES = {
    "frozen": lambda net: net.hidden_0.requires_grad_(False),
    "all frozen": lambda net: net.requires_grad_(False),
    "assigned": lambda net: net.load_state_dict(doubled(net), assign=True),
    "new weight": lambda net: setattr(net.hidden_1, "weight", nn.Parameter(torch.eye(4))),
    "new data": lambda net: setattr(net.hidden_1.weight, "data", torch.eye(4)),
    "transposed": lambda net: setattr(net.hidden_1.weight, "data", net.hidden_1.weight.data.T),
    "tied": lambda net: setattr(net.hidden_2, "weight", net.hidden_1.weight),
    "tied memory": lambda net: setattr(net.hidden_2.weight, "data", net.hidden_1.weight.data),
    "reordered": reordered,
    "copied layer": lambda net: setattr(net, "hidden_2", copy.deepcopy(net.hidden_1)),
    "foreign layer": lambda net: setattr(net, "hidden_1", nn.Linear(4, 4)),
    "own forward": lambda net: setattr(net.hidden_norm_1, "forward", lambda x, f=net.hidden_norm_1.forward: -f(x)),
    "eps": lambda net: setattr(net.hidden_norm_0, "eps", 1.0),
    "forward hook": lambda net: net.head.register_forward_hook(lambda _, __, y: y + 1),
    "network's hook": lambda net: net.register_forward_pre_hook(lambda _, x: tuple(2 * each for each in x)),
    "backward hook": lambda net: net.head.register_full_backward_pre_hook(lambda _, g: (-g[0],)),
    "gradient hook": lambda net: net.head.weight.register_hook(lambda g: -g),
    "parametrized": lambda net: parametrizations.weight_norm(net.hidden_1),
    "pruned": lambda net: prune.l1_unstructured(net.hidden_1, "weight", 0.5),
    "there and back": lambda net: net.double().float(),
}
STAY_FAST = {
    "frozen",
    "all frozen",
    "assigned",
    "new weight",
    "new data",
    "reordered",
    "copied layer",
    "there and back",
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_the_first_run_counts(name):
    fast, plain = (small_agent("sac", "torch", fused=on, critics=1, **SETTINGS) for on in (True, False))
    batch, results = played_batch(plain, seed=0), []
    fast.load(plain.save())
    for agent in (fast, plain):
        agent.train(None, batch)
        agent.actor.get_action(OBSERVATION, deterministic=True)
        torch.manual_seed(0)
        CHANGES[name](agent.actor)
        action = agent.actor.get_action(OBSERVATION, deterministic=True)[0]
        agent.train(None, batch)
        results.append({"action": action, **agent.save()["networks"]})
    assert_close(*results, tolerance=1e-4)
    assert fast._update.is_fused or name not in STAY_FAST


@pytest.mark.parametrize("name", ["assigned", "foreign layer", "pruned"])
def test_the_new_weights_are_used_trained_and_trailed(name):
    agent = small_agent("ddpg", "torch", averaging_rate=1, target_rate=1.0, **SETTINGS)
    agent.train(None, batch := played_batch(agent, seed=0))
    CHANGES[name](actor := agent.actor)
    before = actor.hidden_1.weight.detach().clone()
    for _ in range(2):
        agent.train(None, batch)
    assert not torch.equal(actor.hidden_1.weight, before)
    assert_allclose(agent.networks["target_actor"].hidden_1.weight.detach(), actor.hidden_1.weight.detach(), atol=1e-6)


def test_a_layer_that_the_target_cannot_trail_is_refused():
    agent = small_agent("ddpg", "torch", **SETTINGS)
    agent.actor.hidden_1 = nn.Identity()
    with pytest.raises(UsageError, match=r"'hidden_1.weight'.*Make the same change"):
        agent.train(None, played_batch(agent, seed=0))


def test_a_global_hook_is_called_for_as_long_as_it_is_there():
    policy, calls = goalrl.torch.ContinuousMLPPolicy(CONTINUOUS, hidden_sizes=()), []
    policy.get_action(OBSERVATION)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(module)):
        policy.get_action(OBSERVATION)
    policy.get_action(OBSERVATION)
    assert calls == [policy.head, policy]
    assert policy._cache.functions["_step"].is_fused


def test_another_dtype_fails_as_it_does_in_the_framework():
    policy = goalrl.torch.ContinuousMLPPolicy(CONTINUOUS)
    policy.get_action(OBSERVATION)
    with pytest.raises(RuntimeError, match="dtype"):
        policy.double().get_action(OBSERVATION)


@pytest.mark.parametrize("fused", [True, False])
def test_a_layer_stays_for_as_long_as_it_is_frozen(backend_name, fused):
    def freeze(is_frozen):
        if backend_name == "torch":
            policy.hidden_0.requires_grad_(not is_frozen)
        else:
            policy.hidden_0.trainable = not is_frozen

    def moved():
        before = [network.read_weights() for network in (policy, agent.actor)]
        agent.train(None, played_batch(agent, seed=0))
        after = [network.read_weights() for network in (policy, agent.actor)]
        return {name for old, new in zip(before, after, strict=True) for name in old if (old[name] != new[name]).any()}

    policy = goalrl.networks.compute.backends.load_backend(backend_name).ContinuousMLPPolicy(
        CONTINUOUS, hidden_sizes=(8,)
    )
    freeze(True)
    agent = small_agent("ddpg", backend_name, policy=policy, fused=fused, critics=1, averaging_rate=0.5)
    assert moved() == {"head.weight", "head.bias"}
    freeze(False)
    assert len(moved()) == 4
    freeze(True)
    assert moved() == {"head.weight", "head.bias"}
    assert agent._update.is_fused == fused


def test_further_critics_keep_the_frozen_weights_of_a_users_module():
    qf = nn.Sequential(nn.Linear(5, 4).requires_grad_(False), nn.Linear(4, 1))
    second = agents.TD3(CONTINUOUS, qf=qf, hidden_sizes=(4,)).critics[1].module
    assert torch.equal(second[0].weight, qf[0].weight)
    assert not torch.equal(second[1].weight, qf[1].weight)


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_tensor_read_from_a_keras_weight_neither_changes_nor_hides_an_assignment(backends, in_graph):
    import tensorflow as tf

    agent = small_agent("ddpg", "tf", averaging_rate=1, critics=1)
    policy, batch = agent.policy_network, played_batch(agent, seed=0)
    agent.train(None, batch)

    def back_up():
        return [tf.identity(weight) for weight in policy.weights]

    backup, values = (tf.function(back_up) if in_graph else back_up)(), policy.get_weights()
    agent.train(None, batch)
    for tensor, value in zip(backup, values, strict=True):
        assert_array_equal(tensor, value)

    backup = back_up()
    policy.set_weights([0 * value for value in values])
    assert_array_equal(policy.get_action(OBSERVATION)[0], [-0.5, -0.5])
    agent.train(None, batch)
    assert policy.head.bias.numpy().any()
    assert agent._update.is_fused != in_graph
