"""Keeping a body on its feet: the range of its actions is halved for as long as it often falls over."""

from collections.abc import Iterable, Sequence

import numpy as np

from goalrl.goals.distances import goal_distance
from goalrl.goals.vectors import side_by_side
from goalrl.networks.coding.actions import Actions, ContinuousActions
from goalrl.networks.network import Network
from goalrl.replay.trail import Trail
from goalrl.rows import State
from goalrl.stateful import Stateful

_WINDOW, _STRIDE, _LEAST_WINDOWS = 20, 5, 4
"""Steps that are averaged, steps over which speed is measured, and the windows for which a fall must last."""
_EPISODES, _FALLS = 12, 4
"""So many falls in so many of the latest episodes are too many."""
_STAYS, _SLOWING, _USUALLY = 0.9, 0.6, 0.7
"""After a fall: the share of the time beyond the level, and of the speed that is left. And of the episodes that pass
the level, the share that fall."""
_LEVELS = 12
"""Tried for each number, across its range."""
_LEAST_STRENGTH = 1 / 8
_EVERY = 500
"""Steps between looks."""


def often_falls(episodes: Sequence[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Of episodes' achieved goals `[T, ...]` and other numbers `[T, C]`.

    In a fall some number, such as a height, passes a level and stays beyond it, and the goal loses much of its speed.
    A number that follows the goal is passed over: a place that traps is for the planner to avoid.
    """
    windows = [_in_windows(*episode) for episode in episodes if len(episode[0]) > _WINDOW * (_LEAST_WINDOWS + 1)]
    if len(windows) < _FALLS:
        return False
    places, numbers, _ = (np.concatenate(each) for each in zip(*windows, strict=True))
    is_own = np.abs(_standard(places).T @ _standard(numbers)).max(axis=0) < 0.95 * len(numbers)
    if not is_own.any():
        return False
    low, high = np.quantile(numbers[:, is_own], [0.02, 0.98], axis=0)
    levels = np.linspace(low, high, _LEVELS + 2)[1:-1]
    passes, falls, steps, ways = [], [], [], []
    for _, own, speeds in windows:
        is_beyond = np.hstack([own[:, None, is_own] < levels, own[:, None, is_own] > levels]).reshape(len(own), -1)
        is_after = np.logical_or.accumulate(is_beyond)
        passes.append(is_after[-_LEAST_WINDOWS])
        falls.append(passes[-1] & ~is_beyond[0] & (is_beyond.sum(axis=0) >= _STAYS * is_after.sum(axis=0)))
        sides = np.stack([~is_after, is_after]) & falls[-1]
        steps.append(sides.sum(axis=1))
        ways.append(speeds @ sides)
    count, (before, after) = np.sum(falls, axis=0), np.sum(ways, axis=0) / np.maximum(np.sum(steps, axis=0), 1)
    return bool(((count >= _FALLS) & (count >= _USUALLY * np.sum(passes, axis=0)) & (after < _SLOWING * before)).any())


def _in_windows(goals: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means of the goal, of the numbers and of the goal's speed."""
    count = (len(goals) - 1) // _WINDOW
    marks = goals[: count * _WINDOW + 1 : _STRIDE]
    places, means = (side_by_side([np.mean(np.split(each[: count * _WINDOW], count), 1)]) for each in (goals, numbers))
    return places, means, goal_distance(marks[1:], marks[:-1]).reshape(count, -1).mean(axis=1)


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12)


class Footing(Stateful):
    """Finds the `strength`, which is the share of the actions' range to use, and has an agent's parts use it."""

    saved = ("strength", "since", "next_look")

    def __init__(self, actions: Actions, networks: Iterable[Network]) -> None:
        self._actions, self._networks = actions, list(networks)
        self._applies = isinstance(actions, ContinuousActions) and bool(actions.is_graded.any())
        self.strength, self.next_look = 1.0, 0
        self.since = 0
        """The serial number of the first episode that counts."""

    def look(self, trail: Trail, *, is_led: bool) -> None:
        """Call it at each update. Episodes count only while the agent `is_led` on by a planner, and so never rests."""
        if trail.steps < self.next_look or self.strength <= _LEAST_STRENGTH or not self._applies:
            return
        self.next_look = trail.steps + _EVERY
        episodes, following = trail.finished(self.since)
        if not is_led or trail.has_recorded:  # Recorded actions may need the whole range.
            self.since = following
        elif often_falls([trail.readings(episode) for episode in episodes[-_EPISODES:]]):
            self.strength, self.since = self.strength / 2, following + trail.unfinished
            self._restrain()

    def load(self, state: State) -> None:
        super().load(state)
        self._restrain()

    def _restrain(self) -> None:
        if isinstance(self._actions, ContinuousActions):
            self._actions.restrain(self.strength)
        for network in self._networks:
            network.restrain(self.strength)
