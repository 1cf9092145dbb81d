"""Initial weights, drawn in NumPy so that a seed gives the same network on both back ends."""

import math
from collections.abc import Callable

import numpy as np

Shape = tuple[int, ...]
"""Outputs first: `[out, in]`, or `[out, in, height, width]`."""


def _uniform(bound: Callable[[int, int], float]) -> Callable[[Shape, np.random.Generator], np.ndarray]:
    def draw(shape: Shape, generator: np.random.Generator) -> np.ndarray:
        fan_in, fan_out = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
        return bound(fan_in, fan_out) * generator.uniform(-1, 1, shape)

    return draw


def _orthogonal(shape: Shape, generator: np.random.Generator) -> np.ndarray:
    left, _, right = np.linalg.svd(generator.normal(size=(shape[0], math.prod(shape[1:]))), full_matrices=False)
    return (left @ right).reshape(shape)


INITIALIZERS: dict[str, Callable[[Shape, np.random.Generator], np.ndarray]] = {
    "fan_in_uniform": _uniform(lambda fan_in, fan_out: fan_in**-0.5),
    "small_uniform": _uniform(lambda fan_in, fan_out: 0.1 * fan_in**-0.5),
    "he_uniform": _uniform(lambda fan_in, fan_out: (6 / fan_in) ** 0.5),
    "xavier_uniform": _uniform(lambda fan_in, fan_out: (6 / (fan_in + fan_out)) ** 0.5),
    "orthogonal": _orthogonal,
    "zeros": lambda shape, generator: np.zeros(shape),
    "ones": lambda shape, generator: np.ones(shape),
}
INITIALIZERS["glorot_uniform"] = INITIALIZERS["xavier_uniform"]
