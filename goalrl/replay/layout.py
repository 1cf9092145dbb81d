"""How a row's columns lie side by side in one record, so that one gather fetches them all."""

import math
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.replay.checks import check_finite
from goalrl.spaces.base import as_numbers, cast
from goalrl.spec import EnvSpec, require_spec

RESERVED = ("reward", "stepid", "weight", "is_demo", "leads_to_goal", *rows.FLAGS)
BOOKKEEPING_BYTES = 24


class Layout:
    """A record dtype, and the checked packing of rows into it."""

    def __init__(self, columns: Iterable[tuple[str, Any, Iterable[int]]]) -> None:
        self.columns = [[name, np.dtype(kind).name, [int(n) for n in shape]] for name, kind, shape in columns]
        """The name, dtype and shape of each column, as JSON."""
        fields: list[Any] = [(name, kind, tuple(shape)) for name, kind, shape in self.columns]
        self.dtype = np.dtype(fields, align=True)
        self._record = np.zeros(1, self.dtype)
        self._views = {name: self._record[name][0, ...] for name, _, _ in fields}

    @classmethod
    def like(cls, row: Mapping[str, Any]) -> "Layout":
        """The layout of this row, less what is only for the logger."""
        arrays = {name: as_numbers(row[name], name) for name in row if not name.startswith("log/")}
        return cls((name, array.dtype, array.shape) for name, array in arrays.items())

    @property
    def names(self) -> list[str]:
        return list(self._views)

    def pack(self, row: Mapping[str, Any], blank: Container[str] = ()) -> np.void:
        """The row as a record, valid until the next call. Other keys are dropped; `blank` ones are zero."""
        for name, view in self._views.items():
            if name in blank:
                view[...] = 0
                continue
            if name not in row:
                raise UsageError(f"{name!r} is missing from a row with the keys {list(row)}.")
            value = np.asarray(row[name])
            if value.shape != view.shape:
                if not value.size == view.size == 1:
                    raise UsageError(f"{name!r} must have shape {view.shape}, not {value.shape}.")
                value = value.reshape(view.shape)
            if value.dtype != view.dtype and not value.dtype.kind == view.dtype.kind == "f":
                value = cast(as_numbers(value, name), view.dtype, name)
            view[...] = value
            check_finite(name, view)
        return self._record[0]


class TransitionLayout(Layout):
    """The reward earned on arriving, the observation, and the action taken from there."""

    def __init__(self, env_spec: EnvSpec) -> None:
        self.env_spec = require_spec(env_spec, "A buffer")
        space = env_spec.observation_space
        self.observations = rows.leaf_spaces(space, rows.observation_name(space))
        self.actions = rows.leaf_spaces(env_spec.action_space, rows.ACTION)
        if taken := [name for name in self.observations if name in (*RESERVED, *self.actions)]:
            raise UsageError(f"The observation key {taken[0]!r} names another column of a row. Rename it.")
        leaves = self.observations | self.actions
        columns = [(name, leaf.dtype, leaf.shape or ()) for name, leaf in leaves.items()]
        super().__init__([("reward", np.float64, ()), *columns])

    def flat_observations(self, columns: Any) -> np.ndarray:
        space = self.env_spec.observation_space
        return space.flatten_n(rows.from_columns(space, columns, rows.observation_name(space)))

    def same_observation(self, one: np.void, other: np.void) -> bool:
        return all(one[name].tobytes() == other[name].tobytes() for name in self.observations)


def bytes_per_transition(env_spec: EnvSpec) -> int:
    """About a transition's size in `ReplayBuffer` or `OnlineHERBuffer`, if episodes run to the limit."""
    record = TransitionLayout(env_spec).dtype.itemsize
    return math.ceil(record * (1 + 1 / (env_spec.max_episode_length or 50))) + BOOKKEEPING_BYTES
