"""A network's hooks and altered layers reach every copy of it that acts or learns."""

import pickle

import cloudpickle
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import prune

from goalrl import agents
from goalrl.torch import ContinuousMLPPolicy, ContinuousMLPQFunction
from tests.agents.parts import CONTINUOUS, played_batch

pytestmark = pytest.mark.filterwarnings("ignore:.*misses the fast path")
OBSERVATION = np.array([0.1, -0.2, 0.3], np.float32)
CHANGES = {
    "layer's hook": lambda net: net.head.register_forward_hook(lambda _, __, y: y + 1),
    "network's hook": lambda net: net.register_forward_pre_hook(lambda _, x, k: ((2 * x[0],), k), with_kwargs=True),
    "pruned": lambda net: prune.l1_unstructured(net.hidden_1, "weight", 0.5),
    "tied": lambda net: setattr(net.hidden_2, "weight", net.hidden_1.weight),
    "foreign layer": lambda net: setattr(net, "hidden_1", nn.Sequential(nn.Linear(8, 8), nn.GELU())),
}


def action(policy):
    return policy.get_action(OBSERVATION)[0]


def in_a_worker(agent):
    actor = pickle.loads(cloudpickle.dumps(agent.worker_recipe()))()
    actor.load_actor(agent.save_actor())
    return actor.network


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_before_the_agent_is_built_reaches_its_actor_targets_workers_and_pickles(name):
    policy = ContinuousMLPPolicy(CONTINUOUS, hidden_sizes=(8, 8, 8), output_w_init="he_uniform")
    plain = action(policy)
    CHANGES[name](policy)
    expected, agent = action(policy), agents.DDPG(CONTINUOUS, policy, hidden_sizes=(4,), actor_every=1)
    assert not np.allclose(expected, plain)
    for copy in agent.actor, agent.target_actor, in_a_worker(agent), pickle.loads(pickle.dumps(policy)):
        assert_allclose(action(copy), expected, atol=1e-6)
        assert not set(map(id, copy.parameters())) & set(map(id, policy.parameters()))
    agent.train(None, played_batch(agent, seed=0))
    assert_allclose(action(pickle.loads(pickle.dumps(agent)).actor), action(agent.actor), atol=1e-6)
    assert_allclose(action(in_a_worker(agent)), action(agent.actor), atol=1e-6)


def test_a_second_critic_is_pruned_like_the_first_and_has_weights_of_its_own():
    qf = ContinuousMLPQFunction(CONTINUOUS, hidden_sizes=(8,))
    prune.l1_unstructured(qf.hidden_0, "weight", 0.5)
    second = agents.TD3(CONTINUOUS, qf=qf, hidden_sizes=(4,)).critics[1].hidden_0
    assert torch.equal(second.weight_mask, qf.hidden_0.weight_mask)
    assert not torch.equal(second.weight_orig, qf.hidden_0.weight_orig)


def test_a_users_pruned_module_is_copied_and_goes_to_workers_on_the_cpu():
    module = nn.Sequential(prune.l1_unstructured(nn.Linear(3, 2), "weight", 0.5))
    agent = agents.DDPG(CONTINUOUS, module, hidden_sizes=(4,))
    assert_allclose(action(in_a_worker(agent)), action(agent.policy_network), atol=1e-6)
    agent.actor.place(("meta",))  # It stands for a GPU.
    assert all(weight.is_cpu for weight in agent.worker_recipe()().network.parameters())


def test_a_keras_sequential_with_an_input_reaches_workers_and_pickles(backends):
    import keras

    agent = agents.DDPG(CONTINUOUS, keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), hidden_sizes=(4,))
    for copy in in_a_worker(agent), pickle.loads(pickle.dumps(agent.actor)):
        assert_allclose(action(copy), action(agent.actor), atol=1e-6)


def test_a_stage_that_is_pickled_by_value_keeps_its_methods():
    class Halved(agents.Stage):
        after_network = True

        def step(self, observation, memory, generator):
            return observation | {"action": observation["action"] / 2}, {}

    policy = ContinuousMLPPolicy(CONTINUOUS, hidden_sizes=())
    policy.stages.put(Halved())
    assert_allclose(action(pickle.loads(pickle.dumps(policy))), action(policy))
