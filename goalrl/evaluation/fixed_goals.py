"""Chosen goals in place of those that an env draws."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl import rows
from goalrl.envs.checker import inspect_env
from goalrl.envs.instances.instances import Instances
from goalrl.envs.instances.making import VectorView, layers
from goalrl.envs.scoring import goal_function
from goalrl.envs.tasks.task import Info, Reset, Step
from goalrl.errors import UsageError
from goalrl.evaluation.episodes import Acting, episode_seeds, play_episode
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
from goalrl.settings import signature
from goalrl.spaces.reading import EnvResult, copied, reset_env, step_env
from goalrl.trees import map_leaves

Test = Callable[[object, object, Info], object]
"""Of an achieved goal, a desired one and an info."""
_MOST_TRIAL_EPISODES = 20
_STEPS_TRIED_FOR_DENSITY = 20
_NEEDS_GOALS = (
    "goals needs an env with achieved_goal, desired_goal and compute_reward. Wrap it in a GoalWrapper, "
    "or choose its tasks with reset_options."
)
_NEEDS_A_TEST = (
    "Neither the env's reward nor a method of it agrees with its success flag, so nothing tells whether one of your "
    "goals is met. Pass success_fn(achieved_goal, desired_goal, info)."
)


class FixedGoal(gymnasium.Wrapper):
    """Rewards, success and endings are those of `goal`.

    Gymnasium has no way to set a goal, so the env keeps its own, and steps are relabelled as in hindsight.
    """

    def __init__(self, env: gymnasium.Env, goal: object, rules: "GoalRules") -> None:
        super().__init__(env)
        self._goal, self._rules = goal, rules

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, *_, info, _ = reset_env(self.env, seed, options)
        return self._show(observation), info

    def step(self, action: object) -> Step:
        observation, _, terminated, truncated, info, _ = step = step_env(self.env, action)
        rules, achieved = self._rules, observation[ACHIEVED]
        reward, ends = rules.reward(achieved, self._goal, info), rules.ends(achieved, self._goal, info)
        # An ending that the env's own goal caused is none for ours. Any other, such as a crash, stays.
        if terminated and rules.is_due_to(self._own_goal, step):
            terminated = False
            if not (ends or truncated) and any(isinstance(layer, VectorView) for layer in layers(self.env)):
                raise UsageError(
                    "The vector env met its own goal on the way to yours, and has reset itself. "
                    "To evaluate chosen goals, give one env, or a SyncVectorEnv without wrappers."
                )
        if rules.is_met:
            flags = [key for key in SUCCESS_KEYS if key in info] or SUCCESS_KEYS[:1]
            info = {**info, **dict.fromkeys(flags, bool(rules.is_met(achieved, self._goal, info)))}
        elif read_success(info) is not None:
            raise UsageError(_NEEDS_A_TEST)
        return self._show(observation), reward, terminated or ends, truncated, info

    def _show(self, observation: Info) -> Info:
        self._own_goal = copy.deepcopy(observation[DESIRED])
        return {**observation, DESIRED: copy.deepcopy(self._goal)}


class _Trial(NamedTuple):
    """A step towards the env's own goal."""

    achieved: object
    goal: object
    info: Info
    flag: bool | None
    terminated: bool
    is_last: bool


