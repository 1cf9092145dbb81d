"""A sound goal env, from which tests derive faulty ones, and ways to see what a run stored of it."""

import json

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from tests.training import small

STRIDE, LENGTH = 0.25, 8


def is_near(achieved, desired, tolerance=0.2):
    return np.abs(achieved - desired).max(axis=-1) < tolerance


class Walker(gymnasium.Env):
    action_space = Box(-1, 1, (2,))
    observation_space = Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), Box(-99, 99, (2,), float)))

    def __init__(self, stride=STRIDE):
        self.stride, self.tolerance = stride, 0.2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.spot, self.target, self.age = *self.np_random.uniform(-0.3, 0.3, (2, 2)), 0
        return self.look(), {}

    def step(self, action):
        self.spot, self.age = self.spot + self.stride * action, self.age + 1
        info = {"is_success": bool(is_near(self.spot, self.target, self.tolerance))}
        return self.look(), float(self.compute_reward(self.spot, self.target, info)), False, self.age == LENGTH, info

    def look(self):
        return {"observation": self.spot.copy(), "achieved_goal": self.spot.copy(), "desired_goal": self.target.copy()}

    def compute_reward(self, achieved, desired, info):
        return is_near(achieved, desired, self.tolerance) - 1.0


def train(env, **settings):
    """Nearly all warm-up, since only the experience matters."""
    return small.train(env, **{"steps": 48, "warmup_steps": 46, "hidden_sizes": (4,), **settings})


def sampled_steps(run):
    """The first and the second rows of many sampled windows."""
    batch = run.replay.sample(400)
    return [{key: column[:, row] for key, column in batch.items() if column.ndim > 1} for row in (0, 1)]


def assert_steps_are_real(run):
    before, after = sampled_steps(run)
    np.testing.assert_allclose(after["achieved_goal"], before["achieved_goal"] + STRIDE * before["action"], atol=1e-6)


def evaluated_steps(logdir):
    lines = map(json.loads, (logdir / "metrics.jsonl").read_text().splitlines())
    return [line["step"] for line in lines if "eval/episodes" in line]
