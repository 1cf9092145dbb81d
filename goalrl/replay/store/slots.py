"""A set of slots that forgets its oldest first and can be drawn from in constant time."""

from typing import TypeVar

import numpy as np

from goalrl.rows import State
from goalrl.stepwise import Indices, size

Age = TypeVar("Age", int, np.ndarray)


class SlotQueue:
    """One array: the slots that are kept for good, and then a ring of the others."""

    def __init__(self, capacity: int) -> None:
        self._slots = np.zeros(capacity, np.int32)
        self._head = 0
        self.size = 0
        self.kept = 0
        self.pushed = 0

    @property
    def nbytes(self) -> int:
        return self._used().nbytes

    def push(self, slots: Indices) -> None:
        if count := size(slots):
            self._slots[self._stretch(self.size - self.kept, count)] = slots
            self.size += count
            self.pushed += count

    def pop(self, count: int = 1) -> Indices:
        """Take out the oldest, or an array of several."""
        slots = self._slots.item(self.kept + self._head) if count == 1 else self._slots[self._stretch(0, count)].copy()
        self._head = (self._head + count) % (len(self._slots) - self.kept)
        self.size -= count
        return slots

    def remove(self, slots: Indices) -> None:
        """Take out slots that are among the oldest. Only interleaved episodes put them behind the head."""
        count = reach = size(slots)
        while (self._slots[self._stretch(0, count)] != slots).any():
            reach = min(8 * reach, self.size - self.kept)
            oldest = self._slots[self._stretch(0, reach)]
            if np.count_nonzero(leaves := np.isin(oldest, slots)) == count:
                self._slots[self._stretch(0, reach)] = np.append(slots, oldest[~leaves])
            elif reach == self.size - self.kept:
                raise KeyError(slots)
        self.pop(count)

    def keep_newest(self, count: int) -> None:
        """Move the latest `count` slots out of the ring, for good."""
        self._slots[self.kept : self.size] = np.roll(self.newest(self.size - self.kept), count)
        self.kept += count
        self._head = 0

    def keep(self, slots: np.ndarray) -> None:
        """The same for those of these slots that are in the ring."""
        stays = np.isin(ring := self.newest(self.size - self.kept), slots)
        self._slots[self.kept : self.size] = np.concatenate([ring[stays], ring[~stays]])
        self.kept += int(np.count_nonzero(stays))
        self._head = 0

    def oldest(self, count: int) -> np.ndarray:
        return self._slots[self._stretch(0, min(count, self.size - self.kept))]

    def newest(self, count: int) -> np.ndarray:
        """Up to `count` of the latest slots in the ring, oldest first."""
        in_ring = self.size - self.kept
        return self._slots[self._position(np.arange(max(in_ring - count, 0), in_ring))]

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Slots `[count]`, uniformly."""
        index = (generator.random(count) * self.size).astype(np.intp)
        if self._head and self.size < len(self._slots):
            index = np.where(index < self.kept, index, self._position(index - self.kept))
        return self._slots.take(index)

    def save(self) -> State:
        return {"slots": self._used(), "head": self._head, "size": self.size, "kept": self.kept}

    def load(self, state: State) -> None:
        self._slots[: len(state["slots"])] = state["slots"]
        self._head, self.size, self.kept = state["head"], state["size"], state["kept"]

    def _position(self, age: Age) -> Age:
        return self.kept + (self._head + age) % (len(self._slots) - self.kept)

    def _stretch(self, age: int, count: int) -> slice | np.ndarray:
        start = self._position(age)
        if start + count <= len(self._slots):
            return slice(start, start + count)
        return self._position(age + np.arange(count))

    def _used(self) -> np.ndarray:
        return self._slots[: self._head + self.size]
