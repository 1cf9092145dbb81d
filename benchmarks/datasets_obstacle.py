"""A point that must pass a wall on either side. The mean of the two ways runs into it."""

import gymnasium
import numpy as np


class Obstacle(gymnasium.Env):
    """It starts before the wall's middle, and its goal lies behind. Touching the wall ends the episode in failure."""

    HALF_WIDTH, HALF_DEPTH, SPEED, TOLERANCE, STEPS = 0.4, 0.1, 0.05, 0.1, 100
    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    observation_space = gymnasium.spaces.Dict(
        {key: gymnasium.spaces.Box(-np.inf, np.inf, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform([-0.1, -0.7], [0.1, -0.5]), 0
        self.goal = self.np_random.uniform([-0.3, 0.5], [0.3, 0.9])
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.place, self.steps = self.place + self.SPEED * np.clip(action, -1, 1), self.steps + 1
        reward = float(self.compute_reward(self.place, self.goal, {}))
        has_crashed = bool((np.abs(self.place) < [self.HALF_WIDTH, self.HALF_DEPTH]).all())
        return (
            self._observe(),
            reward,
            has_crashed or reward == 0,
            self.steps >= self.STEPS,
            {"is_success": reward == 0},
        )

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: object) -> np.ndarray:
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < self.TOLERANCE) - 1.0

    def demonstrate(self, lane: float, observation: dict) -> np.ndarray:
        """A noisy action on the way that passes the wall at x = `lane`."""
        place, clear = observation["observation"], 2.5 * self.HALF_DEPTH
        before, behind = place[1] < -clear - self.SPEED, place[1] > clear - self.SPEED
        way = (observation["desired_goal"] if behind else [lane, -clear if before else clear]) - place
        return 0.9 * way / np.linalg.norm(way) + np.random.normal(0, 0.1, 2)

    def _observe(self) -> dict[str, np.ndarray]:
        parts = {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}
        return {key: part.astype(np.float32) for key, part in parts.items()}
