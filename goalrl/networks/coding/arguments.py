"""Observations and actions in the forms that users pass them."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.rows import ACTION, Batch
from goalrl.spaces.batching import batch_columns

Shape = tuple[int, ...]


def as_columns(space: gymnasium.Space, values: object) -> Batch:
    """Columns `[n, ...]` from a batch in any form, or `[B, T, ...]` from arrays with both axes."""
    return _columns(space, values, rows.observation_name(space), _sequence_shape(space, values))


def action_columns(space: gymnasium.Space, values: object, leading: Shape) -> Batch:
    """The columns of one action for each observation, whose `leading` axes are `(n,)` or `(B, T)`."""
    columns = _columns(space, values, ACTION, leading if len(leading) == 2 else None)
    if (count := len(next(iter(columns.values())))) != leading[0]:
        raise UsageError(f"There are {leading[0]} observations and {count} actions. Give one action for each.")
    return columns


def _columns(space: gymnasium.Space, values: object, name: str, sequences: Shape | None) -> Batch:
    columns = batch_columns(space, _join_sequences(space, values, sequences) if sequences else values, name)
    if not len(next(iter(columns.values()))):
        raise UsageError("The batch is empty. Give at least one observation and, where needed, its action.")
    if sequences:
        return {key: column.reshape(sequences + column.shape[1:]) for key, column in columns.items()}
    return columns


def _parts(space: Any, values: Any) -> dict[Any, Any] | None:
    """The batch of each part of a Dict or Tuple, if `values` is laid out that way."""
    if isinstance(space, gymnasium.spaces.Dict) and isinstance(values, Mapping):
        return {key: values[key] for key in space.spaces if key in values}
    if isinstance(space, gymnasium.spaces.Tuple) and isinstance(values, tuple) and len(values) == len(space):
        return dict(enumerate(values))
    return None


def _sequence_shape(space: Any, values: Any) -> Shape | None:
    """`(B, T)` if any array in `values` plainly has both axes."""
    if (parts := _parts(space, values)) is not None:
        return next(filter(None, (_sequence_shape(space[key], part) for key, part in parts.items())), None)
    return values.shape[:2] if isinstance(values, np.ndarray) and _has_time_axis(space, values) else None


def _has_time_axis(space: Any, values: np.ndarray) -> bool:
    if values.dtype == object:
        return values.ndim == 2 and isinstance(space, gymnasium.spaces.Dict)
    if values.ndim == 2 and space.shape == ():
        # For Discrete(k), `[n, 1]` is a column of values and floats `[n, k]` are one-hot rows.
        return values.shape[1] > 1 and not (values.shape[1] == space.flat_dim and values.dtype.kind == "f")
    return values.ndim > 2 and values.shape[1:] != space.shape and values.shape[2:] in (space.shape, (space.flat_dim,))


def _join_sequences(space: Any, values: Any, leading: Shape) -> Any:
    """From `[B, T, ...]` to `[B * T, ...]`."""
    if (parts := _parts(space, values)) is not None:
        joined = {key: _join_sequences(space[key], part, leading) for key, part in parts.items()}
        return joined if isinstance(values, Mapping) else tuple(joined.values())
    array = np.asarray(values)
    if array.shape[:2] != leading:
        raise UsageError(f"The batch and time axes are {leading}, but values of {space} have shape {array.shape}.")
    return array.reshape(leading[0] * leading[1], *array.shape[2:])
