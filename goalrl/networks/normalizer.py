"""Running statistics that bring inputs to zero mean and unit deviation."""

import numpy as np

from goalrl.rows import State

LEAST_DEVIATION = 0.01
"""Keeps an input that has hardly varied yet from being blown up."""
LIMIT = 5.0


class Normalizer:
    """Works in float64, so that goals far from zero keep their detail. Does nothing until it is updated."""

    def __init__(self, size: int) -> None:
        self.load({"count": 0, "mean": np.zeros(size), "variance": np.ones(size)})

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not self.count:
            return values.astype(np.float32)
        scaled = (values - self.mean).astype(np.float32)
        scaled *= self.scale
        return scaled.clip(-LIMIT, LIMIT, out=scaled)

    def update(self, values: np.ndarray) -> None:
        """Take in `[n, size]` values."""
        count = self.count + len(values)
        share = len(values) / count
        shift = values.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axis=0)
        self.load({"count": count, "mean": self.mean + share * shift, "variance": variance})

    def save(self) -> State:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def load(self, state: State) -> None:
        self.count, self.mean, self.variance = (
            state["count"],
            np.array(state["mean"]),
            np.array(state["variance"]),
        )
        self.scale = (1 / np.maximum(np.sqrt(self.variance), LEAST_DEVIATION)).astype(np.float32)
