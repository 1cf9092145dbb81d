"""Finds the numbers of an observation that depend on the goal, where hindsight would leave them stale."""

import itertools

import numpy as np

from goalrl.envs.checker.other_goals import Pair, Trials
from goalrl.envs.checker.playing import Played, Player
from goalrl.envs.checker.report import Report
from goalrl.goals.fields import ACHIEVED, DESIRED, linked_keys, read_success
from goalrl.rows import Batch, leaf_routes
from goalrl.spaces import Discrete, MultiDiscrete, from_gym
from goalrl.spaces.frames import frame_layout

STEPS_COMPARED, FIRST_RESETS, ALL_RESETS, LEAST_VALUES, MOST_GOAL_NUMBERS = 12, 3, 10, 4, 256


def check_goal_is_shown_once(player: Player, steps: list[Played], trials: Trials, report: Report) -> None:
    """Name those numbers in `report.goal_numbers`, to be left out, unless they show something else too."""
    columns = _Columns(player)
    if not columns.others:
        return
    found = _by_order(player, steps, columns)
    if trials.elsewhere:  # What shows a goal that never changes is no more than a part of the state.
        changed = _by_trial([*trials.reached, *trials.elsewhere], columns)
        found = {name: found[name] | changed[name] for name in found}
    for name, mask in found.items():
        if not mask.any():
            continue
        numbers = np.flatnonzero(mask).tolist()
        finding = f"{name!r} depends on the goal, at the positions {numbers}"
        if isinstance(columns.spaces[name], Discrete | MultiDiscrete):
            report.problems.append(f"{finding}, which hindsight cannot replace. Take that out: {DESIRED} shows it.")
        elif _hides_state(trials.elsewhere, columns, found, name):
            report.problems.append(
                f"{finding}. It shows the way to the goal from a place or a heading that is shown nowhere else, so it "
                f"can be neither relabelled nor left out. Show that itself: the policy sees {DESIRED}."
            )
        else:
            report.goal_numbers[name] = numbers
            report.notes.append(f"{finding}. The networks leave those out, and read {DESIRED}.")


class _Columns:
    """Observations as columns of flat numbers `[n, size]`. Frames are passed over."""

    def __init__(self, player: Player) -> None:
        routes = list(leaf_routes(from_gym(player.env.observation_space), ""))
        self._routes = {name: route for name, route, leaf in routes if not frame_layout(leaf)}
        self.spaces = {name: leaf for name, _, leaf in routes}
        self.achieved, self.desired = (
            [name for name, route in self._routes.items() if route[0] == key] for key in (ACHIEVED, DESIRED)
        )
        relabelled = {*self.achieved, *self.desired, *linked_keys(self._routes).values()}
        self.others = [name for name in self._routes if name not in relabelled]

    def __call__(self, observations: list) -> Batch:
        columns = {}
        for name, route in self._routes.items():
            values = observations
            for key in route:
                values = [value[key] for value in values]
            columns[name] = np.array(values, float).reshape(len(values), -1)
        return columns


def _by_trial(pairs: list[Pair], columns: _Columns) -> Batch:
    """Those that change with the goal alone. At a success, as an env may stop, only numbers that were still count."""
    played, other = (columns([step.after for step in side]) for side in zip(*pairs, strict=True))
    is_special = [any(step.terminated or read_success(step.info) for step in pair) for pair in pairs]
    is_ordinary = ~np.array(is_special)[:, None]
    return {
        name: ((played[name] != other[name]) & (is_ordinary | (np.ptp(played[name], axis=0) == 0))).any(axis=0)
        for name in columns.others
    }