class _Recorder(gymnasium.Wrapper):
    """Keeps the steps of the latest episode."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, *_, info, _ = reset_env(self.env, seed, options)
        self.steps, self._goal = list[_Trial](), copied(observation[DESIRED])
        return observation, info

    def step(self, action: object) -> Step:
        step = step_env(self.env, action)
        seen, info = copied((step.observation, step.info))
        self.steps.append(_Trial(seen[ACHIEVED], self._goal, info, read_success(info), step.terminated, step.ended))
        self._goal = seen[DESIRED]
        # After a success, the goal in force may not be the one that is shown.
        return (*step[:3], step.truncated or bool(read_success(info)), step.info)


class GoalRules:
    """How an env would pay, judge and end a step under any goal.

    Under wrappers, a method may belong to a layer with other goals. So each counts only if it agrees with what the env
    does on its own goals, which `calibrate` finds out.
    """

    is_met: Test | None
    """None where a dense reward is all there is to go by."""

    def __init__(self, instances: Instances, success_fn: Test | None) -> None:
        views = (instances.outer, instances.first)
        if (env := next((view for view in views if goal_function(view, "compute_reward")), None)) is None:
            raise UsageError(_NEEDS_GOALS)
        self._reward = GoalFunction(goal_function(env, "compute_reward"), "compute_reward")  # type: ignore[arg-type]
        self._terminal = goal_function(env, "compute_terminated")
        self._given = success_fn and GoalFunction(success_fn, "success_fn").one
        self._method = _success_method(env)
        self._ends_when_met = False
        if success_fn is None:
            report, _ = inspect_env(instances, 0, (None, None, None))
            report.warnings.clear()  # They are about learning.
            report.enforce()

    def calibrate(self, policy: Acting, env: gymnasium.Env, options: Info | None) -> None:
        """Play the env's own goals until one is met. As in training, success ends nothing unless it is seen to."""
        recorder, steps = _Recorder(env), list[_Trial]()
        for seed in episode_seeds(2**33 - 1, _MOST_TRIAL_EPISODES):
            play_episode(policy, recorder, seed, copy.copy(options))
            steps += recorder.steps
            self.is_met = self._given or self._choose_test(recorder.steps)
            if successes := [step for step in recorder.steps if self._has_succeeded(step)]:
                self._ends_when_met = all(step.terminated for step in successes)
                break
        self.is_met = self._given or self._choose_test(steps)
        if any(self._function_ends(*step[:3]) and not step.terminated for step in steps):
            self._terminal = None

    def reward(self, achieved: object, goal: object, info: Info) -> float:
        read = set[str]()
        reward = self._reward.one(achieved, goal, info, read)
        if stale := read & {*SUCCESS_KEYS, *linked_keys(info).values()}:
            raise UsageError(
                f"compute_reward reads info[{min(stale)!r}], which belongs to the env's own goal, so it cannot judge "
                "other goals. Choose the env's tasks with reset_options."
            )
        return reward

    def ends(self, achieved: object, goal: object, info: Info) -> bool:
        if self._ends_when_met and self.is_met:
            return bool(self.is_met(achieved, goal, info))
        return self._function_ends(achieved, goal, info)

    def is_due_to(self, goal: object, ending: EnvResult) -> bool:
        step = _Trial(ending.observation[ACHIEVED], goal, ending.info, read_success(ending.info), True, True)
        return self._has_succeeded(step) or self._function_ends(*step[:3])

    def _has_succeeded(self, step: _Trial) -> bool:
        return bool(self.is_met and self.is_met(*step[:3])) if step.flag is None else step.flag

    def _function_ends(self, achieved: object, goal: object, info: Info) -> bool:
        with contextlib.suppress(NotImplementedError):  # Many envs inherit an abstract one.
            return self._terminal is not None and bool(self._terminal(*copy.deepcopy((achieved, goal)), info))
        return False

    def _choose_test(self, steps: list[_Trial]) -> Test | None:
        """The env's method, or else whether a sparse reward is at its best; whichever agrees with the env's flags."""
        tests: list[Test] = [self._method] if self._method else []
        if not any(self._is_dense(*step[:3]) for step in steps[:: math.ceil(len(steps) / _STEPS_TRIED_FOR_DENSITY)]):
            tests.append(self._pays_best)
        # A crash can happen on the goal itself, and some envs raise their flag only when time is up.
        flagged = [step for step in steps if step.flag or (step.flag is False and not step.terminated)]
        errors = [[step for step in flagged if bool(test(*step[:3])) != step.flag] for test in tests]
        sound = [
            (len(wrong), index) for index, wrong in enumerate(errors) if not any(s.flag or s.is_last for s in wrong)
        ]
        return tests[min(sound)[1]] if sound else None

    def _pays_best(self, achieved: object, goal: object, info: Info) -> bool:
        return math.isclose(self.reward(achieved, goal, info), self.reward(achieved, achieved, info))

    def _is_dense(self, achieved: object, goal: object, info: Info) -> bool:
        """Whether the reward takes more than the two values of a sparse one, between the goal and `achieved`."""
        places = (map_leaves(functools.partial(_partway, share), goal, achieved) for share in (0, 0.01, 0.5, 1))
        return len({self.reward(place, goal, info) for place in places}) > 2


def _partway(share: float, start: np.ndarray, end: ArrayLike) -> np.ndarray:
    """Whole numbers cannot move a little, so that share of them moves all the way."""
    start = np.asarray(start)
    if start.dtype.kind == "f":
        return (start + share * (np.asarray(end) - start)).astype(start.dtype)
    return np.where(np.arange(start.size).reshape(start.shape) < share * start.size, end, start)


def _success_method(env: gymnasium.Env) -> Test | None:
    """The test of two goals, and perhaps an info, that stands beside `compute_reward`."""
    owner = getattr(goal_function(env, "compute_reward"), "__self__", None)
    for name in SUCCESS_METHODS:
        if callable(method := getattr(owner, name, None)):
            count = len(signature(method).parameters)
            if count in (2, 3):
                return GoalFunction(method if count == 3 else lambda *goals: method(*goals[:2]), name).one
    return None


def checked_goals(env: gymnasium.Env, goals: object) -> list[object]:
    space = env.observation_space
    if not isinstance(space, gymnasium.spaces.Dict) or not is_goal_space(space):
        raise UsageError(_NEEDS_GOALS)
    if not isinstance(goals, Iterable) or isinstance(goals, str | Mapping) or not (listed := list(goals)):
        raise UsageError(f"goals must be a list of one goal or more, not {goals!r:.80}.")
    return [_checked_goal(space[DESIRED], goal, index) for index, goal in enumerate(listed)]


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
