"""Observations and actions in the forms that users pass them."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.rows import Batch
from goalrl.spaces.batching import batch_columns


def as_columns(space: gymnasium.Space, values: Any, name: str | None = None) -> Batch:
    """Columns `[n, ...]` from a batch in any form, or `[B, T, ...]` from arrays with both axes."""
    name = rows.observation_name(space) if name is None else name
    if not _has_time_axis(space, values):
        return batch_columns(space, values, name)
    count = len(_first_array(space, values)[1])
    sequences = [batch_columns(space, _pick(values, index), name) for index in range(count)]
    return {key: np.stack([sequence[key] for sequence in sequences]) for key in sequences[0]}


def _has_time_axis(space: Any, values: Any) -> bool:
    space, values = _first_array(space, values)
    if not isinstance(values, np.ndarray) or values.dtype == object:
        return False
    if space.shape is not None and values.shape[2:] == space.shape and values.ndim > 1:
        # `[n, k]` for Discrete(k) is one-hot rows or a column of values, unless it plainly is neither.
        return bool(space.shape) or (values.shape[1] > 1 and not _is_one_hot(space, values))
    return values.ndim == 3 and values.shape[2] == space.flat_dim and values.shape[1:] != space.shape


def _is_one_hot(space: Any, values: np.ndarray) -> bool:
    return values.shape[1] == space.flat_dim and values.dtype.kind == "f"


def _first_array(space: Any, values: Any) -> tuple[Any, Any]:
    while isinstance(values, Mapping) and isinstance(space, gymnasium.spaces.Dict):
        key = next(iter(space.spaces))
        space, values = space[key], values.get(key)
    return space, values


def _pick(values: Any, index: int) -> Any:
    if isinstance(values, Mapping):
        return {key: _pick(value, index) for key, value in values.items()}
    return values[index]
