"""Hindsight for a goal of several parts: each window asks for one of them, and does not care where the others are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from goalrl.goals.equality import Equality
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.parts import CARRIED, Parts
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
NEXT_MOVED = "next_moved"
_MOVES_AHEAD = np.array([0.1, 0.3, 0.6, 1, 1.5, 2.5])
"""In the lengths of a usual move."""


class GoalForms(NamedTuple):
    """What an agent has found out about the goals."""

    equality: Equality | None = None
    parts: Parts | None = None
    play: tuple[Parts, int] | None = None
    """The objects of recorded play, and the steps that a move takes. Samples then have the column `NEXT_MOVED`."""


class PartGoals:
    """Chooses a part for each window, before it is relabelled: mostly the one that moves next."""

    def __init__(self, parts: Parts, played: GoalEpisodes, windows: Windows, generator: np.random.Generator) -> None:
        count = len(windows.steps)
        urgency = (_moves_ahead(parts, played, windows, _LOOKS_AHEAD) > _MOVED).sum(axis=0) * ~parts.is_lively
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

        return batch | by_row(ask, batch | arrivals, [])

    def to_learn(self, batch: Batch) -> Batch:
        """The columns that change when each window is seen as `PartByPart` shows it."""
        return by_row(lambda rows: self._parts.view(self._part, self._is_placed, rows), batch, self._parts.columns)


def next_moved(parts: Parts, steps: int, played: GoalEpisodes, windows: Windows) -> np.ndarray:
    """`[B, T]`: the object that is carried first from each window's start on, or -1 if none is soon."""
    is_carried = _moves_ahead(parts, played, windows, np.ceil(steps * _MOVES_AHEAD).astype(int)) > CARRIED
    urgency = np.logical_or.accumulate(is_carried).sum(axis=0) * ~parts.is_lively
    return np.where(urgency.any(axis=1), urgency.argmax(axis=1), -1)[:, None].repeat(windows.slots.shape[1], axis=1)


def _moves_ahead(parts: Parts, played: GoalEpisodes, windows: Windows, looks: np.ndarray) -> np.ndarray:
    """`[looks, B, P]`: how far each part is from where it was at the window's start, after so many steps."""
    store, episodes = played.store, windows.episodes
    later = store.index.take(np.minimum(looks[:, None] + windows.steps, episodes["last"]) + episodes["base"])
    now = np.tile(flat_goal(windows.batch, ACHIEVED, np.s_[:, 0]), (len(looks), 1))
    return parts.distances(now, flat_goal(store.table, ACHIEVED, later.ravel())).reshape(*later.shape, -1)


def nearest_goals(equality: Equality, batch: Batch) -> Batch:
    """The columns that change when each window is seen as `EqualGoals` shows it."""

    def nearest(rows: Batch) -> Batch:
        return goal_columns(rows, DESIRED, equality.nearest(flat_goal(rows, ACHIEVED), flat_goal(rows, DESIRED)))

    return by_row(nearest, batch, [])


def by_row(change: Callable[[Batch], Batch], batch: Batch, others: list[str]) -> Batch:
    """Apply a function of rows `[n, ...]` to the goals and the `others` of windows `[B, T, ...]`."""
    return {name: column.reshape(batch[name].shape) for name, column in change(_as_rows(batch, others)).items()}


def _as_rows(batch: Batch, others: list[str]) -> Batch:
    names = [name for name in batch if name.partition("/")[0] in (ACHIEVED, DESIRED) or name in others]
    return {name: batch[name].reshape(-1, *batch[name].shape[2:]) for name in names}
