"""A store that keeps each distinct frame once: one that is part of several stacks, is both the view and the achieved
goal, or is the goal of a whole episode. Its rows hold the frames' numbers in a pool.
"""

import hashlib
from collections.abc import Mapping
from typing import cast

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.replay.checks import total_memory
from goalrl.replay.store.layout import TransitionLayout
from goalrl.replay.store.priorities import Priorities
from goalrl.replay.store.store import Store
from goalrl.rows import State
from goalrl.spaces.frames import frame_layouts
from goalrl.stepwise import Indices, with_room

_LEAST_BYTES = 256
"""A smaller frame is not worth its bookkeeping."""


def new_store(layout: TransitionLayout, capacity: int, priorities: Priorities | None = None) -> Store:
    """A `FrameStore` where frames will repeat, as stacks and goals do."""
    counts = {}
    for name, frames in frame_layouts(layout.env_spec.observation_space).items():
        is_stack = len(frames.shape) == 4 or frames.channels_first  # Three planes may be colours or a stack.
        if layout.dtype[name].itemsize >= _LEAST_BYTES * (count := frames.shape[0] if is_stack else 1):
            counts[name] = count
    if any(count > 1 or name.partition("/")[0] in (ACHIEVED, DESIRED) for name, count in counts.items()):
        return FrameStore(layout.dtype, capacity, counts, priorities)
    return Store(layout.dtype, capacity, priorities=priorities)


class Pool:
    """Frames of one size as bytes, each under a number for as long as some row uses it. Number 0 stands for none."""

    def __init__(self, size: int, room: int) -> None:
        self.frames = np.zeros((min(room, total_memory() // 2 // size), size), np.uint8)
        self._users, self._free, self._numbers = [0], list[int](), dict[bytes, int]()

    @property
    def used(self) -> np.ndarray:
        return self.frames[: len(self._users)]

    def add(self, frame: np.ndarray) -> int:
        if (key := _digest(frame)) not in self._numbers:
            if not self._free:
                self._free.append(len(self._users))
                self._users.append(0)
                self.frames = with_room(self.frames, len(self._users))
            self._numbers[key] = self._free.pop()
            self.frames[self._numbers[key]] = frame
        self._users[number := self._numbers[key]] += 1
        return number

    def release(self, number: int) -> None:
        if number:
            self._users[number] -= 1
            if not self._users[number]:
                del self._numbers[_digest(self.frames[number])]
                self._free.append(number)

    def load(self, frames: np.ndarray, numbers: np.ndarray) -> None:
        """Fill a new pool, from all the numbers that rows hold."""
        self.frames = with_room(self.frames, len(frames))
        self.frames[: len(frames)] = frames
        self._users = np.bincount(numbers, minlength=len(frames)).tolist()
        self._free = [number for number in range(1, len(frames)) if not self._users[number]]
        self._numbers = {_digest(frames[number]): number for number in range(1, len(frames)) if self._users[number]}


class _Column:
    """A column of frames, which is read by slots as an array's would be."""

    def __init__(self, numbers: np.ndarray, pool: Pool, kind: np.dtype) -> None:
        self._numbers, self._pool = numbers, pool
        self.dtype, self.shape, self.ndim = kind.base, (len(numbers), *kind.shape), 1 + len(kind.shape)

    def __getitem__(self, slots: Indices | slice) -> np.ndarray:
        numbers = self._numbers[slots]
        return self._pool.frames[numbers].view(self.dtype).reshape(numbers.shape[:-1] + self.shape[1:])


class _Table:
    """Takes and gives whole records, as the array of a plain store does."""

    def __init__(self, rows: np.ndarray, dtype: np.dtype, pools: Mapping[str, Pool]) -> None:
        self._rows, self.dtype, self.itemsize, self._pools = rows, dtype, dtype.itemsize, pools

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: str | Indices | slice) -> np.ndarray | _Column:
        if not isinstance(key, str):
            return self.take(key)
        return _Column(self._rows[key], self._pools[key], self.dtype[key]) if key in self._pools else self._rows[key]

    def take(self, slots: Indices | slice) -> np.ndarray:
        records = np.empty(self._rows[slots].shape, self.dtype)
        for name in self.dtype.names or ():
            records[name] = self[name][slots]
        return records[()]

    def put(self, slots: Indices, records: np.void | np.ndarray) -> None:
        for name in self.dtype.names or ():
            column, values = self._rows[name], records[name]
            if pool := self._pools.get(name):
                frames = np.ascontiguousarray(values).view(np.uint8).reshape(-1, pool.frames.shape[1])
                values = np.reshape([pool.add(frame) for frame in frames], column[slots].shape)
                for number in column[slots].ravel().tolist():
                    pool.release(number)
            column[slots] = values

    __setitem__ = put


class FrameStore(Store):
    """`counts` has the columns to pool, and the frames in each of their values."""

    def __init__(
        self, dtype: np.dtype, capacity: int, counts: Mapping[str, int], priorities: Priorities | None
    ) -> None:
        sizes = {name: dtype[name].itemsize // count for name, count in counts.items()}
        self._by_size = {size: Pool(size, 2 * capacity + 64) for size in sorted(set(sizes.values()))}
        self._dtype, self._pools = dtype, {name: self._by_size[size] for name, size in sizes.items()}
        fields = [(name, (np.int32, (counts[name],)) if name in counts else dtype[name]) for name in dtype.names or ()]
        super().__init__(np.dtype(fields, align=True), capacity, priorities=priorities)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(pool.used.nbytes for pool in self._by_size.values())

    def save(self) -> State:
        return super().save() | {"pools": {str(size): pool.used for size, pool in self._by_size.items()}}

    def load(self, state: State) -> None:
        """Also takes the state of a plain store."""
        if "pools" not in state:
            count = len(state["table"])
            super().load(state | {"table": np.zeros((count, self._rows.itemsize), np.uint8)})
            self.table.put(np.arange(count), np.ascontiguousarray(state["table"]).view(self._dtype)[:, 0])
            return
        super().load(state)
        for size, pool in self._by_size.items():
            held = [self._rows[name][: self.slots_used].ravel() for name, own in self._pools.items() if own is pool]
            pool.load(state["pools"][str(size)], np.concatenate(held))

    def _as_table(self, rows: np.ndarray) -> np.ndarray:
        return cast(np.ndarray, _Table(rows, self._dtype, self._pools))


def _digest(frame: np.ndarray) -> bytes:
    return hashlib.sha1(frame.data, usedforsecurity=False).digest()
