"""A body that falls over for good, sooner or later, if it is driven hard."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Walker(gymnasium.Env):
    """Its actions lie in [-2, 2], and are safe up to `safe`. The observation is its height."""

    action_space = Box(-2, 2, (2,), np.float32)
    observation_space = Dict(
        achieved_goal=Box(-np.inf, np.inf, (2,)), desired_goal=Box(-np.inf, np.inf, (2,)), observation=Box(0, 2, (1,))
    )

    def __init__(self, safe=1.2):
        self.safe = safe

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-5, 5, (2, 2)).astype(np.float32)
        self.height, self.steps = 1.0, 0
        return self.observe(), {}

    def observe(self):
        height = np.float32([self.height + self.np_random.uniform(0, 0.1)])
        return {"achieved_goal": self.place.copy(), "desired_goal": self.goal.copy(), "observation": height}

    def step(self, action):
        self.steps += 1
        if self.steps > 25 and np.abs(action).max() > self.safe and self.np_random.random() < 0.2:
            self.height = 0.1
        self.place += 0.05 * self.height * action
        return self.observe(), float(self.compute_reward(self.place, self.goal, {})), False, self.steps == 140, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.3) - 1.0
