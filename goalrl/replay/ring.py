"""A ring of nested records, read back in order."""

from collections.abc import Mapping

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import take_rows
from goalrl.replay.checks import check_finite, check_memory, whole_number
from goalrl.replay.saving import Saveable
from goalrl.rows import State
from goalrl.spaces.base import as_numbers, cast
from goalrl.trees import leaves, map_leaves

END_KEYS = ("terminals", "terminal", "truncated", "is_last", "is_terminal")
"""A record ends its episode if any of these is true in it."""


class RingBuffer(Saveable):
    """Holds the latest `capacity` records: nested dicts and tuples, all laid out like the first."""

    _kind = "RingBuffer"

    def __init__(self, capacity: int) -> None:
        self._capacity = whole_number("capacity", capacity)
        self._arguments = {"capacity": self._capacity}
        self._columns: State = {}
        self._added = 0
        self._oldest_begins_episode = True

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, record: Mapping[str, object]) -> None:
        """Store one record."""
        self.add_records(map_leaves(lambda leaf: [leaf], dict(record)))

    def add_records(self, records: Mapping[str, object]) -> None:
        """Store records that are stacked along the first axis of each leaf."""
        parts = dict(_named_leaves(dict(records)))
        if len({leaf.shape[:1] for leaf in parts.values()}) != 1 or not all(map(np.ndim, parts.values())):
            shapes = {name: leaf.shape for name, leaf in parts.items()}
            raise UsageError(f"Every part of the records must have the same first axis, not {shapes}.")
        all_columns = self._columns or self._allocate(map_leaves(np.asarray, dict(records)))
        columns = dict(_named_leaves(all_columns))
        given, held = ({name: part[name].shape[1:] for name in part} for part in (parts, columns))
        if given != held:
            raise UsageError(f"The records have the parts {given}, but this buffer holds {held}.")
        for name, leaf in parts.items():
            check_finite(name, leaf)
            parts[name] = cast(leaf, columns[name].dtype, name)
        self._columns = all_columns
        self._write(parts, columns)

    def get_records(self, count: int = 1) -> State:
        """The latest `count` records, or as many as there are, oldest first and stacked."""
        positions = self._positions()
        return self._take(positions[max(len(positions) - whole_number("count", count), 0) :])

    def get_episodes(self, count: int = 1) -> State:
        """The records of the latest `count` finished episodes, or of as many as are stored whole."""
        positions, count = self._positions(), whole_number("count", count)
        if not len(positions):
            return self._take(positions)
        if not any(key in self._columns for key in END_KEYS):
            raise UsageError(f"To mark where episodes end, records need one of the keys {END_KEYS}.")
        (ends,) = _ends(self._columns, positions).nonzero()
        edges = ([0] if self._oldest_begins_episode else []) + (ends + 1).tolist()
        edges = edges[-count - 1 :] or [0]
        return self._take(positions[edges[0] : edges[-1]])

    def _allocate(self, records: State) -> State:
        size = sum(leaf.itemsize * np.prod(leaf.shape[1:]) for leaf in leaves(records))
        check_memory(self._capacity, float(size))
        return map_leaves(lambda leaf: np.zeros((self._capacity, *leaf.shape[1:]), leaf.dtype), records)

    def _write(self, parts: dict[str, np.ndarray], columns: dict[str, np.ndarray]) -> None:
        count = len(next(iter(parts.values())))
        last_evicted = self._added + count - self._capacity - 1
        if last_evicted >= self._added:
            self._oldest_begins_episode = bool(_ends(parts, np.array([last_evicted - self._added]))[0])
        elif last_evicted >= 0 and count:
            self._oldest_begins_episode = bool(_ends(columns, np.array([last_evicted % self._capacity]))[0])
        positions = np.arange(self._added, self._added + count)[-self._capacity :] % self._capacity
        for name, leaf in parts.items():
            columns[name][positions] = leaf[-self._capacity :]
        self._added += count

    def _positions(self) -> np.ndarray:
        return np.arange(self._added - len(self), self._added) % self._capacity

    def _take(self, positions: np.ndarray) -> State:
        return take_rows(self._columns, positions)

    def _fits(self) -> State:
        return {"kind": self._kind, "capacity": self._capacity}

    def _save(self) -> State:
        return {
            "records": _without_tuples(take_rows(self._columns, slice(len(self)))),
            "added": self._added,
            "oldest_begins_episode": self._oldest_begins_episode,
        }

    def _load(self, state: State) -> None:
        records = {key: _with_tuples(part) for key, part in state["records"].items()}
        added, begins = state["added"], state["oldest_begins_episode"]
        columns = self._allocate(records)
        map_leaves(lambda column, leaf: np.copyto(column[: len(leaf)], leaf), columns, records)
        self._columns, self._added, self._oldest_begins_episode = columns, added, begins


def _ends(columns: State, positions: np.ndarray) -> np.ndarray:
    ends = np.zeros(len(positions), bool)
    for key in END_KEYS:
        if key in columns:
            ends |= columns[key][positions].reshape(len(positions), -1).any(axis=1)
    return ends


def _named_leaves(value: object, name: str = "") -> list[tuple[str, np.ndarray]]:
    if not isinstance(value, dict | tuple):
        return [(name, as_numbers(value, name))]
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, part in parts for leaf in _named_leaves(part, f"{name}/{key}" if name else str(key))]


def _without_tuples(value: object) -> object:
    """A saved state has only dicts, so a tuple is written as one with a mark."""
    if isinstance(value, tuple):
        return {"__tuple__": len(value), **{str(n): _without_tuples(part) for n, part in enumerate(value)}}
    return {key: _without_tuples(part) for key, part in value.items()} if isinstance(value, dict) else value


def _with_tuples(value: object) -> object:
    if isinstance(value, dict) and "__tuple__" in value:
        return tuple(_with_tuples(value[str(n)]) for n in range(value["__tuple__"]))
    return {key: _with_tuples(part) for key, part in value.items()} if isinstance(value, dict) else value
