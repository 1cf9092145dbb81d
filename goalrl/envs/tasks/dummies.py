"""Envs that give noise, for testing code that needs only an env's spaces."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.tasks.task import Reset, Step
from goalrl.errors import UsageError, unknown
from goalrl.seeding import make_generator
from goalrl.spaces import Box, Dict, Discrete, Image, from_gym


class RandomEnv(gymnasium.Env):
    """Random observations, rewards from -1 to 1 and endings, whatever the action. Repeats under a seed."""

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        terminal_probability: float = 0.1,
        seed: int | None = None,
    ) -> None:
        if not 0 <= terminal_probability <= 1:
            raise UsageError(f"terminal_probability must be from 0 to 1, not {terminal_probability!r}.")
        self.observation_space = from_gym(observation_space)
        self.action_space = from_gym(action_space)
        self.np_random = make_generator(seed)
        self._terminal_probability = terminal_probability
        # A copy, so that whoever else samples from the space cannot change what this env gives.
        self._observations = copy.deepcopy(self.observation_space)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        super().reset(seed=seed)
        self._observations.seed(int(self.np_random.integers(2**31)))
        return self._observations.sample(), {}

    def step(self, action: object) -> Step:
        observation = self._observations.sample()
        terminated = bool(self.np_random.random() < self._terminal_probability)
        return observation, self._reward(observation), terminated, False, {}

    def _reward(self, observation: Any) -> float:
        return self.np_random.uniform(-1, 1)


class DummyBoxEnv(RandomEnv):
    """Endless noise with Box observations and Box actions. Each size is a number or a shape."""

    def __init__(self, obs_dim: int | Sequence[int] = 4, action_dim: int | Sequence[int] = 2) -> None:
        super().__init__(_box(1, obs_dim), _box(5, action_dim), terminal_probability=0)


class DummyDiscreteEnv(RandomEnv):
    """Endless noise with Box observations and `action_dim` actions to choose from."""

    def __init__(self, obs_dim: int | Sequence[int] = 4, action_dim: int | Sequence[int] = 2) -> None:
        super().__init__(_box(1, obs_dim), Discrete(int(np.prod(action_dim))), terminal_probability=0)


class DummyDictEnv(RandomEnv):
    """Endless noise in the form of a goal env, with goals of 3 numbers."""

    def __init__(self, obs_space_type: str = "box", act_space_type: str = "box") -> None:
        observations = {"box": _box(200, 25), "image": Image((32, 32, 3)), "discrete": Discrete(5)}
        actions: dict[str, gymnasium.Space] = {"box": _box(5, 1), "discrete": Discrete(5)}
        if obs_space_type not in observations:
            raise unknown("obs_space_type", obs_space_type, observations)
        if act_space_type not in actions:
            raise unknown("act_space_type", act_space_type, actions)
        space = Dict(achieved_goal=_box(200, 3), desired_goal=_box(200, 3), observation=observations[obs_space_type])
        super().__init__(space, actions[act_space_type], terminal_probability=0)

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        """Minus the distance between goals `[..., 3]`."""
        return -np.linalg.norm(np.subtract(achieved_goal, desired_goal), axis=-1)

    def _reward(self, observation: Any) -> float:
        return float(self.compute_reward(observation["achieved_goal"], observation["desired_goal"]))


def _box(bound: float, size: int | Sequence[int]) -> Box:
    return Box(-bound, bound, tuple(np.atleast_1d(size).tolist()))
