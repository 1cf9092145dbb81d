"""How a row's columns lie side by side in one record, so that one gather fetches them all."""

import itertools
import math
from collections.abc import Container, Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, linked_keys
from goalrl.spaces.base import as_numbers
from goalrl.spaces.reading import read_array
from goalrl.spec import EnvSpec, require_spec

RESERVED = ("reward", "stepid", *rows.BUFFER_COLUMNS, *rows.FLAGS)
BOOKKEEPING_BYTES = 24


class RecordLayout:
    """A record dtype, and the checked packing of rows into it."""

    def __init__(self, columns: Iterable[tuple[str, DTypeLike, Iterable[int]]]) -> None:
        fields = [(name, np.dtype(kind).name, tuple(int(n) for n in shape)) for name, kind, shape in columns]
        self.columns = [[name, kind, list(shape)] for name, kind, shape in fields]
        """The name, dtype and shape of each column, as JSON."""
        self.names = [name for name, _, _ in fields]
        self.dtype = np.dtype(fields, align=True)
        records = np.zeros(1, self.dtype)
        self._record, self._views = records[0], {name: records[name][0, ...] for name in self.names}
        self._floats = []
        """One view for each stretch of columns of one float type, which is quicker to check than each column."""
        for kind, stretch in itertools.groupby(self.names, lambda name: self._views[name].dtype):
            if kind.kind == "f":
                views = [self._views[name] for name in stretch]
                offset = views[0].ctypes.data - records.ctypes.data
                self._floats.append(np.frombuffer(records, kind, sum(view.size for view in views), offset))

    @classmethod
    def like(cls, row: Mapping[str, ArrayLike]) -> "RecordLayout":
        """The layout of this row, less what is only for the logger."""
        arrays = {name: as_numbers(row[name], name) for name in row if not name.startswith("log/")}
        return cls((name, array.dtype, array.shape) for name, array in arrays.items())

    def pack(self, row: Mapping[str, ArrayLike], blank: Container[str] = ()) -> np.void:
        """The row as a record, valid until the next call. Other keys are dropped; `blank` ones are zero."""
        for name, view in self._views.items():
            if name in blank:
                view[...] = 0
                continue
            if name not in row:
                raise UsageError(f"{name!r} is missing from a row with the keys {list(row)}.")
            # A driver has read its rows already, and only their floats need another look.
            value = np.asarray(row[name])
            is_alike = value.dtype == view.dtype or value.dtype.kind == view.dtype.kind == "f"
            view[...] = (
                value if is_alike and value.shape == view.shape else read_array(name, value, view.shape, view.dtype)
            )
        for floats in self._floats:
            if not math.isfinite(np.vdot(floats, floats)):  # Quicker than isfinite, but huge numbers fail it too.
                for name, view in self._views.items():
                    read_array(name, view, view.shape, view.dtype)
        return self._record

    def pack_all(self, columns: rows.Batch, count: int) -> np.ndarray:
        """Columns `[count, ...]` as new records. Other keys are dropped."""
        records = np.zeros(count, self.dtype)
        for name, view in self._views.items():
            if name not in columns:
                raise UsageError(f"{name!r} is missing from rows with the keys {list(columns)}.")
            column = np.ascontiguousarray(read_array(name, columns[name], (count, *view.shape), view.dtype))
            as_items(records[name])[...] = as_items(column)
        return records


class TransitionLayout(RecordLayout):
    """The reward earned on arriving, the observation, and the action taken from there."""

    keeps_extras = True
    shared: Mapping[str, str] = {}
    """Columns that take no room, and those whose bytes they show."""

    def __init__(self, env_spec: EnvSpec) -> None:
        self.env_spec = require_spec(env_spec, "A buffer")
        space = env_spec.observation_space
        self.observations = rows.leaf_spaces(space, rows.observation_name(space))
        self.actions = rows.leaf_spaces(env_spec.action_space, rows.ACTION)
        if taken := [name for name in self.observations if name in (*RESERVED, *self.actions)]:
            raise UsageError(f"The observation key {taken[0]!r} names another column of a row. Rename it.")
        twins = linked_keys(self.observations) | {
            name: DESIRED + name.removeprefix(ACHIEVED) for name in self.observations if name.startswith(ACHIEVED + "/")
        }
        shapes = {name: leaf.shape for name, leaf in self.observations.items()}
        self.goal_links = {name: twin for name, twin in twins.items() if shapes[name] == shapes.get(twin)}
        """The observation's achieved columns, and their desired twins."""
        own = [name for name in self.observations if name.partition("/")[0] == DESIRED]
        self.relabelled = list(dict.fromkeys([*self.goal_links.values(), *own]))
        """The columns that a new goal replaces."""
        leaves = self.observations | self.actions
        columns = [(name, np.dtype(leaf.dtype), leaf.shape or ()) for name, leaf in leaves.items()]
        super().__init__([("reward", np.float64, ()), *columns])

    @property
    def bytes_per_transition(self) -> int:
        """About a transition's size in `ReplayBuffer` or `OnlineHERBuffer`, if episodes run to the limit."""
        return math.ceil(self.dtype.itemsize * (1 + 1 / (self.env_spec.max_episode_length or 50))) + BOOKKEEPING_BYTES

    def share(self, twins: Mapping[str, str]) -> None:
        """For whole episodes that are written once. Rewards shrink to float32. Rows cannot be packed afterwards."""
        kept = [
            (name, np.float32 if name == "reward" else self.dtype[name]) for name in self.names if name not in twins
        ]
        packed = np.dtype(kept, align=True)
        formats, offsets = zip(*(packed.fields[twins.get(name, name)] for name in self.names), strict=True)  # type: ignore[index]
        self.dtype = np.dtype(
            {"names": self.names, "formats": formats, "offsets": offsets, "itemsize": packed.itemsize}
        )
        self.shared = twins

    def flat_observations(self, columns: rows.Batch) -> np.ndarray:
        space = self.env_spec.observation_space
        return space.flatten_n(rows.from_columns(space, columns, rows.observation_name(space)))

    def same_observation(self, one: np.void | np.ndarray, other: np.void) -> bool:
        return all(one[name].tobytes() == other[name].tobytes() for name in self.observations)


def as_items(column: np.ndarray) -> np.ndarray:
    """A view of `[n, ...]` with each vector as one item. NumPy moves these several times faster than short vectors."""
    is_short = column.ndim == 2 and column.shape[1] and column.strides[1] == column.itemsize
    return column.view((np.void, column.itemsize * column.shape[1])) if is_short else column


def bytes_per_transition(env_spec: EnvSpec) -> int:
    return TransitionLayout(env_spec).bytes_per_transition
