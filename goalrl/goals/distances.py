"""How far apart goals lie, and whether one has moved."""

import math

import numpy as np

from goalrl.goals.fields import MOVEMENT


def goal_distance(one: np.ndarray, other: np.ndarray, *, batched: bool = True) -> np.ndarray:
    """The Euclidean distances `[n]` between goals `[n, ...]`, or the distance between two single goals."""
    # NumPy is slow along a short last axis, so many goals are laid out with that first. The sums are the same.
    is_long = batched and one.ndim == 2 and one.shape == other.shape and one.shape[1] < 8 < len(one)
    gaps = np.subtract(one.T, other.T, order="C") if is_long else one - other
    if gaps.dtype.kind != "f" or gaps.dtype == np.float16:  # Its squares overflow from 256 on.
        gaps = gaps.astype(np.float32 if gaps.dtype.kind == "f" else np.float64)
    if not batched:
        return math.sqrt(np.vdot(gaps, gaps))  # type: ignore[return-value]
    squares = gaps * gaps if is_long else (gaps * gaps).reshape(len(gaps), math.prod(gaps.shape[1:]))
    return np.sqrt(np.add.reduce(squares, axis=0 if is_long else 1))


def goal_moved(before: np.ndarray, after: np.ndarray, usual: float | np.ndarray, *, batched: bool = True) -> np.ndarray:
    """Whether steps moved the achieved goal by a share of its `usual` distance from the desired one.

    A goal of whole numbers moves whenever it changes.
    """
    if after.dtype.kind != "f":
        return (before != after).any(axis=tuple(range(batched, after.ndim)))
    return goal_distance(after, before, batched=batched) > MOVEMENT * usual
