"""The objects in a log of play, in which an agent moves things from place to place and its own state never rests."""

from typing import NamedTuple

import numpy as np

from goalrl.goals.grouping import WINDOW, Motion, Steps, by_window, joined
from goalrl.goals.parts import Parts
from goalrl.goals.slots import find_twins

_LEAST_REST, _LEAST_MOVES = 0.1, 10
"""An object lies still in this share of the windows, and is set moving this often."""
_MOST_STIRRED = 0.95
"""Of the windows. The joints of an idle arm each pause now and then, but hardly ever all at once."""
_ALWAYS = 0.8
_LEVELS, _AT_ONE_LEVEL, _AT_TWO_LEVELS = 10, 0.95, 0.7
"""A place rests anywhere in its range. A switch, a gripper or a height rests mostly in two of so many bins."""
_DRIVEN = 0.9
"""A number is a joint if this share of its changes can be foreseen."""
_LEFT_BEHIND = 0.15
"""The least mean square of the moves that an object at rest does not join, in that of those it does."""
_ALIKE = 0.15
"""The relative difference in spread between objects of one kind."""
_TOLERANCE = 0.1
"""In spreads."""
_OUTSIZED = 30.0
"""A number is in other units if it spreads so many times as widely as three quarters of them do."""


class Objects(NamedTuple):
    motion: Motion
    """That in which they were found."""
    groups: np.ndarray
    """`[P, G]` flags: the numbers of the goal that belong to each."""
    busy: float
    """The share of the time in which one is being moved."""
    steps: int
    """How long a move usually takes."""


def find_objects(steps: Steps) -> Objects | None:
    """None unless the goal holds several objects, or one beside the agent's own state."""
    motion = _evened(Motion(steps))
    moves, still = motion.moves_in_window, motion.still_in_window
    onsets = (~still[1:] & still[:-1]).sum(axis=0)
    rests = (still.sum(axis=0) > _LEAST_REST * len(still)) & (onsets >= _LEAST_MOVES) & moves.any(axis=0)
    if not rests.any():
        return None
    at_one, at_two = _rest_shares(motion)
    is_place = rests & (at_two < _AT_TWO_LEVELS)
    follows = _shares(moves, ~still) > _ALWAYS
    groups = joined(follows | follows.T, _are_handled(motion, is_place, ~rests))
    groups = groups[(~still @ groups.T).mean(axis=0) < _MOST_STIRRED]
    if not len(groups):
        return None

    # Any other number belongs to the object that it moves with. If it moves with them all, it is the agent's.
    stirs = ~still @ groups.T
    is_idle = ~stirs.any(axis=1, keepdims=True)
    others = rests & ~groups.any(axis=0) & (_shares(is_idle, still)[0] > _ALWAYS)
    joins = (_shares(moves, stirs) > _ALWAYS).T & others
    is_apart = others & ~is_place & (_shares(moves, ~is_idle)[:, 0] <= _ALWAYS)
    switches = joined(follows & follows.T, is_apart)
    switches = switches[switches @ (at_one < _AT_ONE_LEVEL)]  # No goal asks for a spring, which always comes back.
    groups = np.vstack([groups | (joins & (joins.sum(axis=0) == 1)), switches])
    if len(groups) == 1 and not moves[:, ~groups[0]].any():
        return None
    stirs = ~still @ groups.T
    turns = (stirs[1:] & ~stirs[:-1]).sum()
    return Objects(motion, groups, float(stirs.any(axis=1).mean()), round(WINDOW * stirs.sum() / max(turns, 1)))


def as_parts(objects: Objects, columns: list[str]) -> Parts:
    """The objects, and then all other numbers as one lively part. No reward gives tolerances, so spreads do."""
    motion, groups = objects.motion, objects.groups
    steps, size = motion.steps, groups.shape[1]
    twins, holders = find_twins(
        steps, groups, motion.owners(groups), motion.moving_alone(groups), _kinds(motion, groups)
    )
    members = np.vstack([groups, ~groups.any(axis=0)]) if not groups.any(axis=0).all() else groups
    tolerances = _TOLERANCE * np.maximum(motion.scale, np.median(motion.scale))
    at_rest = np.ma.masked_array(steps.numbers[:, :size], ~motion.still & motion.still.any(axis=0))
    middle = np.ma.median(at_rest, axis=0).data
    spread = np.maximum(1.5 * np.ma.median(np.abs(at_rest - middle), axis=0).data, tolerances / 5)
    is_lively = np.arange(len(members)) >= len(groups)
    return Parts(members, 1 / tolerances, 1.0, columns, twins, holders, np.stack([middle, spread]), is_lively, True)


