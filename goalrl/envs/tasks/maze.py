"""A maze of cells with goals that are too far for hindsight alone."""

import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.tasks.task import AGENT, GOAL, INK, PAPER, Info, Task, checked_choice, draw_cells
from goalrl.settings import checked
from goalrl.spaces import Box, Dict, Discrete

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
"""Up, right, down, left."""


class Maze(Task):
    """Walk from one random cell to another, in a maze of `rooms` by `rooms` with one way between any two.

    `layout` seeds the walls, which are cells too and are not observed. Each step pays -1 until the goal ends the
    episode. The time limit is the number of open cells, with half as much again.
    """

    def __init__(self, rooms: int = 10, *, layout: int = 0, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.is_open = _dig(checked("rooms", rooms, int, low=2, high=40), checked("layout", layout, int))
        """By x and y."""
        self._cells = np.argwhere(self.is_open)
        self.max_episode_length = 3 * len(self._cells) // 2
        place = Box(0, len(self.is_open) - 1, (2,), np.float32)
        self.observation_space = Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), place))
        self.action_space = Discrete(len(MOVES))
        self._place, self._goal = self._cells[:2]

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        """0 where the goals `[..., 2]` are one cell, else -1."""
        return self.compute_terminated(achieved_goal, desired_goal).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        return np.all(np.equal(achieved_goal, desired_goal), axis=-1)

    def _begin(self) -> dict[str, np.ndarray]:
        self._place, self._goal = self.np_random.choice(self._cells, 2, replace=False)
        return self._observe()

    def _advance(self, action: ArrayLike) -> tuple[object, float, bool, Info]:
        if self.is_open[tuple(place := self._place + MOVES[checked_choice("The action", action, len(MOVES))])]:
            self._place = place
        success = bool(self.compute_terminated(self._place, self._goal))
        return self._observe(), success - 1, success, {"is_success": success}

    def _observe(self) -> dict[str, np.ndarray]:
        places = {"observation": self._place, "achieved_goal": self._place, "desired_goal": self._goal}
        return {key: place.astype(np.float32) for key, place in places.items()}

    def _draw(self) -> np.ndarray:
        colours = np.where(self.is_open[..., None], PAPER, INK)
        colours[tuple(self._goal)], colours[tuple(self._place)] = GOAL, AGENT
        return draw_cells(colours.transpose(1, 0, 2)[::-1], 16)


def _dig(rooms: int, layout: int) -> np.ndarray:
    """Join the rooms, which lie at odd coordinates, by a random depth-first search."""
    generator, is_open = np.random.default_rng(layout), np.zeros((2 * rooms + 1,) * 2, bool)
    is_open[1, 1], path = True, [np.ones(2, int)]
    while path:
        beside = path[-1] + 2 * MOVES
        closed = [room for room in beside if 0 < room.min() <= room.max() < 2 * rooms and not is_open[tuple(room)]]
        if not closed:
            path.pop()
            continue
        room = closed[generator.integers(len(closed))]
        is_open[tuple(room)] = is_open[tuple((room + path[-1]) // 2)] = True
        path.append(room)
    return is_open
