"""Envs in OGBench's form: observations are flat, and a reset puts a whole goal observation in `info["goal"]`."""

import gymnasium
import numpy as np

from goalrl.envs.task import Reset, Step
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, read_success

OGBENCH_FAMILIES = ("pointmaze", "antmaze", "humanoidmaze", "antsoccer", "cube", "scene", "puzzle", "powderworld")


class WholeStateGoals(gymnasium.Wrapper):
    """The observation is also the achieved goal. A step pays 0 if the env calls it a success, and else -1.

    There is no `compute_reward`, so in hindsight a goal is met only at the step that it was taken from.
    """

    has_whole_state_goals = True

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Box):
            raise UsageError(f"The env has neither the goal keys nor flat observations, but {space}. Use a GoalWrapper.")
        if space.dtype == np.float64:  # As in the datasets.
            space = gymnasium.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        self._space, self._goal = space, np.zeros(space.shape, space.dtype)
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys((ACHIEVED, DESIRED, "observation"), space))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        # OGBench's resets also draw on NumPy's global generator, and on the action space's.
        outer = np.random.get_state()
        if seed is not None:
            self._draws = np.random.default_rng(seed)
        own = int(vars(self).setdefault("_draws", np.random.default_rng()).integers(2**32))
        np.random.seed(own)
        self.env.action_space.seed(own)
        try:
            observation, info = self.env.reset(seed=seed, options=options)
        except AssertionError as error:
            if not options:
                raise
            raise UsageError(f"The env refuses the reset options {options}: {error}") from error
        finally:
            np.random.set_state(outer)
        if np.shape(info.get("goal")) != self._space.shape:
            raise UsageError(
                f"Where goals are whole observations, a reset must give one, of the shape {self._space.shape}, as "
                f"info['goal']. This env's info has the keys {list(info)}. Add it, or use a GoalWrapper."
            )
        self._goal = np.array(info["goal"], self._space.dtype)
        return self._observe(observation), info

    def step(self, action: object) -> Step:
        observation, _, terminated, truncated, info = self.env.step(action)
        return self._observe(observation), bool(read_success(info)) - 1.0, bool(terminated), bool(truncated), info

    def _observe(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        state = np.array(observation, self._space.dtype)
        return {ACHIEVED: state, DESIRED: self._goal.copy(), "observation": state.copy()}


def with_ogbench_goals(env: gymnasium.Env) -> gymnasium.Env:
    """The env itself, or a wrapper if it is one of OGBench's that sets whole observations as goals."""
    inner = env.unwrapped
    if not type(inner).__module__.startswith("ogbench.") or not isinstance(env.observation_space, gymnasium.spaces.Box):
        return env
    is_other = getattr(inner, "_reward_task_id", None) is not None or getattr(inner, "_use_oracle_rep", False)
    return env if is_other or getattr(inner, "_mode", "task") != "task" else WholeStateGoals(env)
