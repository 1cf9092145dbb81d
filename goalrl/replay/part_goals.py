"""Hindsight for a goal of several parts: each window asks for one of them, and does not care where the others are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from goalrl.goals.equality import Equality
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.parts import Parts
from goalrl.goals.vectors import flat_goal, goal_columns
from goalrl.replay.store.episodes import Windows
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.rows import Batch

_LOOKS_AHEAD = np.array([2, 8, 20, 45])
"""In steps, to see which part moves next."""
_MOVED = 0.2
"""In tolerances."""
_KNOCK = 5.0
"""What it costs to knock another part out of place, in steps away from the goal."""
_ANY_PART = 0.25
"""The share of windows that ask for any part, so that the policy also learns to leave one for another."""


class GoalForms(NamedTuple):
    """What an agent has found out about the goals."""

    equality: Equality | None = None
    parts: Parts | None = None


class PartGoals:
    """Chooses a part for each window, before it is relabelled: mostly the one that moves next."""

    def __init__(self, parts: Parts, played: GoalEpisodes, windows: Windows, generator: np.random.Generator) -> None:
        store, episodes, count = played.store, windows.episodes, len(windows.steps)
        later = store.index.take(np.minimum(_LOOKS_AHEAD[:, None] + windows.steps, episodes["last"]) + episodes["base"])
        now = np.tile(flat_goal(windows.batch, ACHIEVED, np.s_[:, 0]), (len(later), 1))
        has_moved = parts.distances(now, flat_goal(store.table, ACHIEVED, later.ravel())) > _MOVED
        urgency = has_moved.reshape(len(later), count, -1).sum(axis=0) * ~parts.is_lively
        is_any = generator.random((count, 1)) < _ANY_PART
        part = (urgency * ~is_any + generator.random(urgency.shape)).argmax(axis=1)
        self.is_served = (urgency[np.arange(count), part] >= urgency.max(axis=1).clip(1)) | parts.is_lively[part]
        """Whether it moves soon, and no other part first."""
        rows = _as_rows(windows.batch, [])
        self._is_placed = parts.distances(flat_goal(rows, ACHIEVED), flat_goal(rows, DESIRED)) < 1
        must_stay = (part[:, None] != np.arange(len(parts.members))) & ~parts.is_lively
        stays = self._is_placed.reshape(*windows.slots.shape, -1) & must_stay[:, None]
        self.costs = _KNOCK * played.relabeller.evidence.largest_shortfall * (stays[:, :-1] > stays[:, 1:]).any(axis=-1)
        """`[B, T - 1]`"""
        self._parts, self._part = parts, part.repeat(windows.slots.shape[1])

    def to_score(self, batch: Batch) -> Batch:
        """The batch with goals by which the reward function judges only the chosen part of each step."""
        arrivals = {name: np.roll(column, -1, axis=1) for name, column in batch.items() if name.startswith(ACHIEVED)}

        def ask(rows: Batch) -> Batch:
            asked = self._parts.asking(self._part, flat_goal(rows, ACHIEVED), flat_goal(rows, DESIRED))
            return goal_columns(rows, DESIRED, asked)

        return batch | _by_row(ask, batch | arrivals, [])

    def to_learn(self, batch: Batch) -> Batch:
        """The columns that change when each window is seen as `PartByPart` shows it."""
        return _by_row(lambda rows: self._parts.view(self._part, self._is_placed, rows), batch, self._parts.columns)


def nearest_goals(equality: Equality, batch: Batch) -> Batch:
    """The columns that change when each window is seen as `EqualGoals` shows it."""

    def nearest(rows: Batch) -> Batch:
        return goal_columns(rows, DESIRED, equality.nearest(flat_goal(rows, ACHIEVED), flat_goal(rows, DESIRED)))

    return _by_row(nearest, batch, [])


def _by_row(change: Callable[[Batch], Batch], batch: Batch, others: list[str]) -> Batch:
    """Apply a function of rows `[n, ...]` to the goals and the `others` of windows `[B, T, ...]`."""
    return {name: column.reshape(batch[name].shape) for name, column in change(_as_rows(batch, others)).items()}


def _as_rows(batch: Batch, others: list[str]) -> Batch:
    names = [name for name in batch if name.partition("/")[0] in (ACHIEVED, DESIRED) or name in others]
    return {name: batch[name].reshape(-1, *batch[name].shape[2:]) for name in names}
