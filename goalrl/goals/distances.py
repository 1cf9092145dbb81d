"""How far apart goals lie, and whether one has moved."""

import math

import numpy as np

from goalrl.goals.fields import MOVEMENT


def goal_distance(one: np.ndarray, other: np.ndarray, *, batched: bool = True) -> np.ndarray:
    """The Euclidean distances `[n]` between goals `[n, ...]`, or the distance between two single goals."""
    gaps = one - other
    if gaps.dtype == np.float16:  # Its squares overflow from 256 on.
        gaps = gaps.astype(np.float32)
    if batched:
        return np.linalg.norm(gaps.reshape(len(gaps), math.prod(gaps.shape[1:])), axis=1)
    return math.sqrt(np.vdot(gaps, gaps))  # type: ignore[return-value]


def goal_moved(before: np.ndarray, after: np.ndarray, usual: float | np.ndarray, *, batched: bool = True) -> np.ndarray:
    """Whether steps moved the achieved goal by a share of its `usual` distance from the desired one.

    A goal of whole numbers moves whenever it changes.
    """
    if after.dtype.kind != "f":
        return (before != after).any(axis=tuple(range(batched, after.ndim)))
    return goal_distance(after, before, batched=batched) > MOVEMENT * usual
