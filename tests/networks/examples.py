"""Small specs and networks for the tests."""

import numpy as np

from goalrl.spaces import Box, Dict, Discrete, Image
from goalrl.spec import EnvSpec

BOUNDS = Box(np.array([0, -3], np.float32), np.array([10, -1], np.float32))
CHOICES = Discrete(3, start=1)
GOALS = Dict(achieved_goal=Box(-1, 1, (2,)), desired_goal=Box(-1, 1, (2,)), observation=Box(-1, 1, (3,)))
IMAGE = Image((9, 8, 3))

CONTINUOUS, DISCRETE = EnvSpec(GOALS, BOUNDS), EnvSpec(GOALS, CHOICES)
SEES_CONTINUOUS, SEES_DISCRETE = EnvSpec(IMAGE, BOUNDS), EnvSpec(IMAGE, CHOICES)

_CNN = {"filters": ((3, (3, 2)), (2, (2, 2))), "strides": (2, 1), "padding": "SAME"}
_RECURRENT = {"hidden_dim": 4}
POLICIES = {
    "ContinuousMLPPolicy": (CONTINUOUS, {"layer_normalization": True}),
    "GaussianMLPPolicy": (CONTINUOUS, {"hidden_nonlinearity": "tanh"}),
    "TanhGaussianMLPPolicy": (CONTINUOUS, {"hidden_nonlinearity": "elu", "relative_goal": True}),
    "BetaMLPPolicy": (CONTINUOUS, {"hidden_nonlinearity": "silu"}),
    "GuidedMLPPolicy": (CONTINUOUS, {"chunk_length": 2, "modes": 3}),
    "ContinuousGRUPolicy": (CONTINUOUS, {**_RECURRENT, "state_include_action": False}),
    "GaussianGRUPolicy": (CONTINUOUS, _RECURRENT),
    "CategoricalMLPPolicy": (DISCRETE, {"hidden_nonlinearity": None}),
    "CategoricalCNNPolicy": (SEES_DISCRETE, _CNN),
    "CategoricalGRUPolicy": (DISCRETE, _RECURRENT),
    "CategoricalLSTMPolicy": (DISCRETE, _RECURRENT),
    "DiscreteQFArgmaxPolicy": (DISCRETE, {}),
}
NETWORKS = POLICIES | {
    "ContinuousMLPQFunction": (CONTINUOUS, {"quantiles": 3}),
    "ContinuousCNNQFunction": (SEES_CONTINUOUS, {"hidden_channels": (2,), "kernel_sizes": (3,)}),
    "ContinuousGRUQFunction": (CONTINUOUS, _RECURRENT),
    "DiscreteMLPQFunction": (DISCRETE, {"dueling": True}),
    "DiscreteCNNQFunction": (SEES_DISCRETE, {**_CNN, "dueling": True}),
    "ValueFunction": (CONTINUOUS, {}),
    "VariationalAutoEncoder": (SEES_CONTINUOUS, {"latent_dim": 2}),
}


def build(backend, name):
    """A small network with every weight random, biases and norms too."""
    spec, options = NETWORKS[name]
    if name == "DiscreteQFArgmaxPolicy":
        return backend.DiscreteQFArgmaxPolicy(spec, build(backend, "DiscreteMLPQFunction"))
    return scramble(getattr(backend, name)(spec, hidden_sizes=(5,), **options))


def scramble(network):
    generator = np.random.default_rng(0)
    network.write_weights({name: generator.normal(0, 0.4, x.shape) for name, x in network.read_weights().items()})
    return network


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def sequences(space, batch, steps):
    """`[batch, steps, flat_dim]`."""
    return space.flatten_n(samples(space, batch * steps)).reshape(batch, steps, -1)


def answer(network):
    """What a user would ask of this kind of network, as one array."""
    observations = samples(network.env_spec.observation_space, 4)
    if hasattr(network, "get_actions"):
        actions, info = network.get_actions(observations, deterministic=True)
        return np.column_stack([actions, *info.values()])
    if hasattr(network, "get_qval"):
        return network.get_qval(observations, samples(network.env_spec.action_space, 4))
    if hasattr(network, "get_value"):
        return network.get_value(observations)
    return np.column_stack(network.encode(observations)[:2])
