"""Prioritised replay (Schaul et al., 2016), proportional variant."""

import numpy as np

from goalrl.errors import UsageError
from goalrl.replay.checks import number
from goalrl.rows import State
from goalrl.stepwise import Indices, listed

FAN_OUT = 16
"""A wide tree is shallow, and NumPy pays for each level rather than for each child."""
LEAST_PRIORITY = 1e-6
SLOT_BITS = 32


class SumTree:
    """Draws leaves in proportion to their values. Sums are recomputed, so they cannot drift."""

    def __init__(self, leaves: np.ndarray) -> None:
        self._levels: list[np.ndarray] = []
        self._changed: list[int] = []
        level = leaves
        while not self._levels or len(level) > 1:
            padded = np.pad(level, (0, -len(level) % FAN_OUT))
            self._levels.append(padded)
            level = padded.reshape(-1, FAN_OUT).sum(axis=1)
        self.leaves = self._levels[0]

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    def fill(self, leaves: Indices, value: float) -> None:
        """The sums above wait until they are needed."""
        self.leaves[leaves] = value
        self._changed += listed(leaves)
        if len(self._changed) > 4096:
            self.total()

    def set(self, leaves: np.ndarray, values: np.ndarray) -> None:
        self.leaves[leaves] = values
        self._sum_above(leaves)

    def total(self) -> float:
        if self._changed:
            self._sum_above(np.array(self._changed))
            self._changed.clear()
        return float(self._levels[-1].sum())

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        targets = generator.random(count) * self.total()
        nodes, each = np.zeros(count, np.intp), np.arange(count)
        for level in reversed(self._levels):
            edges = np.zeros((count, FAN_OUT + 1))
            level.reshape(-1, FAN_OUT).take(nodes, axis=0).cumsum(axis=1, out=edges[:, 1:])
            # Rounding must not carry a target past the last child that has any weight.
            targets = np.minimum(targets, np.nextafter(edges[:, -1], 0))
            children = (edges > targets[:, None]).argmax(axis=1) - 1
            targets -= edges[each, children]
            nodes = nodes * FAN_OUT + children
        return nodes

    def _sum_above(self, nodes: np.ndarray) -> None:
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes // FAN_OUT
            above[nodes] = below.reshape(-1, FAN_OUT).take(nodes, axis=0).sum(axis=1)


class Priorities:
    """A priority for each slot that starts a window. A new one gets the highest so far.

    A stepid holds the slot and how often it has been reused, so that an update that comes late is ignored.
    """

    def __init__(self, priority_exponent: float, importance_exponent: float) -> None:
        self._priority_exponent = number("priority_exponent", priority_exponent)
        self._importance_exponent = number("importance_exponent", importance_exponent, 1)
        self._tree = SumTree(np.zeros(FAN_OUT))
        self._reuses = np.zeros(FAN_OUT, np.int32)
        self._highest = 1.0

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes + self._reuses.nbytes

    def reserve(self, slot: int) -> None:
        if slot >= len(self._reuses):
            more = (0, max(slot, len(self._reuses)) * 5 // 4 - len(self._reuses))
            self._tree = SumTree(np.pad(self._tree.leaves[: len(self._reuses)], more))
            self._reuses = np.pad(self._reuses, more)

    def add(self, slots: Indices) -> None:
        self._tree.fill(slots, self._highest)

    def remove(self, slots: Indices) -> None:
        self._tree.fill(slots, 0.0)
        self._reuses[slots] += 1

    def draw(self, count: int, size: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Slots `[count]` out of `size`, and importance weights on the scale where a uniform draw has 1."""
        slots = self._tree.draw(count, generator)
        return slots, (self._tree.leaves[slots] * (size / self._tree.total())) ** -self._importance_exponent

    def stepids(self, slots: np.ndarray) -> np.ndarray:
        return self._reuses[slots].astype(np.int64) << SLOT_BITS | slots

    def update(self, stepids: np.ndarray, priorities: np.ndarray) -> None:
        """Give each window's priority `[B]` to its stepids `[B, n]`."""
        priorities = np.asarray(priorities, np.float64)
        if priorities.shape != stepids.shape[:1]:
            raise UsageError(f"priorities must have shape {stepids.shape[:1]}, not {priorities.shape}.")
        if not (np.isfinite(priorities) & (priorities >= 0)).all():
            raise UsageError("Priorities must be finite and 0 or more. NaN here means that training diverged.")
        values = np.maximum(priorities, LEAST_PRIORITY).repeat(stepids.shape[1]) ** self._priority_exponent
        stepids = stepids.ravel().astype(np.int64)
        slots = np.minimum(stepids & (2**SLOT_BITS - 1), len(self._reuses) - 1)
        live = (self.stepids(slots) == stepids) & (self._tree.leaves[slots] > 0)
        self._tree.set(slots[live], values[live])
        self._highest = float(values[live].max(initial=self._highest))

    def save(self) -> State:
        leaves = self._tree.leaves[: len(self._reuses)]
        return {"values": leaves, "reuses": self._reuses, "highest": self._highest}

    def load(self, state: State) -> None:
        self._tree = SumTree(np.asarray(state["values"]))
        self._reuses, self._highest = np.array(state["reuses"]), state["highest"]


def window_stepids(stepids: np.ndarray, *, whole: bool = False) -> np.ndarray:
    """The stepids `[B, n]` that a window's priority goes to: its first, or all."""
    stepids = np.asarray(stepids)
    if stepids.ndim not in (1, 2) or stepids.dtype.kind not in "iu":
        raise UsageError(f"stepids must be a batch's 'stepid' column [B, T], not {stepids!r:.80}.")
    stepids = stepids[:, None] if stepids.ndim == 1 else stepids
    return stepids if whole else stepids[:, :1]
