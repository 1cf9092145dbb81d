"""Columns beside a store's table, for what only some envs and agents give. They take no memory until they do."""

import numpy as np
from numpy.typing import DTypeLike

from goalrl.replay.store.store import Store
from goalrl.rows import Row, State
from goalrl.stepwise import Flags, Indices, Numbers, count, with_room


class SparseColumn:
    """A number for each slot, kept from the first one that is not zero."""

    def __init__(self, store: Store, dtype: DTypeLike) -> None:
        self._store, self.values = store, np.zeros(0, dtype)

    def write(self, slots: Indices, values: Numbers | Flags | np.integer) -> None:
        if len(self.values) or count(values != 0):
            self.values = with_room(self.values, len(self._store.table))
            self.values[slots] = values

    def write_all(self, slots: slice, values: np.ndarray | None) -> None:
        """For slots that were never used. None stands for zeros."""
        if values is not None or len(self.values):
            self.values = with_room(self.values, len(self._store.table))
            self.values[slots] = 0 if values is None else values

    def save(self) -> np.ndarray:
        return self.values[: self._store.slots_used]

    def load(self, values: np.ndarray | None) -> None:
        if values is not None and len(values):
            self.values = with_room(np.array(values), len(self._store.table))


class NamedColumns:
    """Fields that each slot may have or lack. What it lacks reads as zero."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.values: dict[str, np.ndarray] = {}
        self.present: dict[str, np.ndarray] = {}

    @property
    def nbytes(self) -> int:
        return sum(
            column[: self._store.slots_used].nbytes for column in (*self.values.values(), *self.present.values())
        )

    def fits(self, name: str, shape: tuple[int, ...]) -> bool:
        return name not in self.values or self.values[name].shape[1:] == shape

    def write(self, slots: Indices, fields: Row) -> None:
        length = len(self._store.table)
        for name, value in fields.items():
            if name not in self.values:
                self.values[name] = np.zeros((length, *value.shape[np.ndim(slots) :]), value.dtype)
                self.present[name] = np.zeros(length, bool)
            elif not np.can_cast(value.dtype, self.values[name].dtype):
                self.values[name] = self.values[name].astype(np.result_type(self.values[name], value))
        for name, values in self.values.items():
            if len(values) < length:
                self.values[name], self.present[name] = with_room(values, length), with_room(self.present[name], length)
            self.values[name][slots], self.present[name][slots] = fields.get(name, 0), name in fields

    def read(self, slot: int) -> Row:
        """Copies of the fields that one slot has."""
        return {name: column[slot].copy() for name, column in self.values.items() if self.present[name][slot]}

    def gather(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[slots] for name, column in self.values.items()}

    def save(self) -> State:
        used = self._store.slots_used
        columns = {
            str(number): {"name": name, "values": values[:used], "present": self.present[name][:used]}
            for number, (name, values) in enumerate(self.values.items())
        }
        return {"count": len(columns), "columns": columns}

    def load(self, state: State) -> None:
        for number in range(state["count"]):
            column = state["columns"][str(number)]
            for own, key in ((self.values, "values"), (self.present, "present")):
                own[column["name"]] = with_room(np.array(column[key]), len(self._store.table))


def as_array(value: object) -> np.ndarray | None:
    """A copy of a value that a column can hold: numbers or text."""
    try:
        array = np.array(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biufU" else None
