"""The fields of `info` that reward and terminal functions need, kept as columns beside the table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import linked_keys
from goalrl.replay.store import with_room
from goalrl.rows import State

SEPARATOR = "\x1f"
"""Joins the keys of nested dicts. Keys in `info` often hold a slash themselves."""


class InfoColumns:
    """Nothing is kept until a function looks at `info`. From then on, the fields that it looked at are kept,
    with their twins, and so is every lone number, in case a rare branch of the function wants it."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._read: set[str] = set()
        self._values: dict[str, np.ndarray] = {}
        self._present: dict[str, np.ndarray] = {}

    def __bool__(self) -> bool:
        return bool(self._values)

    def nbytes(self, slots_used: int) -> int:
        return sum(column[:slots_used].nbytes for column in (*self._values.values(), *self._present.values()))

    def pick(self, info: Mapping[str, Any], read: set[str], shapes: dict[str, Any]) -> dict[str, np.ndarray]:
        """Copies of the fields to keep. `shapes` gathers those of fields that are not yet written."""
        if not read and not self._read:
            return {}
        needed = read | self._read
        needed |= {key for pair in linked_keys(info).items() if not needed.isdisjoint(pair) for key in pair}
        fields = {}
        for key, name, value in _leaves(info):
            array = _as_array(value) if key in needed or np.isscalar(value) else None
            if array is not None and (key in needed or array.dtype.kind != "U"):
                shape = self._values[name].shape[1:] if name in self._values else array.shape
                if shapes.setdefault(name, shape) == array.shape:
                    fields[name] = array
            if key in needed and name not in fields:
                raise UsageError(
                    f"info[{key!r}] is needed for relabelling, so it must hold numbers or text, in the same "
                    f"shape at every step, not {value!r:.80}."
                )
        return fields

    def write(self, slot: int, fields: dict[str, np.ndarray], read: set[str]) -> None:
        self._read |= {key for key in read if isinstance(key, str)}
        if slot >= self._slots:
            self._slots = slot * 5 // 4 + 1
            for columns in (self._values, self._present):
                columns.update({name: with_room(column, self._slots) for name, column in columns.items()})
        for name, value in fields.items():
            if name not in self._values:
                self._add_column(name, value.dtype, value.shape)
            elif not np.can_cast(value.dtype, self._values[name].dtype):
                self._values[name] = self._values[name].astype(np.result_type(self._values[name], value))
            self._values[name][slot] = value
        for name, present in self._present.items():
            present[slot] = name in fields

    def gather(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[slots] for name, column in self._values.items()}

    def links(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """The name of each desired field that has a twin, with the achieved and the desired column."""
        for achieved, desired in linked_keys(self._values).items():
            if self._values[achieved].shape == self._values[desired].shape:
                yield desired, self._values[achieved], self._values[desired]

    def groups(self, slots: np.ndarray, fields: dict[str, np.ndarray]) -> Iterator[tuple[Any, dict]]:
        """Split gathered fields by which of them their steps had: each group's index, and its nested info."""
        present = np.stack([self._present[name][slots] for name in fields], axis=1)
        remaining = np.ones(len(slots), bool)
        while remaining.any():
            pattern = present[remaining.argmax()]
            group = (present == pattern).all(axis=1)
            remaining &= ~group
            names = [name for name, there in zip(fields, pattern, strict=True) if there]
            yield group, _nest({name: fields[name][group] for name in names})

    def save(self, slots_used: int) -> State:
        columns = {
            str(number): {
                "name": name,
                "values": values[:slots_used],
                "present": self._present[name][:slots_used],
            }
            for number, (name, values) in enumerate(self._values.items())
        }
        return {"read": sorted(self._read), "count": len(columns), "columns": columns}

    def load(self, state: State) -> None:
        self._read = set(state["read"])
        for number in range(state["count"]):
            column = state["columns"][str(number)]
            name, values = column["name"], column["values"]
            self._add_column(name, values.dtype, values.shape[1:])
            self._values[name][: len(values)] = values
            self._present[name][: len(values)] = column["present"]

    def _add_column(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self._values[name] = np.zeros((self._slots, *shape), dtype)
        self._present[name] = np.zeros(self._slots, bool)


def _leaves(info: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The top key, the joined name and the value of each field. None counts as absent."""
    for key, value in info.items():
        if isinstance(key, str) and isinstance(value, Mapping):
            yield from ((key, key + SEPARATOR + name, leaf) for _, name, leaf in _leaves(value))
        elif isinstance(key, str) and value is not None:
            yield key, key, value


def _nest(fields: dict[str, np.ndarray]) -> dict[str, Any]:
    info: dict[str, Any] = {}
    for name, values in fields.items():
        *parents, key = name.split(SEPARATOR)
        level = info
        for parent in parents:
            level = level.setdefault(parent, {})
        level[key] = values
    return info


def _as_array(value: Any) -> np.ndarray | None:
    try:
        array = np.array(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biufU" else None
