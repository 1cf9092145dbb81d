"""The columns that an env's observations and actions become, and the checks on their way into a row."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import ACTION, FLAGS, Batch, Row, leaf_spaces, observation_name, to_columns

LOG_PREFIX = "log/"


class Outcome(NamedTuple):
    """What one env gave on a step or, with `is_first`, on a reset."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Mapping[str, Any]
    is_first: bool = False

    @classmethod
    def of_reset(cls, observation: Any, info: Mapping[str, Any]) -> "Outcome":
        return cls(observation, 0.0, False, False, info, is_first=True)


def row_spaces(env: Any) -> tuple[dict[str, gymnasium.Space], dict[str, gymnasium.Space]]:
    """`obs_space` and `act_space`: the space of each column that `policy` is given, and that it gives back.

    `obs_space` has the observation's keys, `reward` and the three flags, but no `log/` keys. For a vector
    env, both describe one of its envs.
    """
    layout = Layout(env)
    return layout.obs_space, layout.act_space


def split_logs(values: Mapping[str, Any]) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The entries without, and those with, a key that starts with `log/`."""
    logs = {key: values[key] for key in values if isinstance(key, str) and key.startswith(LOG_PREFIX)}
    return ({key: values[key] for key in values if key not in logs} if logs else values), logs


class Layout:
    """Turns one env's outcomes, and a policy's outputs, into checked copies in the spaces' dtypes."""

    def __init__(self, env: Any) -> None:
        is_vector = isinstance(env, gymnasium.vector.VectorEnv)
        self.observation_space = env.single_observation_space if is_vector else env.observation_space
        self.action_space = env.single_action_space if is_vector else env.action_space
        self._name = observation_name(self.observation_space)
        self.act_space = leaf_spaces(self.action_space, ACTION)
        observed, logged = split_logs(leaf_spaces(self.observation_space, self._name))
        for key, space in {**observed, **self.act_space}.items():
            if space.shape is None:
                raise UsageError(f"{key!r} has no fixed shape: {space}. Wrap the env to give it an array.")
        for key in observed:
            if key in ("reward", "stepid", *FLAGS) or key.partition("/")[0] == ACTION:
                raise UsageError(
                    f"The observation's key {key!r} is the name of one of the loop's own columns. "
                    "Rename it in the env or in a wrapper."
                )
        self.obs_space = {
            **observed,
            "reward": gymnasium.spaces.Box(-np.inf, np.inf, (), np.float32),
            **{flag: gymnasium.spaces.Box(0, 1, (), np.bool_) for flag in FLAGS},
        }
        self._logged = list(logged)
        self._shapes = {key: space.shape for key, space in {**observed, **self.act_space}.items()}

    def observe(self, outcome: Outcome, env: int, step: int) -> tuple[Row, Mapping[str, Any], dict[str, Any]]:
        """A row that still lacks its action, the `info` for the buffer, and the `log/` entries."""
        row: dict[str, Any] = to_columns(self.observation_space, outcome.observation, self._name)
        info, logs = split_logs(outcome.info)
        for key in self._logged:
            logs[key] = row.pop(key)
        for key, value in row.items():
            if value.shape != self._shapes[key]:
                raise UsageError(
                    f"Env {env} gave {key!r} the shape {value.shape} at step {step}, but its space says "
                    f"{self._shapes[key]}. Make the two agree."
                )
            if _has_nan(value):
                raise _not_a_number(f"Env {env} gave NaN in {key!r} at step {step}.", "env")
        reward = outcome.reward.item() if isinstance(outcome.reward, np.ndarray) else outcome.reward
        if not math.isfinite(reward):
            value = "NaN" if math.isnan(reward) else reward
            raise _not_a_number(f"Env {env} gave {value} in 'reward' at step {step}.", "env")
        row["reward"] = np.float32(reward)
        row["is_first"] = np.True_ if outcome.is_first else np.False_
        row["is_last"] = np.True_ if outcome.terminated or outcome.truncated else np.False_
        row["is_terminal"] = np.True_ if outcome.terminated else np.False_
        return row, info, logs

    def check_actions(self, actions: Batch, envs: int, step: int) -> Batch:
        """The policy's actions as `[envs, ...]` columns."""
        columns = {}
        for key, space in self.act_space.items():
            shape = (envs, *self._shapes[key])
            try:
                value = np.asarray(actions[key]).reshape(shape)
            except (KeyError, IndexError, TypeError, ValueError):
                raise UsageError(
                    f"The agent's policy must give a dict of actions with {key!r} in the shape {shape}, "
                    f"not {actions!r}."
                ) from None
            if _has_nan(value):
                raise _not_a_number(f"The agent gave NaN in {key!r} at step {step}.", "agent's settings")
            columns[key] = value.astype(space.dtype)
        return columns


def _has_nan(value: np.ndarray) -> bool:
    # A sum of squares is NaN only if a term is, and takes a third of the time of isnan(value).any().
    return value.dtype.kind == "f" and math.isnan(np.vdot(value, value))


def _not_a_number(cause: str, culprit: str) -> UsageError:
    return UsageError(f"{cause} The buffer and the last checkpoint do not hold it. Mend the {culprit}.")
