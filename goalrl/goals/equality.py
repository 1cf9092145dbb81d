"""Goals that the reward takes as equal though their numbers differ: angles a turn apart, and q and -q."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Shortfall = Callable[[np.ndarray, np.ndarray], float]
"""Of one flat achieved goal and one desired: how much less than at the goal the reward is. NaN if it cannot say."""

MOST_NUMBERS, _MOST_GROUPS = 64, 200
_TURNS = (2 * math.pi, 360.0, 1.0)
_FOLDS = (6, 4, 3, 2, 1)
"""An object may look the same several times in a turn."""


@dataclass(frozen=True, eq=False)
class Equality:
    periods: np.ndarray
    """`[G]`, with 0 for a number that has none."""
    flips: np.ndarray
    """`[k, G]` flags: groups of numbers whose common sign does not matter."""

    def nearest(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Of the goals that equal each flat `desired` `[n, G]`, the one nearest to `achieved`."""
        turns = ((desired - achieved) / np.where(self.periods > 0, self.periods, np.inf)).round()
        desired = desired - turns * self.periods
        for group in self.flips:
            is_opposed = (achieved * desired * group.astype(np.float64)).sum(axis=1)[:, None] < 0
            desired = np.where(is_opposed & group, -desired, desired)
        return desired


def find_equality(
    achieved: np.ndarray, desired: np.ndarray, widths: np.ndarray, shortfall: Shortfall
) -> Equality | None:
    """From a few goals `[n, G]` that occurred, and the `widths` `[G]` of their bounds, at which a number may wrap."""
    pairs = [*zip(achieved, achieved, strict=True), *zip(achieved, desired, strict=True)]
    usual = [shortfall(*pair) for pair in pairs]
    # An arc cosine magnifies rounding.
    noise = 2e-3 * max(usual)

    def keeps(*, signs: np.ndarray | int = 1, shift: np.ndarray | int = 0) -> bool:
        """Whether this change of the desired goal changes no reward."""
        answers = (shortfall(one, signs * other + shift) for one, other in pairs)
        return all(abs(answer - before) <= noise for answer, before in zip(answers, usual, strict=True))

    def period(axis: np.ndarray, width: float) -> float:
        for length in sorted({turn / fold for turn in (*_TURNS, width) for fold in _FOLDS if 0 < turn < math.inf}):
            step = length * axis
            if all(keeps(shift=times * step) for times in (1, -1, 2)) and not keeps(shift=step / 2):
                return length
        return 0.0

    def may_flip(group: np.ndarray) -> bool:
        """The goals that occurred may all turn about one axis, so a skew one is tried too."""
        skew, other, signs = achieved[0].copy(), achieved[0].copy(), np.where(group, -1, 1)
        skew[group] = np.linspace(1, 2, group.sum()) / np.linalg.norm(np.linspace(1, 2, group.sum()))
        other[group] = skew[group][::-1] * (-1) ** np.arange(group.sum())
        return shortfall(skew, signs * skew) <= noise < shortfall(skew, other) and keeps(signs=signs)

    size = achieved.shape[1]
    periods = np.array([period(axis, width) for axis, width in zip(np.eye(size), widths, strict=True)])
    flips = np.zeros((0, size), bool)
    for group in _unit_vectors(np.concatenate([achieved, desired])):
        if not (flips & group).any() and not periods[group].any() and may_flip(group):
            flips = np.vstack([flips, group])
    return Equality(periods, flips) if periods.any() or len(flips) else None


def _unit_vectors(goals: np.ndarray) -> list[np.ndarray]:
    """Flags of each four, three or two numbers that have the length 1 in all these goals. Neighbours come first."""
    squares, groups = goals**2, []
    usable = np.flatnonzero(squares.max(axis=0) < 1.01).tolist()
    for count in (4, 3, 2):
        chosen = np.fromiter(itertools.combinations(usable, count), (np.intp, count))
        for row in squares:
            chosen = chosen[np.abs(row[chosen].sum(axis=1) - 1) < 1e-3]
        closest = np.ptp(chosen, axis=1).argsort(kind="stable")[:_MOST_GROUPS]
        groups += [np.isin(np.arange(goals.shape[1]), each) for each in chosen[closest]]
    return groups
