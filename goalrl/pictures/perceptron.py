"""A small network that is trained once on a back end, and then runs in NumPy from its weights."""

from collections.abc import Callable

import numpy as np

from goalrl.maths import Ops, Tensor
from goalrl.networks.compute.backends import load_backend
from goalrl.networks.compute.compiling import Compiled
from goalrl.networks.stored import Weights
from goalrl.spaces import Box
from goalrl.spec import EnvSpec

_LEARNING_RATE = 3e-3


class Perceptron:
    """`loss(ops, outputs, labels)` gives a number for each example."""

    def __init__(
        self, backend: str, sizes: tuple[int, int, int], loss: Callable[[Ops, Tensor, Tensor], Tensor]
    ) -> None:
        """`sizes` counts the inputs, the units in each of two hidden layers, and the outputs."""
        (inputs, hidden, outputs), chosen, unused = sizes, load_backend(backend), Box(-1, 1, (1,))
        network = chosen.MLP(EnvSpec(unused, unused), width=inputs, outputs=outputs, hidden_sizes=(hidden, hidden))
        optimizer = chosen.Adam(network.named_variables)

        def update(examples: Tensor, labels: Tensor, rate: Tensor) -> Tensor:
            ops = network.ops
            return optimizer.minimize(lambda: (ops.mean(loss(ops, network(examples), labels)), {}), rate[0])[0]

        self._network, self._update = network, Compiled[np.ndarray](update, chosen, ("cpu",), threads=1)

    def train(self, draw: Callable[[], tuple[np.ndarray, np.ndarray]], updates: int) -> Weights:
        """On batches of examples and labels from `draw`, at a rate that falls to nothing."""
        for rate in np.linspace(_LEARNING_RATE, 0, updates):
            self._update(*draw(), np.array([rate]))
        return self._network.read_weights()


def predict(weights: Weights, inputs: np.ndarray) -> np.ndarray:
    for name in ("hidden_0", "hidden_1"):
        inputs = np.maximum(inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"], 0)
    return inputs @ weights["head.weight"].T + weights["head.bias"]
