"""Any goal as one array: its own, or the columns of a Dict or Tuple side by side, in the order of their names.

`key` is `ACHIEVED` or `DESIRED`. Columns are a dict or an array of records. All of this can be exported.
"""

import math
from collections.abc import Mapping
from types import EllipsisType

import gymnasium
import numpy as np

from goalrl.goals.fields import ACHIEVED
from goalrl.rows import Batch, leaf_spaces

Columns = Batch | np.ndarray
Index = np.ndarray | tuple[slice, int] | EllipsisType


def goal_size(space: gymnasium.spaces.Dict) -> int:
    """The numbers in a goal of this observation space."""
    return sum(math.prod(leaf.shape or ()) for leaf in leaf_spaces(space[ACHIEVED], ACHIEVED).values())


def goal_names(columns: Columns, key: str) -> list[str]:
    names = columns if isinstance(columns, Mapping) else columns.dtype.names or ()
    return [key] if key in names else sorted(name for name in names if name.startswith(f"{key}/"))


def read_goal(columns: Columns, key: str, index: Index = ...) -> np.ndarray:
    """The goals `[n, ...]` in the rows that `index` picks, which must leave one leading axis."""
    if (names := goal_names(columns, key)) == [key]:
        return columns[key] if index is ... else columns[key][index]
    return side_by_side([columns[name][index] for name in names])


def flat_goal(columns: Columns, key: str, index: Index = ...) -> np.ndarray:
    """`read_goal`, as `[n, numbers]` in float64."""
    return side_by_side([read_goal(columns, key, index)]).astype(np.float64)


def goal_columns(like: Columns, key: str, goals: np.ndarray) -> Batch:
    """Undo `read_goal`, or flattening too, with the shapes and dtypes of the columns `like` `[m, ...]`."""
    return spread_over(like, goal_names(like, key), side_by_side([goals]))


def side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    """`[n, numbers]` from arrays `[n, ...]`."""
    flat = [array.reshape(array.shape[0], math.prod(array.shape[1:])) for array in arrays]
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)


def spread_over(like: Columns, names: list[str], numbers: np.ndarray) -> Batch:
    """Undo `side_by_side` for the columns of these names."""
    columns, start = {}, 0
    for name in names:
        shape = like[name].shape[1:]
        end = start + math.prod(shape)
        columns[name], start = numbers[:, start:end].reshape(-1, *shape).astype(like[name].dtype), end
    return columns
