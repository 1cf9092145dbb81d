"""A hand that carries blocks about a table, and logs of a player who does so for no purpose."""

import functools

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SPEED, GRASP, NEAR = 0.05, 0.1, 0.15


class Table(gymnasium.Env):
    """In OGBench's form. The state is the hand, its grip and the blocks, and only the blocks count for a success."""

    action_space = Box(-1, 1, (3,), np.float32)

    def __init__(self, blocks=2):
        self.blocks, self.observation_space = blocks, Box(-np.inf, np.inf, (3 + 2 * blocks,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.marks = self.np_random.uniform(-1, 1, (2, 1 + self.blocks, 2))
        self.grip, self.held, self.steps = 0.0, 0, 0
        return self.state(self.places), {"goal": self.state(self.marks)}

    def state(self, places):
        return np.insert(places.ravel(), 2, self.grip).astype(np.float32)

    def step(self, action):
        gaps = np.linalg.norm(self.places[1:] - self.places[0], axis=1)
        self.grip, self.steps = float(action[2] > 0), self.steps + 1
        self.held = int(self.grip and (self.held or (gaps.min() < GRASP) * (1 + gaps.argmin())))
        self.places[[0, self.held]] += SPEED * action[:2]
        success = bool((np.linalg.norm(self.places - self.marks, axis=1)[1:] < NEAR).all())
        return self.state(self.places), float(success), success, self.steps == 150 * self.blocks, {"success": success}


@functools.cache
def play(blocks=2, episodes=20, steps=500):
    """Arrays `[episodes, steps, ...]`. The player fetches a block, takes it somewhere, lets go and draws back."""
    env, generator = Table(blocks), np.random.default_rng(0)

    def moves():
        while True:
            block, (mark, away) = 1 + generator.integers(blocks), generator.uniform(-1, 1, (2, 2))
            for target, grip in ((env.places[block].copy(), -1), (mark, 1), (away, -1)):
                for _ in range(60 if target is not away else 8):
                    if np.linalg.norm(gap := target - env.places[0]) < GRASP / 2:
                        break
                    yield np.append((gap / np.abs(gap).max() + generator.normal(0, 0.2, 2)).clip(-1, 1), grip)

    rows = []
    for episode in range(episodes):
        seen = env.reset(seed=episode)[0]
        for _, action in zip(range(steps), moves(), strict=False):
            rows.append(np.append(seen, action))
            seen = env.step(action)[0]
    table = np.array(rows, np.float32).reshape(episodes, steps, -1)
    return {"observations": table[..., :-3], "actions": table[..., -3:]}