def _by_order(player: Player, steps: list[Played], columns: _Columns) -> Batch:
    """Those that rise or fall with a number of the goal, with the way to it, or with its distance."""
    seen = [step.after for step in steps[:STEPS_COMPARED]]
    found = {name: np.zeros(column.shape[1], bool) for name, column in columns(seen).items() if name in columns.others}
    for resets in (range(FIRST_RESETS), range(FIRST_RESETS, ALL_RESETS)) if columns.desired else ():
        seen += [player.reset(2**20 + number) for number in resets]
        numbers = columns(seen)
        achieved, desired = (np.hstack([numbers[n] for n in names]) for names in (columns.achieved, columns.desired))
        if desired.shape[1] > MOST_GOAL_NUMBERS or len(np.unique(desired, axis=0)) < 2:
            break
        gaps = desired - achieved if desired.shape == achieved.shape else desired
        way = gaps[:, varies := np.ptp(desired, axis=0) > 0]
        distances = [np.linalg.norm(gaps, order, axis=1) for order in (1, 2, np.inf)]
        forms = np.column_stack([desired[:, varies], way, *distances])
        least = LEAST_VALUES if resets.stop == ALL_RESETS else 2
        found = {
            name: _in_order(numbers[name], forms, least) & ~_in_order(numbers[name], achieved, 2)
            for name in columns.others
        }
        if not any(mask.any() for mask in found.values()):
            break
    return found


def _in_order(numbers: np.ndarray, forms: np.ndarray, least_values: int) -> np.ndarray:
    """Which columns of `numbers` take that many values, in the order of some column of `forms` or in its reverse."""
    first, second = np.triu_indices(len(numbers), 1)
    ours, theirs = (np.sign(each[first] - each[second]) for each in (numbers, forms))
    norms = np.sqrt(np.outer(np.abs(ours).sum(axis=0), np.abs(theirs).sum(axis=0)))
    values = 1 + np.count_nonzero(np.diff(np.sort(numbers, axis=0), axis=0), axis=0)
    return (np.abs(ours.T @ theirs) > 0.99 * norms).any(axis=1) & (values >= least_values)


def _hides_state(pairs: list[Pair], columns: _Columns, found: Batch, name: str) -> bool:
    """Whether the way to the goal is shown from a place, or in a frame, that the rest of the observation lacks."""
    if len(pairs) < STEPS_COMPARED / 2:
        return False
    played, other = (columns([step.after for step in side]) for side in zip(*pairs, strict=True))
    shown, shift = played[name][:, found[name]], (other[name] - played[name])[:, found[name]]
    offsets = shown[:, np.ptp(shift, axis=0) < 1e-3 * np.ptp(shown, axis=0)]
    kept = np.hstack([played[key][:, ~found[key]] for key in found] + [played[key] for key in columns.achieved])
    achieved = np.hstack([np.zeros((len(pairs), 0)), *(played[key] for key in columns.achieved)])
    is_place = _in_order(kept, achieved, 2) & (achieved.shape[1] == 2)  # A goal on a plane holds no heading.
    if _turns_unseen(shift, kept[:, ~is_place]):
        return True
    offsets = offsets[:, ~_in_order(offsets, kept, 2)]
    return bool((np.ptp(_residuals(achieved, offsets), axis=0) > 0.05 * np.ptp(offsets, axis=0)).any())


def _turns_unseen(shift: np.ndarray, kept: np.ndarray) -> bool:
    """Whether the other goal shifts two numbers by a vector that turns, and no kept number turns with it."""
    for x, y in itertools.pairwise(shift.T):
        lengths, turns = np.hypot(x, y), np.diff(np.unwrap(np.arctan2(y, x)))
        if np.ptp(lengths) < 1e-3 * lengths.min() and np.abs(turns).max() > 1e-2:
            changes = np.diff(kept, axis=0)
            agreement = np.abs(np.sign(turns) @ np.sign(changes)) / np.count_nonzero(turns)
            # An angle may wrap at a step. Its sine or cosine, as in a rotation matrix, follows from the vector.
            unexplained = _residuals(np.column_stack([x, y]), kept)
            return not ((agreement > 0.5) | (np.ptp(unexplained, axis=0) < 0.05 * np.ptp(kept, axis=0))).any()
    return False


def _residuals(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """What a linear fit leaves."""
    inputs, outputs = inputs - inputs.mean(axis=0), outputs - outputs.mean(axis=0)
    return outputs - inputs @ np.linalg.lstsq(inputs, outputs, rcond=None)[0]
