"""What the built-in tasks share: rendering, a time limit of their own, and the check of an action."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl.errors import UsageError, unknown

Info = dict[str, object]
Reset = tuple[Any, Info]
Step = tuple[Any, float, bool, bool, Info]

PAPER, INK, AGENT, GOAL = (245, 245, 240), (40, 40, 50), (40, 110, 220), (90, 190, 110)


class Task(gymnasium.Env):
    """An env that draws itself, and may end its own episodes where the limit depends on its arguments."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012
    max_episode_length: int | None = None

    def __init__(self, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise unknown("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        super().reset(seed=seed)
        self._steps = 0
        return self._begin(), {}

    def step(self, action: ArrayLike) -> Step:
        observation, reward, terminated, info = self._advance(action)
        self._steps += 1
        truncated = self.max_episode_length is not None and self._steps >= self.max_episode_length
        return observation, float(reward), bool(terminated), truncated, info

    def render(self) -> np.ndarray:
        """A picture `[height, width, 3]` of uint8."""
        return self._draw()

    def _begin(self) -> object:
        """Start an episode and give its first observation."""
        raise NotImplementedError

    def _advance(self, action: ArrayLike) -> tuple[object, float, bool, Info]:
        """Act, and give the observation, the reward, whether the task has ended, and info."""
        raise NotImplementedError

    def _draw(self) -> np.ndarray:
        raise NotImplementedError


def draw_cells(colours: ArrayLike, size: int = 32) -> np.ndarray:
    """Enlarge colours `[rows, columns, 3]` into square cells with a gap between them."""
    picture = np.asarray(colours, np.uint8).repeat(size, axis=0).repeat(size, axis=1)
    picture[::size] = picture[:, ::size] = 200
    return picture


def checked_choice(name: str, value: ArrayLike, count: int) -> int:
    """An action that must be one of `count`. A negative index would otherwise pass for another one."""
    if np.size(value) != 1 or (choice := np.asarray(value).item()) not in range(count):
        raise UsageError(f"{name} must be a whole number from 0 to {count - 1}, not {value!r}.")
    return int(choice)
