"""What a user would have written for an env. Stored pickles name these, so nothing here may move or change."""

import gymnasium
import numpy as np


class Cart(gymnasium.Env):
    """A place and a speed on a line, with a goal in each `info`."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(-9, 9, (2,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return self.state, {"goal": self.goal}

    def step(self, action):
        self.state = np.array([self.state[0] + 0.1 * action[0], action[0]], np.float32)
        return self.state, float(near(self.state, self.goal, {})), False, False, {"goal": self.goal}


class Brightness:
    latent_dim = 3

    def encode(self, images):
        return (np.asarray(images, np.float32).reshape(len(images), 4, -1).mean(axis=2)[:, :3],)


def near(achieved, desired, info):
    return (np.linalg.norm(np.subtract(achieved, desired), axis=-1) < 0.3) - 1.0


def place(observation):
    return observation[:1]


def goal_in(observation, info):
    return info["goal"]


def any_place(generator):
    return generator.uniform(-1, 1, 1)
