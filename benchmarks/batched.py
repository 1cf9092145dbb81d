"""Goal tasks that NumPy steps many at a time, as a batched simulator would. They reset within the step."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


class Points(VectorEnv):
    """Steer a point to a goal in an open square, and stay there."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    max_episode_steps, stride, tolerance, numbers = 50, 0.1, 0.1, 2

    def __init__(self, num_envs: int = 1024) -> None:
        self.num_envs = num_envs
        goals = Box(-1, 1, (2,), np.float32)
        state = Box(-2, 2, (self.numbers,), np.float32)
        self.single_observation_space = Dict(observation=state, achieved_goal=goals, desired_goal=goals)
        self.single_action_space = Box(-1, 1, (2,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.age = 0
        self.draw()
        return self.look(), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        self.move(self.stride * actions.clip(-1, 1))
        self.age += 1
        seen, is_over = self.look(), self.age == self.max_episode_steps
        rewards = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})
        info = {"is_success": rewards == 0}
        if is_over:
            info["final_obs"], seen = seen, self.reset()[0]
        return seen, rewards, np.zeros(self.num_envs, bool), np.full(self.num_envs, is_over), info

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: object) -> np.ndarray:
        return (lengths(achieved - desired) < self.tolerance) - 1.0

    def uniform(self, reach: float) -> np.ndarray:
        return self.np_random.uniform(-reach, reach, (self.num_envs, 2)).astype(np.float32)

    def draw(self) -> None:
        self.point, self.goal = self.uniform(0.5), self.uniform(0.5)

    def move(self, strides: np.ndarray) -> None:
        self.point = (self.point + strides).clip(-1, 1)

    def look(self) -> dict[str, np.ndarray]:
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}


class Pushers(Points):
    """A round finger pushes a round puck to a goal. The puck moves only while they touch."""

    stride, tolerance, numbers, contact = 0.08, 0.08, 6, 0.15

    def draw(self) -> None:
        self.puck, self.goal = self.uniform(0.3), self.uniform(0.4)
        away = self.uniform(1)
        self.point = self.puck + (self.contact + 0.15) * away / lengths(away)[:, None]

    def move(self, strides: np.ndarray) -> None:
        super().move(strides)
        gaps = lengths(apart := self.puck - self.point)[:, None]
        self.puck = (self.puck + apart * (self.contact / gaps.clip(1e-6, self.contact) - 1)).clip(-1, 1)

    def look(self) -> dict[str, np.ndarray]:
        state = np.concatenate([self.point, self.puck, self.puck - self.point], axis=1)
        return {"observation": state, "achieved_goal": self.puck, "desired_goal": self.goal}
