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
