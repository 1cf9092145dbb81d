"""From the forms in which users hand over many values to the columns of `goalrl.rows`."""

import gymnasium
import numpy as np

from goalrl.rows import Batch, leaf_spaces
from goalrl.spaces.base import cast
from goalrl.spaces.containers import from_gym
from goalrl.trees import leaves


def batch_columns(space: gymnasium.Space, values: object, name: str) -> Batch:
    """Check `n` values and copy them into columns `[n, ...]` in the space's dtypes.

    `values` is a list of values, an object array of dicts, a dict of arrays, or a flat `[n, flat_dim]`
    array. Keys and shapes are checked; bounds are not.
    """
    arrays = leaves(from_gym(space)._stack(values, name))
    return {
        column: cast(array, np.dtype(leaf.dtype), column)
        for (column, leaf), array in zip(leaf_spaces(space, name).items(), arrays, strict=True)
    }
