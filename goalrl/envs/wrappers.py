"""Wrappers that give an env goals, or give its goals another form."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.instances.making import find_attribute, make_env
from goalrl.envs.selectors import Selector, check_selector, select, space_without, without
from goalrl.envs.tasks.task import Info, Step
from goalrl.errors import UsageError
from goalrl.goals.fields import SUCCESS_METHODS, read_success
from goalrl.settings import signature
from goalrl.spaces import Box, Dict, from_gym
from goalrl.spaces.base import as_numbers
from goalrl.spaces.reading import copied, reset_env, step_env
from goalrl.stored.migrations import restore_attributes

GOALS = ("achieved_goal", "desired_goal")
Infos = Mapping[str, object] | np.ndarray
"""One info, a dict of arrays or an array of dicts."""


class GoalWrapper(gymnasium.Wrapper):
    """Turns an env into a goal env, with new goals from `sample_goal(rng)`, or its own that `desired_goal` finds.

    `achieved_goal`, `desired_goal` and `observation` are each a key of the observation or of `info`, an attribute of
    the env, a slice or a list of positions in a flat observation, or a function of `(observation)` or
    `(observation, info)`.

    A new goal pays 0 within `tolerance`, else -1, in place of the env's reward. With its own goal an env keeps its
    reward, if its `compute_reward` or `reward_fn` gives that for any goal, and its success flag; `tolerance` supplies
    what it lacks. The env's endings stay, and `terminate_on_success=True` adds one within the tolerance.
    """

    __setstate__ = restore_attributes
    _holds_goal = False
    """Whether the goal can be read at every step, as one in `info` need not be."""

    def __init__(
        self,
        env: object,
        *,
        achieved_goal: Selector,
        sample_goal: Callable[[np.random.Generator], ArrayLike] | None = None,
        tolerance: float | None = None,
        terminate_on_success: bool = False,
        desired_goal: Selector | None = None,
        observation: Selector | None = None,
        reward_fn: Callable[..., np.ndarray] | None = None,
    ) -> None:
        if (sample_goal is None) == (desired_goal is None) or not (sample_goal is None or callable(sample_goal)):
            raise UsageError(
                "GoalWrapper needs two functions, achieved_goal(observation) and sample_goal(rng); or, for an env "
                "with a goal of its own, desired_goal in place of sample_goal."
            )
        if reward_fn is not None and (desired_goal is None or not callable(reward_fn)):
            raise UsageError("reward_fn(achieved_goal, desired_goal, info) is a function that goes with desired_goal.")
        super().__init__(make_env(env))
        self._achieved_goal = check_selector("achieved_goal", achieved_goal)
        self._sample_goal, self._terminate_on_success = sample_goal, terminate_on_success
        self._desired_goal = None if desired_goal is None else check_selector("desired_goal", desired_goal)
        self._observation = None if observation is None else check_selector("observation", observation)
        self._own_reward = None
        if desired_goal is not None:
            own = find_attribute(self.env, "compute_reward")
            self._own_reward = reward_fn or (own if _takes_three(own) else None)
        is_needed = tolerance is not None or self._own_reward is None or terminate_on_success
        if is_needed and not (isinstance(tolerance, int | float | np.number) and 0 <= float(tolerance) < np.inf):
            other_way = " Or pass reward_fn, to keep the env's reward." * (desired_goal is not None and not reward_fn)
            raise UsageError(f"tolerance must be a distance from 0 up, not {tolerance!r}.{other_way}")
        self.tolerance = tolerance
        self._declare_spaces()

    def _declare_spaces(self) -> None:
        """What an env's own goal looks like is known only after a reset."""
        inner = self.env.observation_space
        first = self._reset_inner() if self._sample_goal is None or self._observation is not None else (None, {})
        if self._sample_goal is not None:
            example = np.ravel(self._sample_goal(np.random.default_rng(0)))
        else:
            example = np.atleast_1d(select("desired_goal", self._desired_goal, self.env, *first))
        if example.dtype.kind not in "biuf":
            raise UsageError(f"A goal must be a number or an array of numbers, not {example!r:.80}.")
        goal: gymnasium.Space = _unbounded(example)
        declared = [self._declared(key) for key in (self._achieved_goal, self._desired_goal)]
        if declared[0] is not None and declared[0] == declared[1]:  # Images and categories stay what they are.
            goal = declared[0]
        self._goal = np.zeros(goal.shape or (), goal.dtype)
        if self._observation is None:
            rest = space_without(inner, self._desired_goal)
        elif (own := self._declared(self._observation)) is not None:
            rest = own
        else:
            rest = _unbounded(self._chosen(*first))
        self.observation_space = Dict({**dict.fromkeys(GOALS, goal), "observation": rest})

    def _declared(self, selector: Selector | None) -> gymnasium.Space | None:
        """The env's space for it, if it is a key of the observation."""
        inner = self.env.observation_space
        keyed = inner.spaces if isinstance(inner, gymnasium.spaces.Dict) else {}
        return keyed.get(selector) if isinstance(selector, str) else None

    def _reset_inner(self, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        result = reset_env(self.env, seed, options)
        return copied(result.observation), result.info

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        inner, info = self._reset_inner(seed, options)
        if self._sample_goal is None:
            self._holds_goal = isinstance(self._desired_goal, str) and self._desired_goal not in info
            self._goal = self._as_goal(
                select("desired_goal", self._desired_goal, self.env, inner, info), "desired_goal"
            )
        else:
            # The env's own generator: a second one with the same seed would draw the start again as the goal.
            self._goal = self._as_goal(self._sample_goal(self.np_random), "sample_goal")
        return self._observe(inner, info), info

    def step(self, action: object) -> Step:
        inner, reward, terminated, truncated, info, _ = step_env(self.env, action)
        inner, pursued = copied(inner), self._goal
        if self._desired_goal is not None:  # An info may show the goal only when it is new.
            default = None if self._holds_goal else pursued
            shown = select("desired_goal", self._desired_goal, self.env, inner, info, default)
            self._goal = self._as_goal(shown, "desired_goal")
        observation = self._observe(inner, info)
        if self.tolerance is not None:
            is_met = bool(self._is_met(observation["achieved_goal"], pursued))
            reward = is_met - 1 if self._own_reward is None else reward
            terminated = terminated or (is_met and self._terminate_on_success)
            if self._desired_goal is None or read_success(info) is None:
                info = {**info, "is_success": is_met}
        return observation, float(reward), bool(terminated), truncated, info

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        """The env's own reward; or else 0 where the goals, which may be batches, are within the tolerance, else -1."""
        if self._own_reward is not None:
            return self._own_reward(achieved_goal, desired_goal, {} if info is None else info)
        return self._is_met(achieved_goal, desired_goal).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        """Within the tolerance, if success ends episodes. An env with its own goal may have a test of its own."""
        if self._terminate_on_success:
            return self._is_met(achieved_goal, desired_goal)
        if self._desired_goal is not None and (own := find_attribute(self.env, "compute_terminated")) is not None:
            return own(achieved_goal, desired_goal, {} if info is None else info)
        return np.zeros(np.shape(achieved_goal)[: np.ndim(achieved_goal) - self._goal.ndim], bool)

    @property
    def _is_success(self) -> Callable[..., object] | None:
        """By which an evaluation judges other goals."""
        if self.tolerance is not None:
            return self._is_met
        return next(filter(callable, (find_attribute(self.env, name) for name in SUCCESS_METHODS)), None)

    def _is_met(self, achieved_goal: ArrayLike, desired_goal: ArrayLike) -> np.ndarray:
        gap = np.subtract(achieved_goal, desired_goal, dtype=None if self._goal.dtype.kind == "f" else float)
        return np.linalg.norm(gap.reshape(*gap.shape[: gap.ndim - self._goal.ndim], -1), axis=-1) <= self.tolerance

    def _observe(self, inner: object, info: Info) -> dict[str, Any]:
        """The env's own goal is taken out of `observation`, where hindsight would leave it stale."""
        achieved = self._as_goal(select("achieved_goal", self._achieved_goal, self.env, inner, info), "achieved_goal")
        if self._observation is None:
            rest = without(inner, self._desired_goal)
        elif self._declared(self._observation) is not None:
            rest = select("observation", self._observation, self.env, inner, info)
        else:
            rest = self._chosen(inner, info)
        return {"observation": rest, "achieved_goal": achieved, "desired_goal": self._goal.copy()}

    def _chosen(self, inner: object, info: Info) -> np.ndarray:
        chosen = np.atleast_1d(
            as_numbers(select("observation", self._observation, self.env, inner, info), "observation")
        )
        return chosen.astype(_float_type(chosen))

    def _as_goal(self, value: ArrayLike, source: str) -> np.ndarray:
        goal = np.array(value, self._goal.dtype)
        if goal.size != self._goal.size:
            first = "desired_goal" if self._sample_goal is None else "sample_goal"
            raise UsageError(
                f"{source} gave {goal.size} numbers, but {first} first gave {self._goal.size}. "
                "Both must give goals of one size."
            )
        return goal.reshape(self._goal.shape)


def _takes_three(function: Callable[..., object] | None) -> bool:
    """Meta-World's `compute_reward`, for one, takes an action and an observation, and no goals."""
    try:
        return function is not None and bool(signature(function).bind(None, None, None))
    except TypeError:
        return False
    except ValueError:  # It is compiled.
        return True


def _float_type(example: np.ndarray) -> type[np.floating]:
    return np.float32 if example.dtype == np.float32 else np.float64


def _unbounded(example: np.ndarray) -> Box:
    return Box(-np.inf, np.inf, example.shape, _float_type(example))


class Autoencoder(Protocol):
    latent_dim: int

    def encode(self, images: np.ndarray, /) -> tuple[ArrayLike, ...]: ...


class LatentGoalWrapper(gymnasium.Wrapper):
    """Replaces image goals with the means of an autoencoder's codes, and keeps the env's own reward.

    `autoencoder` has `latent_dim`, and `encode(images [n, ...])`, giving a mean, a deviation and a sample.
    The images travel in `info` as `original_achieved_goal` and `original_desired_goal`. Hindsight relabels
    them along with the codes, and the reward is computed from them.
    """

    def __init__(self, env: object, autoencoder: Autoencoder) -> None:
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

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        return self._encode(*self.env.reset(seed=seed, options=options))

    def step(self, action: object) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._encode(observation, info)
        return observation, float(reward), terminated, truncated, info

    def compute_reward(self, achieved_goal: object, desired_goal: object, info: Infos) -> np.ndarray:
        """The env's reward for the images in `info`. The codes play no part."""
        return find_attribute(self.env, "compute_reward")(*_originals(info), info)

    @property
    def compute_terminated(self) -> Callable[..., np.ndarray]:
        """The env's test on the images in `info`. Absent where the env has none."""
        if find_attribute(self.env, "compute_terminated") is None:
            raise AttributeError(f"{self.env} has no compute_terminated.")
        return self._compute_terminated

    def _compute_terminated(self, achieved_goal: object, desired_goal: object, info: Infos) -> np.ndarray:
        return find_attribute(self.env, "compute_terminated")(*_originals(info), info)

    def _encode(self, observation: Mapping[str, np.ndarray], info: Info) -> tuple[object, Info]:
        images = np.stack([observation[key] for key in GOALS])
        codes = np.array(self.autoencoder.encode(images)[0], np.float32)
        if codes.shape != (2, self.autoencoder.latent_dim):
            raise UsageError(
                f"The autoencoder's means for 2 images have the shape {codes.shape}, "
                f"not (2, latent_dim) = (2, {self.autoencoder.latent_dim})."
            )
        originals = {f"original_{key}": image for key, image in zip(GOALS, images, strict=True)}
        return {**observation, **dict(zip(GOALS, codes, strict=True))}, {**info, **originals}


def _originals(info: Infos) -> list[object]:
    """Both images."""
    keys = [f"original_{key}" for key in GOALS]
    return [info[key] if isinstance(info, Mapping) else np.stack([row[key] for row in info]) for key in keys]
