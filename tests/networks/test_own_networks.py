"""Users' own modules, and their subclasses of the built-in networks."""

import copy
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose, assert_equal

import goalrl.tf
import goalrl.torch
from goalrl.agents import DDPG, DQN, PPO, SAC, TD3, RecurrentTD3
from goalrl.errors import UsageError
from goalrl.networks.coding.arguments import as_columns
from goalrl.spaces import Discrete
from goalrl.spec import EnvSpec
from tests.networks.examples import BOUNDS, CONTINUOUS, DISCRETE, GOALS, answer, samples, scramble, sequences

pytestmark = pytest.mark.filterwarnings("ignore:.*had a build config")

INPUTS = GOALS.flat_dim
SMALL = {"hidden_sizes": (), "actor_every": 1, "averaging_rate": 1}


class TorchCritic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.func, self.gain = torch.nn.Linear(INPUTS + 2, 1), torch.nn.Parameter(torch.ones(()))

    def forward(self, inputs, action):
        return self.gain * self.func(torch.cat([inputs, action], -1))[:, 0]


class TorchMemory(torch.nn.Module):
    state_size = 2

    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(INPUTS, 2)

    def forward(self, inputs, state, resets):
        outputs = []
        for t in range(inputs.shape[1]):
            state = self.cell(inputs[:, t], state * (1 - resets[:, t, None]))
            outputs.append(state)
        return torch.stack(outputs, 1), state