def _evened(motion: Motion) -> Motion:
    """The same, but judged so that a number in far smaller units does not make all the others seem to lie still."""
    steps, size = motion.steps, len(motion.scale)
    if not len(steps.ages):
        return motion
    spread = steps.numbers[:, :size].std(axis=0)
    travels = spread > steps.changes[:, :size].std(axis=0)  # Constants and mere noise say nothing of units.
    usual = np.quantile(spread[travels], 0.75, method="lower") if travels.any() else np.inf
    if not (is_outsized := spread > _OUTSIZED * usual).any():
        return motion
    units = np.ones(steps.numbers.shape[1])
    units[:size][is_outsized] = spread[is_outsized] / usual
    evened = Motion(_scaled(steps, 1 / units))
    evened.steps, evened.scale = _scaled(evened.steps, units), evened.scale * units[:size]
    return evened


def _scaled(steps: Steps, factors: np.ndarray) -> Steps:
    desired = steps.desired * factors[: steps.desired.shape[1]]
    return steps._replace(numbers=steps.numbers * factors, changes=steps.changes * factors, desired=desired)


def _shares(given: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """`[a, b]`: among the rows in which each column of `given` `[n, a]` is true, how often each of `flags` is."""
    return given.T.astype(np.float64) @ flags / np.maximum(given.sum(axis=0), 1)[:, None]


def _kinds(motion: Motion, groups: np.ndarray) -> list[int]:
    """For each object, the first whose numbers are as many, and vary about as widely."""
    spreads = [np.sort(motion.scale[group]) for group in groups]
    return [
        next(kind for kind, other in enumerate(spreads) if len(other) == len(own) and _are_near(own, other))
        for own in spreads
    ]


def _are_near(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(one - other).sum() <= _ALIKE * (one + other).sum())


def _rest_shares(motion: Motion) -> np.ndarray:
    """`[2, G]`: of each number's rests, the share at its most usual level, and at its two most usual."""
    numbers = motion.steps.numbers[motion.steps.ages % WINDOW == 0, : len(motion.scale)]
    columns = zip(numbers.T, motion.still_in_window.T, np.quantile(numbers, [0.02, 0.98], axis=0).T, strict=True)
    counts = np.sort([np.histogram(each[still].clip(*span), _LEVELS, tuple(span))[0] for each, still, span in columns])
    return np.stack([counts[:, -1], counts[:, -2:].sum(axis=1)]) / counts.sum(axis=1).clip(min=1)


def _are_handled(motion: Motion, chosen: np.ndarray, lively: np.ndarray) -> np.ndarray:
    """Which of the `chosen` numbers `[G]` move as the actions and the `lively` ones do, but only some of the time.

    That tells an object from a joint which often pauses.
    """
    steps, is_handled = motion.steps, np.zeros_like(chosen)
    changes = by_window(np.add, steps.changes[:, : len(chosen)], steps.ages)
    turns = np.diff(steps.actions, axis=0, prepend=steps.actions[:1]) * (steps.ages > 0)[:, None]
    causes = np.hstack([by_window(np.add, np.hstack([steps.actions, turns]), steps.ages), changes[:, lively]])

    def squares(change: np.ndarray, fitted_on: np.ndarray | slice) -> np.ndarray:
        """Of the foreseen change in every window."""
        return (causes @ np.linalg.lstsq(causes[fitted_on], change[fitted_on])[0]) ** 2

    for number in np.flatnonzero(chosen).tolist():
        change, stirs = changes[:, number], ~motion.still_in_window[:, number]
        if stirs.sum() > 2 * causes.shape[1] and squares(change, slice(None)).sum() < _DRIVEN * change @ change:
            foreseen = squares(change, stirs)
            in_hand, at_rest = foreseen[stirs].mean(), foreseen[~stirs].mean()
            is_handled[number] = in_hand > (change[stirs] ** 2).mean() / 2 and at_rest > _LEFT_BEHIND * in_hand
    return is_handled
