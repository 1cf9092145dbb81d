"""Envs whose goals are pictures, and which have no `compute_reward`."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict

from benchmarks.camera_envs import FetchCamera, Fetcher

_STEPS_TO_POSE = 15


class FetchPictures(gymnasium.Env):
    """The goal picture shows the block at its goal and the arm at its start. Without a block, it shows the arm there.

    It takes the arguments of `FetchCamera`.
    """

    def __init__(self, task: str = "FetchPush-v4", **looks: Any) -> None:
        self.camera = camera = FetchCamera(task, **looks)
        image, gripper = camera.observation_space["image"], camera.observation_space["gripper"]
        self._has_block = camera.unwrapped.has_object
        if not self._has_block:
            gripper = camera.observation_space["state"]
        self.observation_space = Dict(achieved_goal=image, desired_goal=image, gripper=gripper)
        self.action_space = camera.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        import mujoco

        super().reset(seed=seed)
        simulator, seed = self.camera.unwrapped, int(self.np_random.integers(2**31)) if seed is None else seed
        seen, _ = self.camera.env.reset(seed=seed)
        if self._has_block:
            simulator.data.joint("object0:joint").qpos[:3] = seen["desired_goal"]
            mujoco.mj_forward(simulator.model, simulator.data)
        for _ in range(0 if self._has_block else _STEPS_TO_POSE):
            seen = simulator.step(np.append(15 * (seen["desired_goal"] - seen["achieved_goal"]), 0))[0]
        self._goal = self.camera.photograph()
        seen, info = self.camera.env.reset(seed=seed)
        return self._shown(seen), info

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        seen, *outcome = self.camera.env.step(action)
        return self._shown(seen), *outcome

    def close(self) -> None:
        self.camera.close()

    def _shown(self, seen: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        seen = self.camera.observation(seen) if self._has_block else seen | {"image": self.camera.photograph()}
        gripper = seen["gripper" if self._has_block else "observation"]
        return {"achieved_goal": seen["image"], "desired_goal": self._goal, "gripper": gripper}


class FetcherPictures(gymnasium.Env):
    """`Fetcher` with nothing but pictures. The goal's shows the puck there, and the hand at its start."""

    def __init__(self, size: int = 48) -> None:
        self._scene = scene = Fetcher(size)
        image = scene.observation_space["image"]
        self.observation_space, self.action_space = Dict(achieved_goal=image, desired_goal=image), scene.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        seen, info = self._scene.reset(seed=seed)
        finished = copy.copy(self._scene)
        finished._puck = seen["desired_goal"]
        self._goal = finished._observe()["image"]
        return {"achieved_goal": seen["image"], "desired_goal": self._goal}, info

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        seen, *outcome = self._scene.step(action)
        return {"achieved_goal": seen["image"], "desired_goal": self._goal}, *outcome
