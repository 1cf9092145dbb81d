"""A point that must reach a goal on a plane: from state, from pictures, or with a need for memory."""

import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.tasks.task import AGENT, GOAL, PAPER, Info, Task
from goalrl.errors import UsageError
from goalrl.settings import checked
from goalrl.spaces import Box, Dict, Image

TOLERANCE = 0.2
SPEED = 0.25
# Pictures show more than the arena, so that a blob at the wall is whole and its centroid stays true.
VIEW = 1.4


class PointReach(Task):
    """Steer a point in [-1, 1] squared to the goal and stay there. Pays 0 within 0.2 of it, else -1.

    With `images=True` the observation and both goals are pictures `[image_size, image_size, 1]`.
    """

    def __init__(self, *, images: bool = False, image_size: int = 16, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        size = checked("image_size", image_size, int, low=8)
        self._pixels = _pixel_centres(size) if images else None
        self.observation_space = Dict(
            {
                key: Image((size, size, 1)) if images else Box(-1, 1, (2,))
                for key in ("observation", "achieved_goal", "desired_goal")
            }
        )
        self.action_space = Box(-1, 1, (2,))
        self._point, self._goal = np.zeros((2, 2), np.float32)

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        """0 where the goals, which may have leading axes, are within the tolerance, else -1."""
        distance = np.linalg.norm(self._locate(achieved_goal) - self._locate(desired_goal), axis=-1)
        return (distance <= TOLERANCE).astype(np.float32) - 1

    def _begin(self) -> dict[str, np.ndarray]:
        while True:
            self._point, self._goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
            if np.linalg.norm(self._point - self._goal) > TOLERANCE:
                return self._observe()

    def _advance(self, action: ArrayLike) -> tuple[object, float, bool, Info]:
        if np.shape(action) != (2,):
            raise UsageError(f"The action must have the shape (2,), not {np.shape(action)}.")
        self._point = np.clip(self._point + self._velocity(action), -1, 1).astype(np.float32)
        observation = self._observe()
        reward = self.compute_reward(observation["achieved_goal"], observation["desired_goal"])
        return observation, float(reward), False, {"is_success": bool(reward == 0)}

    def _velocity(self, action: ArrayLike) -> np.ndarray:
        return SPEED * np.clip(action, -1, 1)

    def _observe(self) -> dict[str, np.ndarray]:
        point = self._show(self._point)
        return {"observation": point, "achieved_goal": point.copy(), "desired_goal": self._show(self._goal)}

    def _show(self, position: np.ndarray) -> np.ndarray:
        """A position as the agent sees it."""
        if self._pixels is None:
            return position.copy()
        width = max(0.18, 0.6 * (self._pixels[1] - self._pixels[0]))
        across, down = np.exp(-0.5 * ((self._pixels - position[:, None]) / width) ** 2)
        return np.rint(255 * np.outer(down, across)).astype(np.uint8)[..., None]

    def _locate(self, goals: ArrayLike) -> np.ndarray:
        """Undo `_show`, for any leading axes: a picture's position is its centroid."""
        if self._pixels is None:
            return np.asarray(goals)
        pictures = np.asarray(goals, np.float32)[..., 0]
        profiles = np.stack([pictures.sum(axis=-2), pictures.sum(axis=-1)], axis=-2)
        return profiles @ self._pixels / np.maximum(profiles.sum(axis=-1), 1)

    def _draw(self) -> np.ndarray:
        centres = _pixel_centres(256)
        across, down = np.meshgrid(centres, centres)
        picture = np.full((256, 256, 3), 200, np.uint8)
        picture[np.maximum(abs(across), abs(down)) <= 1] = PAPER
        for (x, y), radius, colour in ((self._goal, TOLERANCE, GOAL), (self._point, 0.06, AGENT)):
            picture[np.hypot(across - x, down - y) <= radius] = colour
        return picture


class MirrorReach(PointReach):
    """PointReach in which each episode mirrors each control axis at random.

    The observation is the position and the two signs. The signs show at the first step only.
    """

    def __init__(self, *, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.observation_space = Dict(
            achieved_goal=Box(-1, 1, (2,)), desired_goal=Box(-1, 1, (2,)), observation=Box(-1, 1, (4,))
        )
        self._signs = np.ones(2, np.float32)

    def _begin(self) -> dict[str, np.ndarray]:
        self._signs = self.np_random.choice(np.array([-1, 1], np.float32), size=2)
        observation = super()._begin()
        observation["observation"][2:] = self._signs
        return observation

    def _velocity(self, action: ArrayLike) -> np.ndarray:
        return self._signs * super()._velocity(action)

    def _observe(self) -> dict[str, np.ndarray]:
        return {**super()._observe(), "observation": np.append(self._point, np.zeros(2, np.float32))}


def _pixel_centres(size: int) -> np.ndarray:
    return VIEW * ((2 * np.arange(size) + 1) / size - 1)
