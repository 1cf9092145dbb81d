"""From the forms in which users hand over many values to the columns of `goalrl.rows`."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from goalrl.rows import Batch, leaf_spaces
from goalrl.spaces.base import cast
from goalrl.spaces.containers import from_gym


def batch_columns(space: gymnasium.Space, values: Any, name: str) -> Batch:
    """Check `n` values and copy them into columns `[n, ...]` in the space's dtypes.

    `values` is a list of values, an object array of dicts, a dict of arrays, or a flat `[n, flat_dim]`
    array. Keys and shapes are checked; bounds are not.
    """
    arrays = _leaves(from_gym(space)._stack(values, name))
    return {
        column: cast(array, leaf.dtype, column)
        for (column, leaf), array in zip(leaf_spaces(space, name).items(), arrays, strict=True)
    }


def _leaves(stack: Any) -> Iterator[np.ndarray]:
    if isinstance(stack, dict):
        for part in stack.values():
            yield from _leaves(part)
    else:
        yield stack
