"""Chosen goals in place of those that an env draws."""

import contextlib
import copy
import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl import rows
from goalrl.envs.scoring import goal_function
from goalrl.envs.task import Step
from goalrl.errors import UsageError
from goalrl.goals.fields import (
    ACHIEVED,
    DESIRED,
    SUCCESS_KEYS,
    SUCCESS_METHODS,
    is_goal_space,
    linked_keys,
    read_success,
)
from goalrl.goals.functions import GoalFunction
from goalrl.spaces.reading import reset_env, step_env
from goalrl.trees import map_leaves

Info = dict[str, object]


class FixedGoals(gymnasium.Wrapper):
    """Each reset takes the next goal. Rewards, success and endings are those of that goal.

    Gymnasium has no way to set a goal, so the env keeps its own, and steps are relabelled as in hindsight.
    """

    def __init__(self, env: gymnasium.Env, goals: object, success_fn: Callable[..., object] | None) -> None:
        super().__init__(env)
        space, reward = env.observation_space, goal_function(env, "compute_reward")
        if not isinstance(space, gymnasium.spaces.Dict) or not is_goal_space(space) or reward is None:
            raise UsageError(
                "goals needs an env with achieved_goal, desired_goal and compute_reward. Wrap it in a GoalWrapper, "
                "or choose its tasks with reset_options."
            )
        if not isinstance(goals, Iterable) or isinstance(goals, str | Mapping) or not (listed := list(goals)):
            raise UsageError(f"goals must be a list of one goal or more, not {goals!r:.80}.")
        self.goals = [_checked_goal(space[DESIRED], goal, index) for index, goal in enumerate(listed)]
        self._turns = itertools.cycle(self.goals)
        self._reward = GoalFunction(reward, "compute_reward")
        self._terminal = goal_function(env, "compute_terminated")
        test = _success_method(reward) if success_fn is None else success_fn
        self._success = None if test is None else GoalFunction(test, "success_fn")
        self._can_judge, self._heeds_goals = True, False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        observation, *_, info, _ = reset_env(self.env, seed, options)
        self._goal = next(self._turns)
        return self._show(observation), info

    def step(self, action: object) -> Step:
        observation, _, terminated, truncated, info, _ = step_env(self.env, action)
        achieved, flag, read = observation[ACHIEVED], read_success(info), set[str]()
        reward = self._reward.one(achieved, self._goal, info, read)
        if stale := read & {*SUCCESS_KEYS, *linked_keys(info).values()}:
            raise UsageError(
                f"compute_reward reads info[{min(stale)!r}], which belongs to the env's own goal, so it cannot judge "
                "other goals. Choose the env's tasks with reset_options."
            )
        if not self._heeds_goals:
            rewards = {reward, *(self._reward.one(achieved, goal, info) for goal in (achieved, self._own_goal))}
            self._heeds_goals = len(rewards) > 1
        if self._success is None and not (self._heeds_goals or flag) and (terminated or truncated):
            raise UsageError(
                "compute_reward paid the same for any goal throughout an episode, so it cannot judge yours. Compute "
                "it from its two goals, not from the env's state or a distance in info; or pass success_fn."
            )
        self._can_judge = self._can_judge and (self._success is not None or not self._is_dense(achieved, info))
        if not self._can_judge and flag is not None:
            raise UsageError(
                "The env's reward is dense, so it does not tell whether one of your goals is met. "
                "Pass success_fn(achieved_goal, desired_goal, info)."
            )
        # An ending that the env's own goal caused is none for ours. Any other, such as a crash, stays.
        own_ending = terminated and self._ends(achieved, self._own_goal, info)
        if terminated and not own_ending and (self._is_met(achieved, self._own_goal, info) if flag is None else flag):
            own_ending = True
            warnings.warn(
                "The env ends when its own goal is met, but has no compute_terminated that says so. Episodes do "
                "not end at your goals, so read any_success_rate, or give the env that method.",
                stacklevel=1,
            )
        terminated = (terminated and not own_ending) or self._ends(achieved, self._goal, info)
        if self._can_judge:
            flags = [key for key in SUCCESS_KEYS if key in info] or SUCCESS_KEYS[:1]
            info = {**info, **dict.fromkeys(flags, self._is_met(achieved, self._goal, info))}
        return self._show(observation), reward, terminated, truncated, info

    def _show(self, observation: Info) -> Info:
        self._own_goal = copy.deepcopy(observation[DESIRED])
        return {**observation, DESIRED: copy.deepcopy(self._goal)}

    def _is_met(self, achieved: object, goal: object, info: Info) -> bool:
        if self._success is not None:
            return bool(self._success.one(achieved, goal, info))
        return math.isclose(self._reward.one(achieved, goal, info), self._reward.one(achieved, achieved, info))

    def _ends(self, achieved: object, goal: object, info: Info) -> bool:
        with contextlib.suppress(NotImplementedError):  # Many envs inherit an abstract one.
            return self._terminal is not None and bool(self._terminal(*copy.deepcopy((achieved, goal)), info))
        return False

    def _is_dense(self, achieved: object, info: Info) -> bool:
        """Whether the reward takes more than the two values of a sparse one, between the goal and `achieved`."""
        places = (map_leaves(functools.partial(_partway, share), self._goal, achieved) for share in (0, 0.01, 0.5, 1))
        return len({self._reward.one(place, self._goal, info) for place in places}) > 2


def _partway(share: float, start: np.ndarray, end: ArrayLike) -> np.ndarray:
    """Whole numbers cannot move a little, so that share of them moves all the way."""
    if start.dtype.kind == "f":
        return (start + share * (np.asarray(end) - start)).astype(start.dtype)
    return np.where(np.arange(start.size).reshape(start.shape) < share * start.size, end, start)


def _success_method(reward: Callable[..., object]) -> Callable[..., object] | None:
    """The test of two goals, and perhaps an info, that stands beside `compute_reward`."""
    for name in SUCCESS_METHODS:
        if callable(method := getattr(getattr(reward, "__self__", None), name, None)):
            count = len(inspect.signature(method).parameters)
            if count in (2, 3):
                return lambda *arguments: method(*arguments[:count])
    return None


def _checked_goal(space: gymnasium.Space, goal: object, index: int) -> object:
    """In the space's dtypes. It may lie outside a Box's bounds, as in a test of generalisation."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            columns = rows.to_columns(space, goal, DESIRED)
        for name, leaf in rows.leaf_spaces(space, DESIRED).items():
            if columns[name].ndim == 0 and leaf.shape == (1,):
                columns[name] = columns[name][None]
            fits = isinstance(leaf, gymnasium.spaces.Box) or leaf.contains(columns[name])
            if columns[name].shape != leaf.shape or not fits or not np.isfinite(columns[name]).all():
                raise ValueError(name)
        converted = rows.from_columns(space, columns, DESIRED)
        map_leaves(_refuse_rounding, converted, goal)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(
            f"goals[{index}] is {goal!r:.80}, which is no goal of the env's {space}. Give a list of such goals."
        ) from None
    return converted


def _refuse_rounding(converted: np.ndarray, given: ArrayLike) -> None:
    if converted.dtype.kind != "f" and np.any(converted != np.asarray(given)):
        raise ValueError(given)
