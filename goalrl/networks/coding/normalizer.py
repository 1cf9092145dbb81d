"""Running statistics that bring inputs to zero mean and unit deviation, whatever their units and origins."""

import numpy as np

from goalrl.rows import State

LIMIT = 5.0
_ROUNDING, _LEAST_DEVIATION = 1e-14, 1e-30
"""A number that varies by less than this share of its size, or by less than float32 can invert, is constant."""


class Normalizer:
    """Works in float64, so that goals far from zero keep their detail. A number that has never varied reads as 0.

    `floor` is the least deviation that each number is taken to have. A huge one leaves the number out.
    Until the first update the others pass as they are, unless it is told to `await_statistics`.
    """

    def __init__(self, size: int) -> None:
        self.load({"count": 0, "mean": np.zeros(size), "variance": np.ones(size), "floor": np.zeros(size)})

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scaled = (values - self.mean).astype(np.float32)
        scaled *= self.scale
        return scaled.clip(-LIMIT, LIMIT, out=scaled) if self.count else scaled

    def update(self, values: np.ndarray) -> None:
        """Take in `[n, size]` values."""
        count, origin = self.count + len(values), self.mean if self.count else values[0]
        share, gaps = len(values) / count, values - origin
        shift = gaps.mean(axis=0)
        variance = (1 - share) * (self.variance + share * shift**2) + share * gaps.var(axis=0)
        self.load(self.save() | {"count": count, "mean": origin + share * shift, "variance": variance})

    def await_statistics(self) -> None:
        """Read numbers as 0 until the first update, since nothing is known yet of their units."""
        if not self.count:
            self.load(self.save() | {"variance": np.where(self.floor > 0, self.variance, 0.0)})

    def leave_out(self, places: list[int]) -> None:
        self.floor[places] = np.finfo(float).max
        self.load(self.save())

    def save(self) -> State:
        return {"count": self.count, "mean": self.mean, "variance": self.variance, "floor": self.floor}

    def load(self, state: State) -> None:
        self.count = state["count"]
        self.mean, self.variance, self.floor = (np.array(state[key]) for key in ("mean", "variance", "floor"))
        self.deviation = np.maximum(np.sqrt(self.variance), self.floor)
        varies = self.deviation > _ROUNDING * np.abs(self.mean) + _LEAST_DEVIATION
        self.scale = np.divide(1, self.deviation, out=np.zeros(len(varies), np.float32), where=varies)
