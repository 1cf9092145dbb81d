"""Envs in OGBench's form: observations are flat, and a reset puts a whole goal observation in `info["goal"]`."""

import contextlib
from collections.abc import Iterator

import gymnasium
import numpy as np

from goalrl.envs.task import Reset, Step
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, is_goal_space, read_success

OGBENCH_FAMILIES = ("pointmaze", "antmaze", "humanoidmaze", "antsoccer", "cube", "scene", "puzzle", "powderworld")


class WholeStateGoals(gymnasium.Wrapper):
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
        self._draws = np.random.default_rng()
        self._space, self._goal = space, np.zeros(0)
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys((ACHIEVED, DESIRED, "observation"), space))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        self._draws = self._draws if seed is None else np.random.default_rng(seed)
        try:
            with _seeded(self.env.unwrapped, int(self._draws.integers(2**32))):
                observation, info = self.env.reset(seed=seed, options=options)
        except AssertionError as error:
            if not options:
                raise
            raise UsageError(f"The env refuses the reset options {options}: {error}") from error
        if "goal" not in info or np.shape(info["goal"]) != self._space.shape:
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


@contextlib.contextmanager
def _seeded(env: gymnasium.Env, seed: int) -> Iterator[None]:
    """OGBench's resets draw on NumPy's global generator, and take a few random actions, whatever their seed."""
    outer, space, step = np.random.get_state(), env.action_space, env.step
    own = space.np_random.bit_generator.state
    np.random.seed(seed)
    space.seed(seed)
    if is_made_anew := type(env).__module__.startswith("ogbench.manipspace"):  # Their space is new at each use.
        vars(env)["step"] = lambda _: step(space.sample())
    try:
        yield
    finally:
        np.random.set_state(outer)
        space.np_random.bit_generator.state = own
        if is_made_anew:
            del vars(env)["step"]


def with_ogbench_goals(env: gymnasium.Env) -> gymnasium.Env:
    """The env itself, or a wrapper if it is one of OGBench's that sets whole observations as goals."""
    inner = env.unwrapped
    if not type(inner).__module__.startswith("ogbench.") or not isinstance(env.observation_space, gymnasium.spaces.Box):
        return env
    is_other = getattr(inner, "_reward_task_id", None) is not None or getattr(inner, "_use_oracle_rep", False)
    return env if is_other or getattr(inner, "_mode", "task") != "task" else WholeStateGoals(env)


def with_goals_for(policy: object, env: gymnasium.Env) -> gymnasium.Env:
    """The env itself, or a wrapper if its flat observations are what this policy takes as goals."""
    space = getattr(getattr(policy, "env_spec", env), "observation_space", env.observation_space)
    shape = env.observation_space.shape
    is_whole = shape is not None and is_goal_space(space) and all(part.shape == shape for part in space.values())  # type: ignore[union-attr]
    return WholeStateGoals(env) if is_whole else env
