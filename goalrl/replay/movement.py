"""Which steps moved the achieved goal, and how unusual the movement was. Nothing here knows the task."""

from collections.abc import Mapping

import numpy as np

from goalrl.goals.distances import goal_distance, goal_moved
from goalrl.goals.fields import MOVEMENT
from goalrl.stateful import Stateful


class Movement(Stateful):
    """Keeps running means for each column of the achieved goal. `links` names each one's desired twin."""

    saved = ("_steps", "_moves", "_distances", "_displacements")

    def __init__(self, links: Mapping[str, str]) -> None:
        self._links = links
        self._steps = self._moves = 0
        self._distances = dict.fromkeys(links, 0.0)
        self._displacements: dict[str, np.ndarray] = {}

    def moved(self, before: np.void, after: np.void) -> bool:
        self._steps += 1
        moved = False
        for name, desired in self._links.items():
            achieved, usual = after[name], self._distances[name]
            if achieved.dtype.kind == "f":
                usual += (float(goal_distance(achieved, before[desired], batched=False)) - usual) / self._steps
                self._distances[name] = usual
            moved |= bool(goal_moved(before[name], achieved, usual, batched=False))
        return moved

    def rarity(self, first: np.void, after: np.void) -> float:
        """How many times further than usual the goal has come since its episode began, on its most unusual axis."""
        self._moves += 1
        ratios = [1.0]
        for name, distance in self._distances.items():
            if distance:
                displacement, usual = np.abs(after[name] - first[name]), self._displacements.get(name, 0.0)
                usual = self._displacements[name] = np.asarray(usual + (displacement - usual) / self._moves)
                ratios.append(float((displacement / (usual + MOVEMENT * distance)).max()))
        return max(ratios)

    def follow(self, records: np.ndarray, lengths: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """`moved` and `rarity` for the rows of whole episodes: each one's last step that moved, and its rarity."""
        firsts = lengths.cumsum() - lengths
        arrivals = np.delete(np.arange(len(records)), firsts)
        moved, usual = np.zeros(len(arrivals), bool), {}
        for name, desired in self._links.items():
            achieved = records[name][arrivals]
            if achieved.dtype.kind == "f":
                distances = goal_distance(achieved, records[desired][arrivals - 1])
                usual[name] = _running_means(self._distances[name], self._steps, distances)
                self._distances[name] = float(usual[name][-1])
            moved |= goal_moved(records[name][arrivals - 1], achieved, usual.get(name, 0.0))
        self._steps += len(arrivals)
        rows, episodes = arrivals[moved], np.arange(len(lengths)).repeat(lengths - 1)[moved]
        ends, rarities = np.zeros(len(lengths), np.int64), np.ones(len(lengths))
        np.maximum.at(ends, episodes, rows - firsts[episodes])
        if limit > 1 and len(rows):
            for name, distances in usual.items():
                displacements = np.abs(records[name][rows] - records[name][firsts[episodes]])
                means = _running_means(self._displacements.get(name, 0.0), self._moves, displacements)
                self._displacements[name] = np.asarray(means[-1]).astype(displacements.dtype)
                scales = means.reshape(len(rows), -1) + MOVEMENT * distances[moved, None]
                ratios = displacements.reshape(len(rows), -1) / np.where(distances[moved, None] > 0, scales, np.inf)
                np.maximum.at(rarities, episodes, ratios.max(axis=1))
            self._moves += len(rows)
        return ends, np.minimum(rarities, limit)


def _running_means(mean: float | np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """The mean after each of these values, which follow `count` others."""
    counts = (count + 1 + np.arange(len(values))).reshape(-1, *[1] * (values.ndim - 1))
    return (mean * count + values.cumsum(axis=0, dtype=np.float64)) / counts
