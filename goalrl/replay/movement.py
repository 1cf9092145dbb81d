"""Which steps moved the achieved goal, and how unusual the movement was. Nothing here knows the task."""

import math
from collections.abc import Mapping

import numpy as np

from goalrl.goals.fields import MOVEMENT
from goalrl.rows import State


class Movement:
    """Keeps running means for each column of the achieved goal. `links` names each one's desired twin."""

    def __init__(self, links: Mapping[str, str]) -> None:
        self._links = links
        self._steps = self._moves = 0
        self._distances = dict.fromkeys(links, 0.0)
        self._displacements: dict[str, np.ndarray] = {}

    def moved(self, before: np.void, after: np.void) -> bool:
        """A float goal must shift by a share of its usual distance to the desired one; any other must change."""
        self._steps += 1
        moved = False
        for name, desired in self._links.items():
            achieved = after[name]
            if achieved.dtype.kind == "f":
                self._distances[name] += (_distance(achieved, before[desired]) - self._distances[name]) / self._steps
                moved |= _distance(achieved, before[name]) > MOVEMENT * self._distances[name]
            else:
                moved |= achieved.tobytes() != before[name].tobytes()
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

    def save(self) -> State:
        return {
            "steps": self._steps,
            "moves": self._moves,
            "distances": dict(self._distances),
            "displacements": dict(self._displacements),
        }

    def load(self, state: State) -> None:
        self._steps, self._moves, self._distances = state["steps"], state["moves"], dict(state["distances"])
        self._displacements = {name: np.array(usual) for name, usual in state["displacements"].items()}


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    difference = one - other
    return math.sqrt(np.vdot(difference, difference))
