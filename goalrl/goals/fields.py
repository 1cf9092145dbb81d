"""Which fields of an observation or an `info` hold goals."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import Batch, leaf_spaces
from goalrl.trees import leaves, map_leaves

Goal = np.ndarray | dict[str, "Goal"] | tuple["Goal", ...]
"""One goal or a batch of them, in its space's structure."""
Info = Mapping[str, object]
Rows = TypeVar("Rows")

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
SUCCESS_KEYS = ("is_success", "success")
SUCCESS_METHODS = ("compute_success", "is_success", "_is_success")
"""As Gymnasium-Robotics, panda-gym and highway-env name their tests."""
_LONE_FLAGS = (bool, np.generic)
MOVEMENT = 0.01
"""The share of the usual distance to the goal above which a step counts as moving the achieved goal."""


def is_goal_space(space: gymnasium.Space) -> bool:
    """Whether observations of this space have an achieved and a desired goal."""
    return isinstance(space, gymnasium.spaces.Dict) and ACHIEVED in space.spaces and DESIRED in space.spaces


def holds_floats(space: gymnasium.Space) -> bool:
    return isinstance(space, gymnasium.spaces.Box) and np.issubdtype(space.dtype, np.floating)


def has_float_goals(space: gymnasium.Space) -> bool:
    """Whether both goals hold only floats, in one structure, so that one can be taken from the other."""
    if not isinstance(space, gymnasium.spaces.Dict) or not is_goal_space(space):
        return False
    goals = [leaf_spaces(space[key], "goal") for key in (ACHIEVED, DESIRED)]
    achieved, desired = ({name: leaf.shape for name, leaf in goal.items()} for goal in goals)
    return achieved == desired != {} and all(holds_floats(leaf) for goal in goals for leaf in goal.values())


def read_success(info: Info) -> bool | None:
    """The success flag in a step's `info`, under either of its usual names. None if there is none."""
    for key in SUCCESS_KEYS:
        if (flag := info.get(key)) is not None:
            return bool(flag if isinstance(flag, _LONE_FLAGS) else np.asarray(flag).all())
    return None


def read_successes(infos: Info) -> np.ndarray | None:
    """The same for an `info` of arrays `[n, ...]`."""
    for key in SUCCESS_KEYS:
        if isinstance(flags := infos.get(key), np.ndarray):
            return flags.astype(bool) if flags.ndim == 1 else np.asarray(flags.reshape(len(flags), -1).all(axis=1))
    return None


def linked_keys(keys: Iterable[object]) -> dict[str, str]:
    """Each key with "achieved" in it whose twin with "desired" is there too, and that twin."""
    names = [key for key in keys if isinstance(key, str)]
    twins = {name: name.replace("achieved", "desired") for name in names if "achieved" in name}
    return {name: twin for name, twin in twins.items() if twin in names}


def as_if_reached(info: Info) -> dict[str, object]:
    """The `info` of a step whose goal was the very one that it achieved."""
    reached = {key: as_if_reached(value) if isinstance(value, dict) else value for key, value in info.items()}
    for achieved, desired in linked_keys(info).items():
        reached[desired] = info[achieved]
    return reached


def with_twins(info: Info, other: Info) -> dict[str, object]:
    """The `info` of a step under the goal of `other`, as far as hindsight replaces it."""
    nested = {
        key: with_twins(value, own)
        for key, value in info.items()
        if isinstance(value, dict) and isinstance(own := other.get(key), dict)
    }
    return {**info, **nested, **{key: other[key] for key in linked_keys(info).values() if key in other}}


def goal_column(name: str, column: str) -> str:
    """Where a batch holds a column as it is under a named goal."""
    return f"goals/{name}/{column}"


def under_goal(batch: Batch, name: str) -> Batch:
    """The batch with the columns of a named goal in place of the plain ones. Nothing is copied."""
    prefix = goal_column(name, "")
    overlay = {key.removeprefix(prefix): column for key, column in batch.items() if key.startswith(prefix)}
    if not overlay:
        raise UsageError(f"The batch has no goal {name!r}. Sample it from an OnlineHERBuffer, after set_goals.")
    return batch | overlay


def count_rows(batch: object) -> int:
    """The length of a batch, nested or not."""
    return len(batch if isinstance(batch, np.ndarray) else next(leaves(batch)))


def take_rows(batch: Rows, index: object) -> Rows:
    """Index the first axis of every leaf."""
    return map_leaves(lambda leaf: leaf[index], batch)
