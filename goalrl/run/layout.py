"""The columns that an env's observations and actions become."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from goalrl.errors import UsageError
from goalrl.rows import ACTION, FLAGS, LOG_PREFIX, Batch, leaf_spaces, observation_name, refuse_taken_names
from goalrl.run.protocols import Round
from goalrl.spaces.base import as_numbers
from goalrl.spaces.infos import Infos
from goalrl.spaces.reading import EnvResult, RowReader, read_array
from goalrl.spaces.vectors import VectorResult

Value = TypeVar("Value")


def row_spaces(env: gymnasium.Env | VectorEnv) -> tuple[dict[str, gymnasium.Space], dict[str, gymnasium.Space]]:
    """`obs_space` and `act_space`: the space of each column that `policy` is given, and that it gives back.

    `obs_space` has the observation's keys, `reward` and the three flags, but no `log/` keys. For a vector
    env, both describe one of its envs.
    """
    columns = EnvColumns(env)
    return columns.obs_space, columns.act_space


def split_logs(values: Mapping[str, Value]) -> tuple[Mapping[str, Value], dict[str, Value]]:
    """The entries without, and those with, a key that starts with `log/`."""
    logs = {key: values[key] for key in values if isinstance(key, str) and key.startswith(LOG_PREFIX)}
    return ({key: values[key] for key in values if key not in logs} if logs else values), logs


class EnvColumns:
    """Turns envs' results, and a policy's outputs, into checked copies in the spaces' dtypes."""

    def __init__(self, env: gymnasium.Env | VectorEnv) -> None:
        space = env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space
        self.act_space = leaf_spaces(
            env.single_action_space if isinstance(env, VectorEnv) else env.action_space, ACTION
        )
        observed, logged = split_logs(leaf_spaces(space, observation_name(space)))
        for key, leaf in {**observed, **self.act_space}.items():
            if leaf.shape is None:
                raise UsageError(f"{key!r} has no fixed shape: {leaf}. Wrap the env to give it an array.")
        refuse_taken_names(observed)
        self.obs_space = {
            **observed,
            "reward": gymnasium.spaces.Box(-np.inf, np.inf, (), np.float32),
            **{flag: gymnasium.spaces.Box(0, 1, (), np.bool_) for flag in FLAGS},
        }
        self._space, self._logged = space, list(logged)
        self._actions = [(key, leaf.shape or (), np.dtype(leaf.dtype)) for key, leaf in self.act_space.items()]
        # An agent and a buffer of the user's own may have a use for infinity. Our buffers refuse it.
        self._reader = RowReader(space, allow_infinity=True)

    def observe(self, results: Sequence[EnvResult], envs: np.ndarray, step: int) -> Round:
        """The rows of single envs, which still lack their actions."""
        _, reward, terminated, truncated, infos, is_first = zip(*results, strict=True)
        try:
            observed = self._reader.gather(results)
        except (KeyError, IndexError, TypeError, UsageError):
            rows = None
        else:
            rows = self._reader.read_columns(observed, *map(np.array, (reward, terminated, truncated, is_first)))
        return self._round(rows or self._read_singly(results, envs, step), envs, Infos.listed(list(infos)))

    def observe_vector(self, result: VectorResult, envs: np.ndarray, step: int) -> Round:
        rows = self._reader.read_columns(result.observation, *result[1:4], result.is_first)
        if rows is None:
            rows = self._read_singly([result.single(self._space, slot) for slot in range(len(envs))], envs, step)
        return self._round(rows, envs, result.infos)

    def _read_singly(self, results: Sequence[EnvResult], envs: np.ndarray, step: int) -> Batch:
        """Finds the env that is at fault, if one is."""
        pairs = zip(results, envs, strict=True)
        rows = [self._reader.read(result, f"Env {env}", step + (not result.is_first)) for result, env in pairs]
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}

    def _round(self, rows: Batch, envs: np.ndarray, infos: Infos) -> Round:
        infos, logs = infos.parted(LOG_PREFIX)
        for key in self._logged:
            logs[key] = rows.pop(key)
        return Round(rows, envs, infos, logs)

    def check_actions(self, actions: Batch, envs: int, step: int) -> Batch:
        """The policy's actions as `[envs, ...]` columns."""
        columns = {}
        for key, single_shape, dtype in self._actions:
            shape = (envs, *single_shape)
            try:
                value = as_numbers(actions[key], key).reshape(shape)
            except (KeyError, IndexError, TypeError, ValueError):
                raise UsageError(
                    f"The agent's policy must give a dict of actions with {key!r} in the shape {shape}, "
                    f"not {actions!r}."
                ) from None
            if value.dtype.kind == "f" and not math.isfinite(np.vdot(value, value)):
                value = read_array(key, value, shape, value.dtype, "The agent", step, allow_infinity=True)
            columns[key] = value.astype(dtype)
        return columns
