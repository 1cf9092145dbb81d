"""Which numbers of a goal belong to one object: those that start and stop moving together."""

from typing import NamedTuple

import numpy as np

from goalrl.goals.fields import MOVEMENT

WINDOW, _OPENING = 10, 100
"""In steps: the span in which moves count as together, and the start of an episode."""
_LEAST_EPISODES = 3
"""In which a number must have moved, to found a part."""
_AIMLESS_WINDOWS = 100
"""The first ones, before a policy has learned to rest at its goal."""
_CONTRAST = 5.0
"""A number follows a part if it changes so many times more with that part than without."""


class Steps(NamedTuple):
    """Played steps `[n, ...]`, episode by episode. The achieved goal's numbers come first."""

    numbers: np.ndarray
    changes: np.ndarray
    desired: np.ndarray
    actions: np.ndarray
    ages: np.ndarray
    """The steps of its episode before each."""
    episodes: np.ndarray


class Motion:
    """Which numbers of the goal clearly `move` in each of the `steps`, and which lie `still`. Some do neither."""

    def __init__(self, steps: Steps) -> None:
        size = steps.desired.shape[1]
        spread = np.concatenate([steps.numbers[:, :size], steps.desired]).std(axis=0)
        self.scale = np.maximum(spread, MOVEMENT * spread.max())
        changes = np.abs(steps.changes[:, :size])
        noise = _noise(steps.changes[:, :size], steps.ages, self.scale)
        clear = MOVEMENT * self.scale + 4 * noise
        moves, still = changes > clear, changes <= MOVEMENT / 10 * self.scale + 2 * noise
        # Objects may drop into place as an episode begins.
        settling = [age + 3 for age in range(WINDOW) if _mostly(~still[steps.ages == age])]
        kept = steps.ages >= (first := max(settling, default=0))
        self.steps = Steps._make(each[kept] for each in steps._replace(ages=steps.ages - first))
        self.moves, self.still = moves[kept], still[kept]
        # Over a window, a slow move adds up and noise does not.
        net = np.abs(by_window(np.add, self.steps.changes[:, :size], self.steps.ages))
        self.moves_in_window = by_window(np.logical_or, self.moves, self.steps.ages) | (net > clear + 2 * noise)
        self.still_in_window = by_window(np.logical_and, self.still, self.steps.ages) & (net <= clear - 2.7 * noise)

    @property
    def is_lively(self) -> np.ndarray:
        """`[G]`: whether aimless play mostly moves a number."""
        return self.still_in_window[:_AIMLESS_WINDOWS].mean(axis=0) < 0.5

    def groups(self, *, are_expected: bool) -> np.ndarray:
        """`[P, G]` flags: the numbers that have moved often enough to tell, by object. None, unless there are several.

        Unless they `are_expected`, they must also lie still as objects do. A walker in a maze's corridors moves one
        number at a time too, but seldom none, and soon both.
        """
        steps, none = self.steps, np.zeros((0, len(self.scale)), bool)
        if not len(steps.ages):
            return none
        moves, still = self.moves_in_window, self.still_in_window
        episodes = np.logical_or.reduceat(moves, _firsts(steps.episodes[steps.ages % WINDOW == 0])).sum(axis=0)
        founders = (episodes >= _LEAST_EPISODES) & ~self.is_lively
        moves_alone = moves.T.astype(float) @ still > 0.5 * moves.sum(axis=0)[:, None]
        groups = joined(~(moves_alone & moves_alone.T), founders)
        if len(groups) < 2:
            return none
        # A number that has seldom moved joins the one group without which it never did.
        joins = ~(moves.T @ ~(~still @ groups.T)).T
        groups = groups | (joins & (joins.sum(axis=0) == 1) & ~founders)
        are_idle = still[:_AIMLESS_WINDOWS, founders].all(axis=1).mean() > 0.4
        return groups if are_expected or (are_idle and self._are_left_alone(groups)) else none

    def owners(self, groups: np.ndarray) -> np.ndarray:
        """`[P, C]` flags: the numbers of the observation that change only when that group moves."""
        rests = ~(~self.still @ groups.T)
        cases = np.column_stack([self.moving_alone(groups), rests.all(axis=1)])
        activity = cases.T @ np.abs(self.steps.changes) / np.maximum(cases.sum(axis=0), 1)[:, None]
        return activity[:-1] > _CONTRAST * np.sort(activity, axis=0)[-2]

    def moving_alone(self, groups: np.ndarray) -> np.ndarray:
        """`[n, P]` flags."""
        return (self.moves @ groups.T) & ((~self.still @ groups.T).sum(axis=1, keepdims=True) == 1)

    def _are_left_alone(self, groups: np.ndarray) -> bool:
        """Whether each lies untouched through the opening of some episodes in which another moves."""
        opening = self.steps.ages < _OPENING
        firsts = _firsts(self.steps.episodes[opening])
        is_long = np.diff(firsts, append=opening.sum()) > WINDOW
        moved, stirred = (
            np.logical_or.reduceat(flags[opening] @ groups.T, firsts)[is_long] for flags in (self.moves, ~self.still)
        )
        another_moved = moved.sum(axis=1, keepdims=True) > moved
        return bool(((another_moved & ~stirred).sum(axis=0) >= np.maximum(2, 0.1 * another_moved.sum(axis=0))).all())


def joined(linked: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`[P, G]` flags: the sets of `chosen` numbers `[G]` that chains of links `[G, G]` hold together."""
    linked = linked & chosen & chosen[:, None]
    for _ in range(len(linked).bit_length()):
        linked = linked @ linked
    return np.unique(linked[chosen], axis=0)[::-1]


def _noise(changes: np.ndarray, ages: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """A quiet window's largest change, where that is a sensor's: small, and mostly undone by the next step."""
    peaks = by_window(np.maximum, np.abs(changes), ages)
    quiet = np.quantile(peaks, 0.3, axis=0)
    is_quiet = (peaks <= quiet)[(ages % WINDOW == 0).cumsum() - 1][1:]
    undone = (is_quiet & (changes[1:] * changes[:-1] < 0)).sum(axis=0)
    return quiet * ((undone > 0.58 * is_quiet.sum(axis=0)) & (quiet < 0.15 * scale))


def _mostly(flags: np.ndarray) -> bool:
    """Whether some column is true in nearly all rows."""
    return bool((flags.sum(axis=0) > max(0.8 * len(flags), _LEAST_EPISODES)).any())


def by_window(combine: np.ufunc, values: np.ndarray, ages: np.ndarray) -> np.ndarray:
    return combine.reduceat(values, np.flatnonzero(ages % WINDOW == 0))


def _firsts(episodes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(episodes, prepend=-1))
