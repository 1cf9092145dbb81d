"""The env that scripts build their parts from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np

from goalrl.envs.instances.making import episode_limit, make_env
from goalrl.envs.scoring import goal_function
from goalrl.envs.tasks.task import Reset
from goalrl.errors import UsageError
from goalrl.spaces import Box
from goalrl.spaces.reading import step_env
from goalrl.spec import EnvSpec


class EnvStep(NamedTuple):
    """What one step gives."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class GymEnv:
    """Any gymnasium env, with an `EnvSpec`, spaces that flatten, and `compute_reward` on top of its wrappers.

    `env_or_id` may also be a function that makes an env.
    """

    def __init__(
        self,
        env_or_id: object,
        max_episode_length: int | None = None,
        *,
        env_kwargs: Mapping[str, object] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._env = make_env(
            env_or_id, env_kwargs=env_kwargs, max_episode_length=max_episode_length, render_mode=render_mode
        )
        self.spec = EnvSpec(self._env.observation_space, self._env.action_space, episode_limit(self._env))
        self.observation_space = self.spec.observation_space
        self.action_space = self.spec.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        """Start an episode: gives the observation and info."""
        return self._env.reset(seed=seed, options=options)

    def step(self, action: object) -> EnvStep:
        """Act. A bare number will do where the action has one element."""
        is_bare = np.isscalar(action) or getattr(action, "shape", None) == ()
        if is_bare and isinstance(self.action_space, Box) and self.action_space.flat_dim == 1:
            action = np.full(self.action_space.shape, action, self.action_space.dtype)
        return EnvStep(*step_env(self._env, action)[:5])

    def render(self) -> object:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def compute_reward(self, achieved_goal: object, desired_goal: object, info: object = None) -> np.ndarray:
        """The env's own reward for one goal, or for a batch if it takes batches."""
        return self._call("compute_reward", achieved_goal, desired_goal, info)

    @property
    def compute_terminated(self) -> Callable[..., np.ndarray]:
        """The env's own test for the end of the task. Absent where the env has none."""
        if goal_function(self._env, "compute_terminated") is None:
            raise AttributeError(f"{self._env} has no compute_terminated.")
        return self._compute_terminated

    def _compute_terminated(self, achieved_goal: object, desired_goal: object, info: object = None) -> np.ndarray:
        return self._call("compute_terminated", achieved_goal, desired_goal, info)

    def _call(self, name: str, achieved_goal: object, desired_goal: object, info: object) -> np.ndarray:
        function = goal_function(self._env, name)
        if function is None:
            raise UsageError(f"{self._env} has no {name}. Give it one, or wrap it in a GoalWrapper.")
        return function(achieved_goal, desired_goal, {} if info is None else info)

    def to_gymnasium(self) -> gymnasium.Env:
        """The gymnasium env inside, with the time limit on it."""
        for name in ("reset", "step", "compute_reward"):
            if getattr(type(self), name) is not getattr(GymEnv, name):
                raise UsageError(
                    f"{type(self).__name__} overrides {name}, which training would pass by. "
                    "Move that change into a gymnasium.Wrapper, and give the wrapped env to GymEnv."
                )
        return self._env

    def __getstate__(self) -> bytes:
        # Wrappers often hold lambdas, which plain pickle refuses.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))
