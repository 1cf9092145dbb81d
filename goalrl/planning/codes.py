"""A distance learned from episodes, for goals with too many numbers to cover with landmarks.

The goals are projected on their slow features (Wiskott and Sejnowski, 2002): the directions that range furthest, when
measured in how far they move in a few steps. A robot's place is one, and the swing of its legs is not. The distance
only has to tell what is near, since the graph's edges are still steps that really happened.
"""

import math

import numpy as np

from goalrl.errors import UsageError
from goalrl.stateful import Stateful
from goalrl.traceable import is_traced

MOST_NUMBERS = 1024
"""Longer goals, such as images, are first averaged in stretches of neighbouring numbers."""
_LAG, _MOST_PAIRS, _CHUNK = 4, 50_000, 4096
_LEAST_RANGE = 0.25
"""A direction that ranges less than this share of the furthest one is left out."""


class Codes(Stateful):
    """Gives the points `[n, d]` of goals `[n, ...]`, once it has been fitted."""

    saved = ("directions",)

    def __init__(self) -> None:
        self.directions = np.zeros((0, 0))

    def __bool__(self) -> bool:
        return bool(self.directions.size)

    def __call__(self, goals: np.ndarray) -> np.ndarray:
        if is_traced(goals):
            size = math.prod(goals.shape[1:])
            return goals.reshape(-1, size) @ self.directions.repeat(-(-size // MOST_NUMBERS), axis=0)[:size]
        parts = (_numbers(goals[start : start + _CHUNK]) for start in range(0, len(goals), _CHUNK))
        return np.concatenate([part @ self.directions for part in parts])

    def fit(self, goals: np.ndarray, follows: np.ndarray, dimensions: int) -> None:
        """From rows of episodes, and whether each `follows` by a step from the one before."""
        episodes = np.cumsum(~follows)
        (rows,) = follows.nonzero()
        rows = rows[:: -(-len(rows) // _MOST_PAIRS)]
        earlier = np.maximum(rows - _LAG, episodes.searchsorted(episodes[rows]))
        now = _numbers(goals[rows])
        moves = now - _numbers(goals[earlier])
        units = np.where(moves.any(axis=0), 1 / np.maximum(np.sqrt((moves**2).mean(axis=0)), 1e-30), 0)
        now, moves = (now - now.mean(axis=0)) * units, moves * units
        speeds, axes = np.linalg.eigh(moves.T @ moves / len(rows))
        if not (moving := speeds > 1e-6 * speeds[-1]).any():
            raise UsageError("Planning needs episodes in which the achieved goal changes. Leave planning out.")
        whitened = axes[:, moving] / np.sqrt(speeds[moving])
        spread = now @ whitened
        ranges, slow = np.linalg.eigh(spread.T @ spread / len(rows))
        kept = min(int((ranges >= _LEAST_RANGE**2 * ranges[-1]).sum()), dimensions)
        self.directions = units[:, None] * (whitened @ slow[:, ::-1][:, :kept])


def _numbers(goals: np.ndarray) -> np.ndarray:
    flat = goals.reshape(len(goals), -1)
    stretch = -(-flat.shape[1] // MOST_NUMBERS)
    return np.add.reduceat(flat, np.arange(0, flat.shape[1], stretch), axis=1, dtype=np.float64)
