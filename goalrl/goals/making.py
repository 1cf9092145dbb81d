"""Calling a user's `relabel_fn`, which makes a goal that an achieved one meets."""

from collections.abc import Callable

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import Goal, count_rows, take_rows
from goalrl.trees import leaves, map_leaves

_ROWS_TRIED = 8


class GoalMaker:
    """A function of `(achieved_goal, desired_goal, generator)`, written for one goal or for a batch.

    It gets batches if it fails on single goals, or treats each row of a batch as it would that goal alone.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise UsageError(f"relabel_fn must be a function of (achieved, desired, generator), not {function!r:.80}.")
        self.function = function
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Goal, desired: Goal, generator: np.random.Generator | None = None) -> Goal:
        """Goals `[n, ...]` in the form of `desired`. Without a generator, the same question gets the same answer."""
        count, generator = count_rows(achieved), generator or np.random.default_rng(0)
        if (takes_batches := self._takes_batches) is None:
            takes_batches = self._serves_batches(*take_rows((achieved, desired), np.arange(_ROWS_TRIED) % count))
            self._takes_batches = takes_batches if count >= _ROWS_TRIED else None
        if takes_batches:
            return self._call(achieved, desired, generator)
        goals = [self._call(*take_rows((achieved, desired), row), generator) for row in range(count)]
        return map_leaves(lambda *parts: np.stack(parts), *goals)

    def one(self, achieved: Goal, desired: Goal) -> Goal:
        return take_rows(self(*map_leaves(lambda leaf: np.asarray(leaf)[None], (achieved, desired))), 0)

    def _serves_batches(self, achieved: Goal, desired: Goal) -> bool:
        def answer(rows: object) -> Goal | None:
            try:
                return self._call(*take_rows((achieved, desired), rows), np.random.default_rng(0))
            except UsageError:
                return None

        def agrees(first: object, batch: Goal | None) -> bool:
            return batch is not None and all(leaves(map_leaves(np.array_equal, first, take_rows(batch, 0))))

        if (whole := answer(slice(None))) is None:
            return False
        if any(answer(row) is None for row in range(_ROWS_TRIED)):
            return True
        is_alike = all(agrees(answer(row), answer([row])) for row in range(_ROWS_TRIED))
        return is_alike and agrees(answer(0), whole) and agrees(answer(0), answer([0] * _ROWS_TRIED))

    def _call(self, achieved: Goal, desired: Goal, generator: np.random.Generator) -> Goal:
        copies = map_leaves(lambda leaf: leaf.copy(), (achieved, desired))
        try:
            return map_leaves(_like, desired, self.function(*copies, generator))
        except Exception as error:
            raise UsageError(
                "relabel_fn(achieved, desired, generator) must give a goal in the form of desired, "
                f"{desired!r:.200}, but that failed with {type(error).__name__}: {error}"
            ) from error


def _like(desired: np.ndarray, made: object) -> np.ndarray:
    goal = np.asarray(made)
    if goal.shape != desired.shape or goal.dtype.kind not in "biuf" or not np.isfinite(goal).all():
        raise ValueError(f"it gave {made!r:.200}")
    if desired.dtype.kind != "f" and (goal != goal.astype(desired.dtype)).any():
        raise ValueError(f"it gave {made!r:.200}, which {desired.dtype} cannot hold")
    return goal.astype(desired.dtype)
