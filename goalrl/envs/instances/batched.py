"""Batched simulators that are no gymnasium vector envs, though they work like one."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

_MARKS = ("num_envs", "single_observation_space", "single_action_space")


def as_vector(made: object) -> VectorEnv | None:
    """None if it is not a batch of envs."""
    if isinstance(made, VectorEnv):
        return made
    inner = getattr(made, "unwrapped", made)
    return Batched(made) if all(hasattr(inner, mark) for mark in (*_MARKS, "step", "reset")) else None


class Batched(VectorEnv):
    """A simulator with `num_envs` and the spaces of a single env, such as Isaac Lab's, as a vector env."""

    def __init__(self, env: Any) -> None:
        self.env, inner = env, getattr(env, "unwrapped", env)
        self.num_envs, self.single_observation_space, self.single_action_space = (getattr(inner, m) for m in _MARKS)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata, self.spec = dict(getattr(inner, "metadata", {})), getattr(inner, "spec", None)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**arguments)

    def step(self, actions: object) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self.env.step(actions)

    def close_extras(self, **arguments: object) -> None:
        getattr(self.env, "close", lambda: None)()


def declared_limit(layer: VectorEnv | gymnasium.Env) -> int | None:
    """The time limit of a batched simulator, under the names that libraries give it."""
    spec = getattr(layer, "spec", None)
    owners = [layer, spec, getattr(spec, "config", None)]
    limits = (getattr(owner, name, None) for owner in owners for name in ("max_episode_steps", "max_episode_length"))
    return next((limit for limit in limits if isinstance(limit, int) and 0 < limit < 2**31 - 1), None)
