"""A set of slots that forgets its oldest first and can be drawn from in constant time."""

from typing import TypeVar

import numpy as np

from goalrl.rows import State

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

    def push(self, slot: int) -> None:
        self._slots[self._position(self.size - self.kept)] = slot
        self.size += 1
        self.pushed += 1

    def push_all(self, slots: np.ndarray) -> None:
        if len(slots):
            self._slots[self._position(self.size - self.kept + np.arange(len(slots)))] = slots
            self.size += len(slots)
            self.pushed += len(slots)

    def pop(self) -> int:
        slot = self._slots.item(self.kept + self._head)
        self._head = (self._head + 1) % (len(self._slots) - self.kept)
        self.size -= 1
        return slot

    def remove(self, slot: int) -> None:
        """Take out a slot that is among the oldest. Only interleaved episodes put it behind the head."""
        reach = 1
        while self._slots[self._position(0)] != slot:
            reach *= 16
            positions = self._position(np.arange(min(reach, self.size - self.kept)))
            (found,) = (self._slots[positions] == slot).nonzero()
            if len(found):
                before = positions[: found[0] + 1]
                self._slots[before] = np.roll(self._slots[before], 1)
            elif reach > self.size:
                raise KeyError(slot)
        self.pop()

    def keep_newest(self, count: int) -> None:
        """Move the latest `count` slots out of the ring, for good."""
        self._slots[self.kept : self.size] = np.roll(self.newest(self.size - self.kept), count)
        self.kept += count
        self._head = 0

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

    def _used(self) -> np.ndarray:
        return self._slots[: self._head + self.size]
