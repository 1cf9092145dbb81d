"""A stand-in for a robot, which notes all that is done to it."""

import threading
import time

import gymnasium
import numpy as np

import goalrl
from goalrl.envs.tasks.point_reach import PointReach

SMALL = {"hidden_sizes": (8,), "batch_size": 8, "progress": False, "realtime": True, "updates_per_step": 1}
SMALL |= {"hold_probability": 0}
LENGTH = 6


class Arm(gymnasium.Wrapper):
    """`before_step(arm)` is called at each command. An operator takes over at the step numbers in `takeovers`."""

    def __init__(self, before_step=None, takeovers=(), pause=0.001):
        super().__init__(gymnasium.wrappers.TimeLimit(PointReach(), LENGTH))
        self.before_step, self.takeovers, self.pause = before_step, takeovers, pause
        self.calls, self.threads, self.commands, self.actions, self.places = [], set(), [], [], []

    def __reduce_ex__(self, protocol):
        raise AssertionError("A robot cannot be copied.")

    def reset(self, **options):
        self.calls.append("reset")
        self.threads.add(threading.get_ident())
        return self.env.reset(**options)

    def step(self, action):
        if self.before_step:
            self.before_step(self)
        time.sleep(self.pause)
        self.calls.append("step")
        self.threads.add(threading.get_ident())
        self.commands.append(action)
        taken = {"intervene_action": np.float32([0.25, -0.5])} if len(self.actions) in self.takeovers else {}
        self.actions.append(taken.get("intervene_action", action))
        observation, *outcome, info = self.env.step(self.actions[-1])
        self.places.append(observation["achieved_goal"])
        return observation, *outcome, info | taken


class Notes:
    def __init__(self):
        self.metrics = {}

    def write(self, step, metrics):
        self.metrics |= metrics

    def close(self):
        pass


def train(env=None, **settings):
    return goalrl.train(env, **(SMALL | settings))


def demonstrations(env=None, count=3, act=lambda seen: np.float32([0.5, 0.5])):
    env, paths = env or Arm(pause=0), []
    for seed in range(count):
        seen, actions = [env.reset(seed=seed)[0]], []
        for _ in range(LENGTH):
            actions.append(act(seen[-1]))
            seen.append(env.step(actions[-1])[0])
        ends = [False] * LENGTH
        paths.append({"observations": seen[:-1], "next_observations": seen[1:], "actions": actions, "terminals": ends})
    return paths


def stored(replay):
    """The actions in a buffer, and the places that they led to."""
    paths = replay.paths()
    places = [path["next_observations"]["achieved_goal"] for path in paths]
    return np.concatenate([path["actions"] for path in paths]), np.concatenate(places)
