"""Envs that are seen through a camera. The Fetch ones need Debian's libosmesa6, or another MUJOCO_GL."""

import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

PRIVILEGED = ("state", "achieved_goal")
_OWN_SENSES = [0, 1, 2, 9, 10, 20, 21, 22, 23, 24]
"""Of Fetch's 25 numbers, those that a real arm measures: its hand and fingers, and how fast they move."""
VIEWS = {"front": (0.9, 180, -55), "side": (1.0, 125, -40)}
"""Distance, azimuth and elevation."""


class FetchCamera(gymnasium.ObservationWrapper):
    """A Fetch task as a real arm would meet it: an `image`, its own `gripper`, and the goal as a place.

    Only the simulator knows the `PRIVILEGED` keys. `colour` repaints the block.
    """

    def __init__(self, task: str = "FetchPush-v4", size: int = 64, view: str = "front", colour: Any = None) -> None:
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        os.environ.setdefault("LP_NUM_THREADS", "0")
        import gymnasium_robotics  # noqa: F401
        import mujoco

        super().__init__(gymnasium.make(task))
        model = self.unwrapped.model
        model.vis.quality.offsamples = 0
        if colour is not None:
            model.mat_rgba[model.geom("object0").matid, :3] = colour
        self._renderer, self._eye, self._visible = (
            mujoco.Renderer(model, size, size),
            mujoco.MjvCamera(),
            mujoco.MjvOption(),
        )
        self._eye.lookat = np.array([1.34, 0.75, 0.45])
        self._eye.distance, self._eye.azimuth, self._eye.elevation = VIEWS[view]
        self._visible.sitegroup.fill(0)  # The goal's marker is a site.
        flags = mujoco.mjtRndFlag
        for costly in (flags.mjRND_SHADOW, flags.mjRND_REFLECTION, flags.mjRND_SKYBOX):
            self._renderer.scene.flags[costly] = False
        spaces = dict(self.env.observation_space)
        spaces["state"] = spaces.pop("observation")
        gripper, image = Box(-np.inf, np.inf, (len(_OWN_SENSES),), float), Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = Dict(spaces | {"gripper": gripper, "image": image})

    def observation(self, observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        seen = dict(observation)
        state = seen.pop("observation")
        return seen | {"state": state, "gripper": state[_OWN_SENSES], "image": self.photograph()}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return self.unwrapped.compute_reward(achieved_goal, desired_goal, info)

    def photograph(self) -> np.ndarray:
        self._renderer.update_scene(self.unwrapped.data, self._eye, self._visible)
        return self._renderer.render()

    def close(self) -> None:
        self._renderer.close()
        super().close()


class Fetcher(gymnasium.Env):
    """A red hand on a patterned floor drags a blue puck while it touches it. Only the `image` shows the hand."""

    def __init__(self, size: int = 64) -> None:
        self._axis = (np.arange(size) + 0.5) * 2 / size - 1
        tiles = np.random.default_rng(0).uniform(90, 160, (8, 8, 3))
        self._floor = tiles[np.ix_(*[np.arange(size) * 8 // size] * 2)].astype(np.float32)
        place, image = Box(-1, 1, (2,)), Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = Dict(image=image, achieved_goal=place, desired_goal=place)
        self.action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._hand, self._puck, self._goal = self.np_random.uniform(-0.7, 0.7, (3, 2))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        hand = (self._hand + 0.15 * np.clip(action, -1, 1)).clip(-0.9, 0.9)
        if np.linalg.norm(self._hand - self._puck) < 0.25:
            self._puck = (self._puck + hand - self._hand).clip(-0.9, 0.9)
        self._hand, self._steps = hand, self._steps + 1
        seen = self._observe()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, self._steps == 30, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.12) - 1.0

    def _observe(self) -> dict[str, np.ndarray]:
        image = self._floor
        for (x, y), colour in (self._puck, (40, 60, 230)), (self._hand, (230, 50, 40)):
            distance = np.hypot(self._axis - x, self._axis[:, None] - y)
            cover = ((0.11 - distance) * len(self._axis) / 2 + 0.5).clip(0, 1)[..., None]
            image = image + cover * (colour - image)
        goals = {"achieved_goal": self._puck.astype(np.float32), "desired_goal": self._goal.astype(np.float32)}
        return goals | {"image": image.astype(np.uint8)}
