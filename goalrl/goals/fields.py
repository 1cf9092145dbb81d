"""Which fields of an observation or an `info` hold goals."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import Batch
from goalrl.trees import map_leaves

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
SUCCESS_KEYS = ("is_success", "success")
MOVEMENT = 0.01
"""The share of the usual distance to the goal above which a step counts as moving the achieved goal."""


def is_goal_space(space: gymnasium.Space) -> bool:
    """Whether observations of this space have an achieved and a desired goal."""
    return isinstance(space, gymnasium.spaces.Dict) and ACHIEVED in space.spaces and DESIRED in space.spaces


def holds_floats(space: gymnasium.Space) -> bool:
    return isinstance(space, gymnasium.spaces.Box) and np.issubdtype(space.dtype, np.floating)


def has_float_goals(space: Any) -> bool:
    """Whether both goals are Boxes of floats with one shape, so that one can be taken from the other."""
    goals = [space[ACHIEVED], space[DESIRED]] if is_goal_space(space) else []
    return bool(goals) and all(map(holds_floats, goals)) and goals[0].shape == goals[1].shape


def read_success(info: Mapping[str, Any]) -> bool | None:
    """The success flag in a step's `info`, under either of its usual names. None if there is none."""
    for key in SUCCESS_KEYS:
        if (flag := info.get(key)) is not None:
            return bool(flag if isinstance(flag, bool | np.generic) else np.all(flag))
    return None


def linked_keys(keys: Iterable[Any]) -> dict[str, str]:
    """Each key with "achieved" in it whose twin with "desired" is there too, and that twin."""
    names = [key for key in keys if isinstance(key, str)]
    twins = {name: name.replace("achieved", "desired") for name in names if "achieved" in name}
    return {name: twin for name, twin in twins.items() if twin in names}


def as_if_reached(info: Mapping[str, Any]) -> dict[str, Any]:
    """The `info` of a step whose goal was the very one that it achieved."""
    reached = {key: as_if_reached(value) if isinstance(value, dict) else value for key, value in info.items()}
    for achieved, desired in linked_keys(info).items():
        reached[desired] = info[achieved]
    return reached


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


def count_rows(goals: Any) -> int:
    """The length of a batch of goals, nested or not."""
    while isinstance(goals, dict | tuple):
        goals = next(iter(goals.values() if isinstance(goals, dict) else goals))
    return len(goals)


def take_rows(batch: Any, index: Any) -> Any:
    """Index the first axis of every leaf."""
    return map_leaves(lambda leaf: leaf[index], batch)
