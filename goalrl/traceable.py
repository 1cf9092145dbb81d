"""For NumPy code that acts, and that an export also runs on stand-ins whose values and number of rows are unknown."""

from collections.abc import Callable
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]


class Traced:
    """Stands in for an array while a policy is exported. `goalrl.torch.arrays` has the one kind."""

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def call(self, function: Callable[..., object], *arrays: object) -> Any:
        """Call a function of tensors on arrays, and give its tensors as stand-ins."""
        raise NotImplementedError


def is_traced(array: object) -> bool:
    return isinstance(array, Traced)


def on_tensors(function: Callable[..., object], *arrays: object) -> Any:
    """In an export, call a function of PyTorch tensors, such as a module. At least one of the arrays is traced."""
    return next(array for array in arrays if isinstance(array, Traced)).call(function, *arrays)


def lookup(table: np.ndarray, *indexes: np.ndarray) -> np.ndarray:
    """`table[indexes]`, for a constant table and indexes that are computed."""
    if any(map(is_traced, indexes)):
        return on_tensors(lambda table, *indexes: table[indexes], table, *indexes)
    return table[indexes]


def pick(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Of each row of `array` `[envs, n, ...]`, the entry that `index` `[envs]` names."""
    if is_traced(array) or is_traced(index):
        return np.take_along_axis(array, index[(slice(None), *[None] * (array.ndim - 1))], 1)[:, 0]
    return array[np.arange(len(array)), index]


def per_env(like: np.ndarray, constant: np.ndarray) -> np.ndarray:
    """A copy of the constant for each row of `like`."""
    return np.zeros_like(like, constant.dtype, shape=(like.shape[0], *constant.shape)) + constant


def refreshed(
    is_due: np.ndarray, compute: Callable[[Columns], Columns], given: Columns, old: Columns, *, pads: bool = True
) -> Columns:
    """`old`, with the columns of `compute(given)` in the rows that are due. Only an export computes the others too.

    If it `pads`, rows are repeated up to a power of two, since a network is compiled for each size of batch.
    """
    if is_traced(is_due):
        return old | {
            key: np.where(is_due[(slice(None), *[None] * (new.ndim - 1))], new.astype(old[key].dtype), old[key])
            for key, new in compute(given).items()
        }
    (due,) = is_due.nonzero()
    if not len(due):
        return old
    rows = np.resize(due, min(1 << (len(due) - 1).bit_length(), len(is_due))) if pads else due
    result = dict(old)
    for key, new in compute({key: column[rows] for key, column in given.items()}).items():
        result[key] = old[key].copy()
        result[key][due] = new[: len(due)]
    return result
