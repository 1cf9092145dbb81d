"""Where the observations of a log move further in one step than the system ever does in two steps running."""

from collections.abc import Sequence

import numpy as np

from goalrl.replay.datasets.survey import linear_fit
from goalrl.replay.datasets.table import Column

_LEAST_ROWS, _SAMPLED_ROWS, _FITTED_NUMBERS = 100, 20_000, 32
_FAST, _LEAP, _HUGE = 1.5, 2.0, 10.0
"""In times a number's top speed."""


class Jumps:
    """Flags `[rows]` for the step from each row to the next. Angles that wrap and signs that flip do not count."""

    def __init__(self, states: Sequence[Column], count: int) -> None:
        self._states, self._moving = states, 0
        self._counts = np.zeros((3, count), np.uint8)
        for column in states if count >= _LEAST_ROWS else ():
            self._measure(column.whole().reshape(count, -1))
        fast, leaps, huge = self._counts
        self.are_measured = self._moving > 0
        self.possible = fast > 0
        self.broad = _isolated(leaps > min(self._moving // 2, 127))
        """In most of the numbers that move, as at a reset."""
        self.sure = self.broad | _isolated(huge > 1)

    def follow_from(self, actions: Column, rows: np.ndarray) -> bool:
        """Whether the jumps from these rows were commanded, as by a controller that arrives in one step."""
        rows = rows[:_SAMPLED_ROWS]
        ends = np.hstack([each.whole()[np.r_[rows, rows + 1]].reshape(2 * len(rows), -1) for each in self._states])
        before, after = np.split(ends[:, :_FITTED_NUMBERS].astype(float), 2)
        causes = np.hstack([before, actions.whole()[rows].reshape(len(rows), -1)])
        if len(rows) < 3 * causes.shape[1] or not (np.isfinite(causes).all() and np.isfinite(after).all()):
            return False
        with_actions, without = (linear_fit(inputs, after - before)[1].sum() for inputs in (causes, before))
        return bool(with_actions + 1e-6 < 0.1 * without)

    def _measure(self, values: np.ndarray) -> None:
        count, size = values.shape
        sampled = min(_SAMPLED_ROWS, max(10**6 // size, _LEAST_ROWS), count // 8 + 2000)
        rows = np.arange(count - 2) if count <= sampled else np.random.default_rng(0).integers(count - 2, size=sampled)
        first, second, third = (np.nan_to_num(values[rows + shift].astype(float), False, 0, 0, 0) for shift in range(3))
        speeds = np.quantile(np.minimum(abs(second - first), abs(third - second)), 0.999, axis=0)
        spans = np.ptp(first, axis=0)
        self._moving += int(np.count_nonzero(speeds))
        speeds[speeds == 0] = np.inf
        for start in range(0, count - 1, step := max(2**15 // size, 1)):
            piece = values[start : start + step + 1].astype(float)
            with np.errstate(invalid="ignore"):
                moves = abs(np.diff(piece, axis=0))
                rows = np.unique(np.nonzero(moves > _FAST * speeds)[0])
                moves, sums = moves[rows], abs(piece[rows] + piece[rows + 1])
                turns = np.minimum(sums, abs(moves - spans)) < np.minimum(speeds, 0.05 * moves)
                ratios = np.where(turns, 0, moves / speeds)
            for counts, times in zip(self._counts, (_FAST, _LEAP, _HUGE), strict=True):
                counts[start + rows] = np.minimum(counts[start + rows] + (ratios > times).sum(axis=1), 255)


def _isolated(flags: np.ndarray) -> np.ndarray:
    """A jump there and back is a stray reading."""
    return flags & ~np.roll(flags, 1) & ~np.roll(flags, -1)
