"""Envs in OGBench's form: observations are flat, and a reset puts a whole goal observation in `info["goal"]`."""

import gymnasium
import numpy as np

from goalrl.envs.instances.repeatable import Repeatable, is_ogbench
from goalrl.envs.tasks.task import Reset, Step
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, is_goal_space, read_success

OGBENCH_FAMILIES = ("pointmaze", "antmaze", "humanoidmaze", "antsoccer", "cube", "scene", "puzzle", "powderworld")


class WholeStateGoals(Repeatable):
    """The observation is also the achieved goal. A step pays 0 if the env calls it a success, and else -1.

    There is no `compute_reward`, so in hindsight a goal is met only at the step that it was taken from.
    """

    has_whole_state_goals = True

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        if space.shape is None:
            raise UsageError(
                f"The env has neither the goal keys nor flat observations, but {space}. Use a GoalWrapper."
            )
        if isinstance(space, gymnasium.spaces.Box) and space.dtype == np.float64:  # As in the datasets.
            space = gymnasium.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        self._space, self._goal = space, np.zeros(0)
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys((ACHIEVED, DESIRED, "observation"), space))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        try:
            observation, info = super().reset(seed=seed, options=options)
        except AssertionError as error:
            if not options:
                raise
            raise UsageError(f"The env refuses the reset options {options}: {error}") from error
        if "goal" not in info or np.asarray(info["goal"]).shape != self._space.shape:
            raise UsageError(
                f"Where goals are whole observations, a reset must give one, of the shape {self._space.shape}, as "
                f"info['goal']. This env's info has the keys {list(info)}. Add it, or use a GoalWrapper."
            )
        self._goal = np.array(info["goal"], self._space.dtype)
        return self._observe(observation), info

    def step(self, action: object) -> Step:
        observation, _, terminated, truncated, info = super().step(action)
        return self._observe(observation), bool(read_success(info)) - 1.0, bool(terminated), bool(truncated), info

    def _observe(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        state = np.array(observation, self._space.dtype)
        return {ACHIEVED: state, DESIRED: self._goal.copy(), "observation": state.copy()}


def with_ogbench_goals(env: gymnasium.Env) -> gymnasium.Env:
    """One of OGBench's envs as one that repeats, with the goal keys if it sets whole observations as goals."""
    if (
        not is_ogbench(env)
        or isinstance(env, Repeatable)
        or not isinstance(env.observation_space, gymnasium.spaces.Box)
    ):
        return env
    inner = env.unwrapped
    is_other = getattr(inner, "_reward_task_id", None) is not None or getattr(inner, "_use_oracle_rep", False)
    return Repeatable(env) if is_other or getattr(inner, "_mode", "task") != "task" else WholeStateGoals(env)


def with_goals_for(policy: object, env: gymnasium.Env) -> gymnasium.Env:
    """The env itself, or a wrapper if its flat observations are what this policy takes as goals."""
    space = getattr(getattr(policy, "env_spec", env), "observation_space", env.observation_space)
    shape = env.observation_space.shape
    is_whole = shape is not None and is_goal_space(space) and all(part.shape == shape for part in space.values())  # type: ignore[union-attr]
    return WholeStateGoals(env) if is_whole else env