class KerasCritic(keras.Model):
    """Keras itself overlooks `_gain`."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self._gain = keras.layers.Dense(1), tf.Variable(1.0)

    def call(self, inputs, action):
        return self._gain * self.dense(tf.concat([inputs, action], -1))


class TookASpec(keras.Model):
    def __init__(self, env_spec):
        super().__init__()
        self.dense = keras.layers.Dense(env_spec.action_space.flat_dim)

    def call(self, inputs):
        return self.dense(inputs)


class PlainModule(tf.Module):
    """TensorFlow itself overlooks `_dense`."""

    def __init__(self):
        self._dense = keras.layers.Dense(2)

    def __call__(self, inputs):
        return self._dense(inputs)


class TorchSubclass(goalrl.torch.ContinuousMLPPolicy):
    def __init__(self, width, env_spec, *, gain):
        super().__init__(env_spec, hidden_sizes=(width,))
        self.extra, self.gain = torch.nn.Linear(2, 2), torch.nn.Parameter(torch.tensor(gain))

    def compute(self, inputs):
        return self.gain * self.extra(super().compute(inputs))


class KerasSubclass(goalrl.tf.ContinuousMLPPolicy):
    def __init__(self, width, env_spec, *, gain, build=True):
        super().__init__(env_spec, hidden_sizes=(width,))
        self.extra, self.gain = keras.layers.Dense(2), tf.Variable(gain)
        if build:
            self.extra.build((None, 2))

    def compute(self, inputs):
        return self.gain * self.extra(super().compute(inputs))


def sequential(backend_name, inputs, outputs):
    if backend_name == "torch":
        return torch.nn.Sequential(torch.nn.Linear(inputs, outputs), torch.nn.Dropout(0.5))
    return keras.Sequential([keras.layers.Dense(outputs), keras.layers.Dropout(0.5)])


def functional():
    inputs = [keras.Input((INPUTS,)), keras.Input((2,))]
    return keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(inputs)))


def assert_one_update_moves_every_weight(agent):
    flags, space = np.zeros((4, 2), bool), agent.env_spec.action_space
    batch = as_columns(GOALS, sequences(GOALS, 4, 2)) | dict.fromkeys(("is_first", "is_last", "is_terminal"), flags)
    batch |= {"action": np.reshape(samples(space, 8), (4, 2, *space.shape)), "reward": -np.ones((4, 2))}
    before = agent.get_weights()
    agent.train(None, batch)
    for role, weights in agent.get_weights().items():
        assert [name for name, array in weights.items() if np.array_equal(array, before[role][name])] == []


@pytest.mark.parametrize(
    ("make", "counts"),
    [
        (lambda: (sequential("torch", INPUTS, 2), TorchCritic()), (2, 3)),
        (lambda: (lambda: torch.nn.Linear(INPUTS, 2), TorchCritic), (2, 3)),
        (lambda: (sequential("tf", INPUTS, 2), functional()), (2, 2)),
        (lambda: (lambda: TookASpec(CONTINUOUS), KerasCritic()), (2, 3)),
        (lambda: (PlainModule, functional), (2, 2)),
        (lambda: (TorchSubclass(3, CONTINUOUS, gain=2.0), None), (7, 2)),
        (lambda: (KerasSubclass(3, CONTINUOUS, gain=2.0), None), (7, 2)),
    ],
    ids=["torch", "torch-factories", "keras", "keras-subclassed", "tf-factories", "torch-subclass", "tf-subclass"],
)
def test_own_networks_train_and_pickle(backends, make, counts):
    agent = TD3(CONTINUOUS, *make(), **SMALL)
    assert (len(agent.actor.learned_variables), len(agent.critics[1].learned_variables)) == counts
    first, second = (critic.read_weights() for critic in agent.critics)
    assert any(not np.array_equal(first[name], second[name]) for name in first)
    assert_equal(agent.target_actor.read_weights(), agent.actor.read_weights())
    assert_one_update_moves_every_weight(agent)
    assert_equal(answer(pickle.loads(pickle.dumps(agent.actor))), answer(agent.actor))


def test_a_critic_with_one_input_gets_the_action_joined_on(backend_name):
    agent = SAC(CONTINUOUS, sequential(backend_name, INPUTS, 4), sequential(backend_name, INPUTS + 2, 1), **SMALL)
    low, high, again = agent.critics[0].get_qval(samples(GOALS, 1) * 3, [BOUNDS.low, BOUNDS.high, BOUNDS.high])
    assert abs(low - high) > 1e-3
    assert_allclose(high, again, atol=1e-6)


def test_discrete_agents_take_own_modules(backend_name):
    assert_one_update_moves_every_weight(DQN(DISCRETE, qf=sequential(backend_name, INPUTS, 3), averaging_rate=1))
    agent = PPO(DISCRETE, sequential(backend_name, INPUTS, 3), sequential(backend_name, INPUTS, 1))
    assert DISCRETE.action_space.contains(agent.policy_network.get_action(samples(GOALS, 1)[0])[0])


def test_a_module_with_a_state_is_recurrent():
    agent = RecurrentTD3(CONTINUOUS, TorchMemory(), **SMALL)
    assert not np.allclose(answer(agent.actor), answer(agent.actor))
    with pytest.raises(UsageError, match="without memory"):
        DQN(EnvSpec(GOALS, Discrete(2)), qf=TorchMemory())


def test_frozen_weights_stay(backend_name):
    if backend_name == "torch":
        qf = torch.nn.Sequential(torch.nn.Linear(INPUTS, 4).requires_grad_(False), torch.nn.Linear(4, 3))
    else:
        qf = keras.Sequential([keras.Input((INPUTS,)), keras.layers.Dense(4), keras.layers.Dense(3)])
        qf.layers[0].trainable = False
    agent = DQN(DISCRETE, qf=qf)
    assert len(agent.optimizers["actor"].variables) == len(agent.target.learned_variables) == 2


def test_a_tied_weight_is_listed_once():
    layer = torch.nn.Linear(INPUTS, INPUTS)
    agent = DQN(DISCRETE, qf=torch.nn.Sequential(layer, layer, torch.nn.Linear(INPUTS, 3)))
    assert len(agent.optimizers["actor"].variables) == 4


def test_bad_modules_are_refused_at_construction(backend_name):
    module = sequential(backend_name, INPUTS, 2)
    weightless = torch.nn.AdaptiveAvgPool1d(2) if backend_name == "torch" else keras.layers.Lambda(lambda x: x[:, :2])
    for networks, message in [
        ({"policy": sequential(backend_name, INPUTS, 3)}, r"policy Sequential has the wrong output shape: \(7, 3\)"),
        ({"qf": sequential(backend_name, INPUTS + 2, 2)}, r"critic Sequential has the wrong output shape: \(7, 2\)"),
        ({"policy": TorchCritic() if backend_name == "torch" else functional()}, "must turn float32 tensors"),
        ({"policy": weightless}, "no trainable weights"),
        ({"policy": lambda: module}, "share weights"),
        ({"policy": lambda inputs: inputs}, "called without arguments"),
        ({"policy": "MlpPolicy"}, "Expected a torch.nn.Module or a Keras model"),
    ]:
        with pytest.raises(ValueError, match=message):
            DDPG(CONTINUOUS, backend=backend_name, **networks, **SMALL)


@pytest.mark.parametrize("make", [KerasCritic, TorchCritic, functional])
def test_a_critic_given_as_a_module_pickles(backends, make):
    critic = scramble(DDPG(CONTINUOUS, qf=make(), **SMALL).critics[0])
    for twin in pickle.loads(pickle.dumps(critic)), copy.deepcopy(critic):
        assert_equal(answer(twin), answer(critic))


def test_keras_pitfalls_say_the_way_out(backends):
    with pytest.raises(UsageError, match=r"cannot copy this TookASpec.*Pass a function"):
        DDPG(CONTINUOUS, TookASpec(CONTINUOUS), **SMALL)
    with pytest.raises(UsageError, match="cannot be pickled"):
        pickle.dumps(PPO(DISCRETE, TookASpec(DISCRETE)).policy_network)
    with pytest.raises(UsageError, match=r"extra is not built yet"):
        DDPG(CONTINUOUS, KerasSubclass(3, CONTINUOUS, gain=1.0, build=False), **SMALL)
    with pytest.raises(UsageError, match="different back ends"):
        DDPG(CONTINUOUS, sequential("tf", INPUTS, 2), TorchCritic())
