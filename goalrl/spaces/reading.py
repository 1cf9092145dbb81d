"""The one reading of what an env gives, which the checker, the drivers and the buffers share."""

import math
import re
from array import ArrayType
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import LOG_PREFIX, Batch, Row, leaf_routes, observation_name
from goalrl.spaces.base import as_numbers, cast
from goalrl.spaces.infos import read_info
from goalrl.trees import map_leaves

Value = TypeVar("Value")
GYMNASIUM_STYLE = (
    "An env in the old gym style needs three changes: subclass gymnasium.Env, have reset(*, seed=None, options=None) "
    "return (observation, info), and have step return (observation, reward, terminated, truncated, info)."
)
# Inside a wrapper, the old style fails before its result can be seen.
_OLD_RESET = re.compile(r"values to unpack \(expected 2\b|unexpected keyword argument '(seed|options)'")
_OLD_STEP = re.compile(r"values to unpack \(expected 5\b")


class EnvResult(NamedTuple):
    """What one env gave on a step or, with `is_first`, on a reset. The observation is still the env's own."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    is_first: bool = False

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


def reset_env(env: gymnasium.Env, seed: int | None, options: dict[str, object] | None = None) -> EnvResult:
    try:
        given = env.reset(seed=seed) if options is None else env.reset(seed=seed, options=options)
    except (TypeError, ValueError) as error:
        if _OLD_RESET.search(str(error)):
            raise UsageError(f"The env's reset failed: {error}. {GYMNASIUM_STYLE}") from error
        raise
    return read_reset(given)


def step_env(env: gymnasium.Env, action: object) -> EnvResult:
    try:
        given = env.step(action)
    except ValueError as error:
        if _OLD_STEP.search(str(error)):
            raise UsageError(f"The env's step failed: {error}. {GYMNASIUM_STYLE}") from error
        raise
    return read_step(given)


def read_reset(given: object) -> EnvResult:
    match given:
        case [observation, Mapping() as info]:
            return EnvResult(observation, 0.0, False, False, read_info(info), is_first=True)
    raise UsageError(f"reset must return two values, with a dict last, not {given!r:.80}. {GYMNASIUM_STYLE}")


def read_step(given: object) -> EnvResult:
    """The reward and the flags may be anything that holds one number: a list, an array or a tensor."""
    match given:
        case [observation, reward, terminated, truncated, dict() | Mapping() as info]:
            return EnvResult(
                observation,
                _read_number("reward", reward),
                terminated is not False and bool(_read_number("terminated", terminated)),
                truncated is not False and bool(_read_number("truncated", truncated)),
                read_info(info),
            )
    raise UsageError(f"step must return five values, with a dict last, not {given!r:.80}. {GYMNASIUM_STYLE}")


def _read_number(name: str, value: object) -> float:
    if isinstance(value, _NUMBERS):
        return float(value)
    array = as_numbers(value, name)
    if array.size != 1:
        raise UsageError(f"The env's step gave {value!r:.80} as {name!r}. It must be one number.")
    return float(array.item())


_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


def copied(value: Value) -> Value:
    """Envs reuse their arrays and lists. The simulators that some put into an info are left alone."""

    def copy_leaf(leaf: object) -> object:
        leaf = as_numbers(leaf, "") if hasattr(leaf, "numpy") else leaf
        if isinstance(leaf, np.ndarray | list):
            return leaf.copy()
        return leaf[:] if isinstance(leaf, ArrayType) else leaf

    return map_leaves(copy_leaf, value)


def read_array(
    name: str,
    value: object,
    shape: tuple[int, ...],
    dtype: np.dtype,
    source: str = "The row",
    step: int | None = None,
    allow_infinity: bool = False,
) -> np.ndarray:
    """A copy of `value` in this shape and dtype. Refuses another shape, a cast that loses more than precision, and NaN.

    `source` and `step` say in the message where the value came from.
    """
    array = value if type(value) is np.ndarray and value.dtype.kind in "biuf" else as_numbers(value, name)
    if array.shape != shape:
        if not array.size == math.prod(shape) == 1:
            raise UsageError(
                f"{source} gave {name!r} the shape {array.shape}{_at(step)}, but by its space {name!r} has shape "
                f"{shape}. Make the two agree."
            )
        array = array.reshape(shape)
    if dtype.kind != "f":
        try:
            return cast(array, dtype, name)
        except UsageError as error:
            raise UsageError(f"{source} gave a value that would be lost{_at(step)}. {error} Mend the dtype.") from None
    array = array.astype(dtype)
    # A sum of squares is finite only if all terms are, and takes a third of the time of isfinite(array).all().
    if not math.isfinite(np.vdot(array, array)):
        has_nan = np.isnan(array).any()
        if has_nan or (not allow_infinity and np.isinf(array).any()):
            raise UsageError(
                f"{source} gave {'NaN' if has_nan else 'infinity'} in {name!r}{_at(step)}. Nothing can be learned "
                f"where {name!r} holds NaN or infinity, so it is not stored. Mend its source."
            )
    return array


def _at(step: int | None) -> str:
    return "" if step is None else f" at step {step}"


class RowReader:
    """Turns an env's results into rows that lack only the action. Keys under `log/` are converted, but not checked."""

    def __init__(self, space: gymnasium.Space, *, allow_infinity: bool = False) -> None:
        self._allow_infinity = allow_infinity
        self._leaves = [
            (name, route, leaf.shape or (), np.dtype(leaf.dtype), name.startswith(LOG_PREFIX))
            for name, route, leaf in leaf_routes(space, observation_name(space))
        ]

    def read(self, result: EnvResult, source: str, step: int) -> Row:
        row: dict[str, Any] = {}
        for name, route, shape, dtype, is_logged in self._leaves:
            value = result.observation
            try:
                for key in route:
                    value = value[key]
            except (KeyError, IndexError, TypeError):
                raise UsageError(
                    f"{source} gave an observation at step {step} from which {name!r} is missing: "
                    f"{result.observation!r:.80}. Make it agree with observation_space."
                ) from None
            if is_logged:
                row[name] = as_numbers(value, name).astype(dtype)
            else:
                row[name] = read_array(name, value, shape, dtype, source, step, self._allow_infinity)
        if not abs(result.reward) <= _LARGEST_REWARD:
            raise UsageError(
                f"{source} gave {'NaN' if math.isnan(result.reward) else 'infinity'} in 'reward' at step {step}, which "
                f"is not stored. The reward of step {step} is {result.reward}, and must be finite as a float32."
            )
        row["reward"] = np.float32(result.reward)
        row["is_first"] = np.True_ if result.is_first else np.False_
        row["is_last"] = np.True_ if result.terminated or result.truncated else np.False_
        row["is_terminal"] = np.True_ if result.terminated else np.False_
        return row

    def gather(self, results: Sequence[EnvResult]) -> Batch:
        """The observations as columns, which are not yet checked."""
        columns = {}
        for name, route, *_ in self._leaves:
            values = [result.observation for result in results]
            for key in route:
                values = [value[key] for value in values]
            columns[name] = as_numbers(values, name)
        return columns

    def read_columns(
        self, observed: Batch, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, is_first: np.ndarray
    ) -> Batch | None:
        """Many rows at once. None if one is faulty or unusual, so that `read` must look at each."""
        rows, count = {}, len(reward)
        for name, _, shape, dtype, is_logged in self._leaves:
            column = observed[name]
            if column.shape != (count, *shape) and not is_logged:
                if column.size != count or math.prod(shape) != 1:
                    return None
                column = column.reshape(count, *shape)
            if column.dtype != dtype:
                try:
                    column = cast(column, dtype, name)
                except UsageError:
                    return None
            is_doubtful = dtype.kind == "f" and not math.isfinite(np.vdot(column, column)) and not is_logged
            if is_doubtful and (np.isnan(column).any() or (np.isinf(column).any() and not self._allow_infinity)):
                return None
            rows[name] = column
        if not np.vdot(reward, reward) <= _LARGEST_REWARD**2:
            return None
        flags = {"is_first": is_first, "is_last": terminated | truncated, "is_terminal": terminated}
        return rows | {"reward": reward.astype(np.float32)} | flags


_LARGEST_REWARD = float(np.finfo(np.float32).max)
