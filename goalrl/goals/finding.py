"""The parts of a goal: from how its numbers moved, and from what the reward function says of near misses."""

import dataclasses
from collections.abc import Callable

import numpy as np

from goalrl.goals.grouping import Motion, Steps
from goalrl.goals.parts import Parts
from goalrl.goals.slots import find_twins

IsMet = Callable[[np.ndarray, np.ndarray], bool]
"""Of one flat achieved goal and one desired."""

_OFFSETS = np.geomspace(1e-3, 1e3, 35)
"""Tried along each number, in its spreads."""
_ENOUGH_STEPS = 8000
_GUESS = 0.25
"""The tolerance, in spreads, while a dense reward has shown none."""


def find_parts(steps: Steps, columns: list[str], is_met: IsMet, *, are_expected: bool) -> Parts | None:
    """None unless at least two objects have been seen to move apart."""
    motion = Motion(steps)
    groups = motion.groups(are_expected=are_expected)
    if not len(groups):
        return None
    steps, size = motion.steps, groups.shape[1]
    achieved, owners = steps.numbers[:, :size], motion.owners(groups)
    members = groups | (owners[:, :size] & ~groups.any(axis=0))
    tolerances, is_guessed = _tolerances(achieved[0], motion.scale, is_met)
    if not (members @ np.isfinite(tolerances)).all():  # Only the objects that count are parts of the goal.
        counts = members @ np.isfinite(tolerances)
        groups, members, owners = groups[counts], members[counts], owners[counts]
    if len(groups) < 2:
        return None
    twins, holders = find_twins(steps, members, owners, motion.moving_alone(groups), members.sum(axis=1).tolist())

    # What is left and is asked to change: objects that nothing has touched yet, and the agent's own place.
    left = ~members.any(axis=0) & (np.abs(steps.desired - achieved).mean(axis=0) > tolerances / 4)
    extras = [
        (each, is_lively) for is_lively in (False, True) if (each := left & (motion.is_lively == is_lively)).any()
    ]
    members = np.vstack([members, *(each for each, _ in extras)])
    is_lively = np.array([False] * len(groups) + [flag for _, flag in extras])

    stretch = 1.0 if is_guessed else _stretch(achieved[0], members, tolerances, is_met)
    at_rest = achieved[steps.ages == 0]
    middle = np.median(at_rest, axis=0)
    spread = np.maximum(1.5 * np.median(np.abs(at_rest - middle), axis=0), np.minimum(tolerances, motion.scale) / 20)
    is_settled = len(achieved) >= _ENOUGH_STEPS and not is_guessed and not (left & ~motion.is_lively).any()
    resting = np.stack([middle, spread])
    return Parts(members, stretch / tolerances, stretch, columns, twins, holders, resting, is_lively, is_settled)


def remeasured(parts: Parts, goal: np.ndarray, is_met: IsMet) -> Parts | None:
    """The same parts with the tolerances of another reward, which is asked near `goal`. None if it shows no others."""
    known = parts.stretch / np.where(parts.precision > 0, parts.precision, parts.precision.max())
    tolerances, is_guessed = _tolerances(goal, known, is_met)
    if is_guessed or not (parts.members @ np.isfinite(tolerances)).all():
        return None
    stretch = _stretch(goal, parts.members, tolerances, is_met)
    if np.allclose(precision := stretch / tolerances, parts.precision, rtol=0.05, atol=0):
        return None
    return dataclasses.replace(parts, precision=precision, stretch=stretch)


def _tolerances(goal: np.ndarray, scale: np.ndarray, is_met: IsMet) -> tuple[np.ndarray, bool]:
    """How far each number alone may be off, and whether that had to be guessed."""
    reaches = np.array([min(_reach(goal, sign * axis, is_met) for sign in (1, -1)) for axis in np.diag(scale)])
    if is_guessed := bool((reaches == 0).any()):
        return np.where(np.isinf(reaches), np.inf, _GUESS * np.maximum(scale, np.median(scale))), is_guessed
    return reaches * scale, is_guessed


def _stretch(goal: np.ndarray, members: np.ndarray, tolerances: np.ndarray, is_met: IsMet) -> float:
    """1 where each part has a test of its own, and the root of their number under one Euclidean distance."""
    counted = members & np.isfinite(tolerances)
    offset = np.where(counted, tolerances, 0) / np.sqrt(counted.sum(axis=1, keepdims=True))
    reach = _reach(goal, offset.sum(axis=0), is_met)
    return 1 / reach if 0 < reach < 0.95 else 1.0


def _reach(goal: np.ndarray, direction: np.ndarray, is_met: IsMet) -> float:
    """The multiple of `direction` by which a goal may first be off and missed: 0 if by any, and inf if by none."""
    near = 0.0
    for far in _OFFSETS.tolist():
        if not is_met(goal, goal + far * direction):
            for _ in range(7 if near else 0):
                middle = (near + far) / 2
                near, far = (middle, far) if is_met(goal, goal + middle * direction) else (near, middle)
            return near
        near = far
    return np.inf
