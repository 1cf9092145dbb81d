"""Next observations that are the next rows' own but for noise or rounding."""

from typing import NamedTuple

import numpy as np

from goalrl.replay.datasets.table import Column

_LEAST_ROWS, _SAMPLED_ROWS = 20, 5000
_FURTHER, _NOISE = 1.25, 10.0
"""In times a median: of a number's steps, and of its differences from the next row."""


class Tolerance(NamedTuple):
    relative: float = 1e-6
    absolute: np.ndarray | float = 0.0


def find_tolerance(seen: Column, following: Column) -> Tolerance:
    """For their noise. It allows for none where the next row is not one step on, as in shuffled or thinned rows."""
    if (count := seen.shape[0]) < _LEAST_ROWS or seen.is_picture:
        return Tolerance()
    rows = np.random.default_rng(0).permutation(count - 1)[:_SAMPLED_ROWS]
    here, next_rows = np.nan_to_num(seen.whole()[[rows, rows + 1]].reshape(2, len(rows), -1).astype(float))
    told = np.nan_to_num(following.whole()[rows].reshape(len(rows), -1).astype(float))
    with np.errstate(over="ignore"):
        is_half = any((side.astype(np.float16) == side).all() for side in (here, told))
    relative = float(np.finfo(np.float16).eps) if is_half else Tolerance().relative
    apart, step, gap, size = np.median(np.abs([next_rows - here, told - here, told - next_rows, here]), axis=1)
    is_one_step = (apart <= _FURTHER * step + relative * size).all()
    is_slight = gap.sum() <= (2 * apart + relative * size).sum()
    return Tolerance(relative, _NOISE * gap) if is_one_step and is_slight else Tolerance()
