"""Which steps moved the achieved goal. Nothing here knows the task."""

from collections.abc import Mapping

import numpy as np

from goalrl.goals.distances import goal_distance, goal_moved
from goalrl.stateful import Stateful
from goalrl.stepwise import Flags, total


class Movement(Stateful):
    """Keeps running means for each column of the achieved goal. `links` names each one's desired twin."""

    saved = ("_steps", "_distances")

    def __init__(self, links: Mapping[str, str]) -> None:
        self._links = links
        self._steps = 0
        self._distances = dict.fromkeys(links, 0.0)

    def moved(self, before: np.void | np.ndarray, after: np.void | np.ndarray) -> Flags:
        """For the records on each side of one step, or of a round of steps."""
        batched, steps = after.ndim > 0, after.size
        self._steps += steps
        moved: Flags = False
        for name, desired in self._links.items():
            achieved, usual = after[name], self._distances[name]
            if achieved.dtype.kind == "f":
                distances = goal_distance(achieved, before[desired], batched=batched)
                usual = self._distances[name] = usual + (total(distances) - steps * usual) / self._steps
            moved = moved | goal_moved(before[name], achieved, usual, batched=batched)
        return moved

    def follow(self, records: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """`moved` for the rows of whole episodes: each one's last step that moved."""
        firsts = lengths.cumsum() - lengths
        arrivals = np.delete(np.arange(len(records)), firsts)
        moved, usual = np.zeros(len(arrivals), bool), {}
        for name, desired in self._links.items():
            achieved = records[name][arrivals]
            if achieved.dtype.kind == "f":
                distances = goal_distance(achieved, records[desired][arrivals - 1])
                sums = self._distances[name] * self._steps + distances.cumsum(dtype=np.float64)
                usual[name] = sums / (self._steps + 1 + np.arange(len(sums)))
                self._distances[name] = float(usual[name][-1])
            moved |= goal_moved(records[name][arrivals - 1], achieved, usual.get(name, 0.0))
        self._steps += len(arrivals)
        rows, episodes = arrivals[moved], np.arange(len(lengths)).repeat(lengths - 1)[moved]
        ends = np.zeros(len(lengths), np.int64)
        np.maximum.at(ends, episodes, rows - firsts[episodes])
        return ends
