"""Code that is written once for a lone step and for a round of steps `[n]`.

NumPy takes several times as long over an array of one number as Python does over the number. So a lone step has no
leading axis, and these functions take either form. A number beside arrays stands for every step.
"""

from typing import TypeVar

import numpy as np
from numpy import ndarray

Flags = bool | np.bool_ | ndarray
Numbers = float | ndarray
Indices = int | ndarray
Value = TypeVar("Value")

FEWEST_IN_BULK = 6
"""A round of fewer rows is quicker one row at a time."""


def size(values: Numbers | Flags) -> int:
    return len(values) if type(values) is ndarray else 1


def count(flags: Flags) -> int:
    return int(np.count_nonzero(flags)) if type(flags) is ndarray else 1 if flags else 0


def total(values: Numbers | Flags) -> float:
    return float(values.sum(dtype=np.float64) if isinstance(values, ndarray) else values)


def negated(flags: Flags) -> Flags:
    return ~flags if type(flags) is ndarray else not flags


def where(flags: Flags, chosen: Value, other: Value) -> Value:
    """Either may have further axes."""
    if type(flags) is ndarray:
        return np.where(flags.reshape(-1, *[1] * (getattr(chosen, "ndim", 0) - 1)), chosen, other)  # type: ignore[call-overload]
    return chosen if flags else other


def pick(values: Value, among: Flags) -> Value:
    """The values of the flagged steps, of which there must be some."""
    return values[among] if isinstance(among, ndarray) and isinstance(values, ndarray) else values  # type: ignore[return-value]


def least(known: float, values: Numbers, among: Flags = True) -> float:
    """Of a known number, and the values of the flagged steps."""
    is_less = (values < known) & among
    return known if is_less is False or not count(is_less) else float(np.min(pick(values, is_less)))


def largest(known: float, values: Numbers, among: Flags = True) -> float:
    is_more = (values > known) & among
    return known if is_more is False or not count(is_more) else float(np.max(pick(values, is_more)))


def listed(indices: Indices) -> list[int]:
    return indices.tolist() if isinstance(indices, ndarray) else [int(indices)]


def numbering(steps: Indices) -> Indices:
    """0, 1, 2 and so on."""
    return np.arange(len(steps)) if isinstance(steps, ndarray) else 0


def stretches(starts: Indices, lengths: Indices) -> slice | ndarray:
    """An index of these stretches of an array, one after the other."""
    if not isinstance(starts, ndarray) or not isinstance(lengths, ndarray):
        return slice(starts, starts + lengths)
    ends = lengths.cumsum()
    return (starts + lengths - ends).repeat(lengths) + np.arange(ends[-1])


def with_room(array: ndarray, length: int) -> ndarray:
    """The array or, if it is shorter than that, a copy with zeros to spare."""
    if length <= len(array):
        return array
    grown = np.zeros((length * 5 // 4, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
