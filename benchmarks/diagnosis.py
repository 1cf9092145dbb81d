"""Whether `diagnose` names the cause of runs that are broken in each way, and keeps quiet on healthy ones.

python -m benchmarks.diagnosis FOLDER [--seed N] [--cases NAME ...]
"""

import argparse
import contextlib
import functools
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import goalrl


class Carry(gymnasium.Env):
    """A hand moves a load to a goal on a plane. Each argument can break that in one way."""

    def __init__(self, tolerance=0.15, speed=0.2, grips=True, goal_shift=0.0):
        box = spaces.Box(-5, 5, (2,))
        self.observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)
        self.action_space = spaces.Box(-1, 1, (2,))
        self.tolerance, self.speed, self.grips, self.goal_shift = tolerance, speed, grips, goal_shift

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= self.tolerance).astype(np.float32) - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        self.load, self.goal = self.hand, self.goal + np.array([self.goal_shift, 0])
        return self._observe(), {}

    def step(self, action):
        self.hand = np.clip(self.hand + self.speed * action, -1, 1)
        self.load = self.hand if self.grips else self.load
        reward = float(self.compute_reward(self.load, self.goal, {}))
        return self._observe(), reward, False, False, {"is_success": reward == 0}

    def _observe(self):
        values = {"observation": self.hand, "achieved_goal": self.load, "desired_goal": self.goal}
        return {key: value.astype(np.float32) for key, value in values.items()}


def carry(env=(), **settings):
    usual = {"preset": "small", "steps": 3000, "max_episode_length": 25, "eval_every": 500, "check": False}
    return {"env": functools.partial(Carry, **dict(env)), **usual, **settings}


UNGUARDED = {"clip_targets": False, "layer_normalization": False, "target_rate": 1.0}
CASES = {
    "never_moves": carry({"grips": False}),
    "out_of_reach": carry({"goal_shift": 2.5}),
    "met_at_start": carry({"tolerance": 2.5}),
    "never_met": carry({"tolerance": 1e-4}),
    "too_short": carry({"speed": 0.02}),
    "saturated": carry(learning_rate=0.5, critic_learning_rate=1e-3, action_penalty=0, layer_normalization=False),
    "values_diverge": carry(
        critic_learning_rate=0.01, discount=0.999, nearing=0, foresight=0, imitation=0, **UNGUARDED
    ),
    "still_improving": carry(learning_rate=1e-4, nearing=0, imitation=0),
    "healthy_carry": carry(),
    "healthy_reach": {"env": "FetchReach-v4", "steps": 4000, "eval_every": 1000},
    "healthy_bits": {"env": "goalrl/BitFlip-v0", "steps": 6000, "eval_every": 1000},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    for name in arguments.cases:
        logdir = arguments.folder / f"{name}-{arguments.seed}"
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(FloatingPointError):
            goalrl.train(**CASES[name], seed=arguments.seed, logdir=logdir, progress=False)
        diagnosis = goalrl.diagnose(logdir)
        named = [finding.cause for finding in diagnosis.findings][:1]
        is_right = named == ([] if name.startswith("healthy") else [name])
        print(f"{name}: {'right' if is_right else 'WRONG'}\n{diagnosis}\n")


if __name__ == "__main__":
    main()
