"""Wrappers that give an env goals, or give its goals another form."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from goalrl.envs.making import find_attribute, make_env
from goalrl.envs.task import Step
from goalrl.errors import UsageError
from goalrl.spaces import Box, Dict, from_gym

GOALS = ("achieved_goal", "desired_goal")


class GoalWrapper(gymnasium.Wrapper):
    """Turns an ordinary env into a goal env that pays 0 within `tolerance` of the goal, else -1.

    `achieved_goal(observation)` and `sample_goal(rng)` each give a number or a vector. The env's own reward
    is dropped, but its endings stay. Success ends the episode only with `terminate_on_success=True`.
    """

    def __init__(
        self,
        env: Any,
        *,
        achieved_goal: Callable[[Any], Any],
        sample_goal: Callable[[np.random.Generator], Any],
        tolerance: float,
        terminate_on_success: bool = False,
    ) -> None:
        if not callable(achieved_goal) or not callable(sample_goal):
            raise UsageError("GoalWrapper needs two functions: achieved_goal(observation) and sample_goal(rng).")
        if not isinstance(tolerance, int | float | np.number) or not 0 <= float(tolerance) < np.inf:
            raise UsageError(f"tolerance must be a distance from 0 up, not {tolerance!r}.")
        super().__init__(make_env(env))
        self.tolerance = tolerance
        self._achieved_goal = achieved_goal
        self._sample_goal = sample_goal
        self._terminate_on_success = terminate_on_success
        example = np.ravel(sample_goal(np.random.default_rng(0)))
        dtype: Any = np.float32 if example.dtype == np.float32 else np.float64
        self._goal = example.astype(dtype)
        goals = {key: Box(-np.inf, np.inf, example.shape, dtype) for key in GOALS}
        self.observation_space = Dict({**goals, "observation": self.env.observation_space})

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        # The env's own generator: a second one with the same seed would draw the start again as the goal.
        self._goal = self._as_goal(self._sample_goal(self.np_random), "sample_goal")
        return self._observe(observation), info

    def step(self, action: Any) -> Step:
        inner, _, terminated, truncated, info = self.env.step(action)
        observation = self._observe(inner)
        goals = observation["achieved_goal"], self._goal
        reward = float(self.compute_reward(*goals))
        terminated = bool(terminated or self.compute_terminated(*goals))
        return observation, reward, terminated, truncated, {**info, "is_success": bool(self._is_met(*goals))}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        """0 where the goals `[..., size]` are within the tolerance, else -1."""
        return self._is_met(achieved_goal, desired_goal).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        return self._is_met(achieved_goal, desired_goal) & self._terminate_on_success

    def _is_met(self, achieved_goal: Any, desired_goal: Any) -> np.ndarray:
        return np.linalg.norm(np.subtract(achieved_goal, desired_goal), axis=-1) <= self.tolerance

    def _observe(self, observation: Any) -> dict[str, Any]:
        achieved = self._as_goal(self._achieved_goal(observation), "achieved_goal")
        return {"observation": observation, "achieved_goal": achieved, "desired_goal": self._goal.copy()}

    def _as_goal(self, value: Any, source: str) -> np.ndarray:
        goal = np.array(value, self._goal.dtype).ravel()
        if goal.shape != self._goal.shape:
            raise UsageError(
                f"{source} gave {goal.size} numbers, but sample_goal first gave {self._goal.size}. "
                "Both functions must give goals of one size."
            )
        return goal


class LatentGoalWrapper(gymnasium.Wrapper):
    """Replaces image goals with the means of an autoencoder's codes, and keeps the env's own reward.

    `autoencoder` has `latent_dim`, and `encode(images [n, ...])`, giving a mean, a deviation and a sample.
    The images travel in `info` as `original_achieved_goal` and `original_desired_goal`. Hindsight relabels
    them along with the codes, and the reward is computed from them.
    """

    def __init__(self, env: Any, autoencoder: Any) -> None:
        super().__init__(make_env(env))
        space = from_gym(self.env.observation_space)
        if not isinstance(space, Dict) or not all(isinstance(space.spaces.get(key), Box) for key in GOALS):
            raise UsageError(f"LatentGoalWrapper needs images as achieved_goal and desired_goal, not {space}.")
        if find_attribute(self.env, "compute_reward") is None:
            raise UsageError("LatentGoalWrapper needs an env with compute_reward(achieved, desired, info).")
        if not hasattr(autoencoder, "latent_dim") or not hasattr(autoencoder, "encode"):
            raise UsageError(f"The autoencoder needs latent_dim and encode(images), but is {autoencoder!r:.80}.")
        self.autoencoder = autoencoder
        code = Box(-np.inf, np.inf, (autoencoder.latent_dim,))
        self.observation_space = Dict([(key, code if key in GOALS else part) for key, part in space.items()])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        return self._encode(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._encode(observation, info)
        return observation, float(reward), terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """The env's reward for the images in `info`. The codes play no part."""
        return find_attribute(self.env, "compute_reward")(*_originals(info), info)

    @property
    def compute_terminated(self) -> Callable[..., Any]:
        """The env's test on the images in `info`. Absent where the env has none."""
        if find_attribute(self.env, "compute_terminated") is None:
            raise AttributeError(f"{self.env} has no compute_terminated.")
        return self._compute_terminated

    def _compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return find_attribute(self.env, "compute_terminated")(*_originals(info), info)

    def _encode(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        images = np.stack([observation[key] for key in GOALS])
        codes = np.array(self.autoencoder.encode(images)[0], np.float32)
        if codes.shape != (2, self.autoencoder.latent_dim):
            raise UsageError(
                f"The autoencoder's means for 2 images have the shape {codes.shape}, "
                f"not (2, latent_dim) = (2, {self.autoencoder.latent_dim})."
            )
        originals = {f"original_{key}": image for key, image in zip(GOALS, images, strict=True)}
        return {**observation, **dict(zip(GOALS, codes, strict=True))}, {**info, **originals}


def _originals(info: Any) -> list[np.ndarray]:
    """Both images, from one info, a dict of arrays or an array of dicts."""
    keys = [f"original_{key}" for key in GOALS]
    return [info[key] if isinstance(info, Mapping) else np.stack([row[key] for row in info]) for key in keys]
