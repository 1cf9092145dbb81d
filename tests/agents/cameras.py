"""A point on a plane, seen through cameras of any kind."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

COLOUR = Box(0, 255, (16, 16, 3), np.uint8)
DEPTH = Box(0, 5, (16, 20))
STACK = Box(0, 1, (2, 3, 16, 16))
PLACE = Box(-1, 1, (2,))
TINY = {"hidden_sizes": (8,), "batch_size": 8, "warmup_steps": 10, "steps": 20, "eval_every": None, "progress": False}


def draw(space, place):
    """A spot on the two longest axes."""
    sides = sorted(np.argsort(space.shape)[-2:])
    axes = np.indices(space.shape)
    squares = sum(
        ((axes[axis] + 0.5) * 2 / space.shape[axis] - 1 - at) ** 2 for axis, at in zip(sides, place, strict=True)
    )
    return (space.high * np.exp(-squares / 0.05)).astype(space.dtype)


class Spot(gymnasium.Env):
    """The `side` is the half of the plane that the spot is in. Keys that are `hidden` are not observed."""

    def __init__(self, hidden=(), discrete=False, **cameras):
        self.cameras = cameras or {"image": COLOUR}
        keys = {"achieved_goal": PLACE, "desired_goal": PLACE, "side": Discrete(2, start=1), **self.cameras}
        self.observation_space = Dict({key: space for key, space in keys.items() if key not in hidden})
        self.action_space = Discrete(4) if discrete else PLACE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.place, self.goal = self.np_random.uniform(-0.7, 0.7, (2, 2)).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        move = action if np.ndim(action) else np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[action]
        self.place, self.steps = (self.place + 0.2 * move).clip(-0.8, 0.8).astype(np.float32), self.steps + 1
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self.observe(), reward, False, self.steps == 5, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.15) - 1.0

    def observe(self):
        seen = {"achieved_goal": self.place, "desired_goal": self.goal, "side": 1 + int(self.place[0] > 0)}
        seen |= {key: draw(space, self.place) for key, space in self.cameras.items()}
        return {key: seen[key] for key in self.observation_space}


def observations(env, count=4):
    return [env.reset(seed=seed)[0] for seed in range(count)]


def actions(policy, seen):
    policy.reset()
    return policy.get_actions(seen, deterministic=True)[0]
