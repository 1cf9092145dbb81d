"""Rows: the one form in which experience travels between drivers, buffers and agents.

Row `t` holds the observation, the reward earned on arriving there, three flags, and the action taken from
there. Nested values are spread over columns whose names are their paths, such as `desired_goal/position`
or `action/turn`. An observation that is not a Dict is the column `observation`.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from goalrl.errors import UsageError

Row = dict[str, np.ndarray]
Batch = dict[str, np.ndarray]
"""Columns with leading axes, `[B, T, ...]` for training."""
State = dict[str, Any]
"""Nested dicts whose leaves are arrays or JSON values: what every `save()` gives."""

ACTION = "action"
FLAGS = ("is_first", "is_last", "is_terminal")


def observation_name(space: gymnasium.Space) -> str:
    """The name under which an observation's columns stand: none for a Dict, whose keys are enough."""
    return "" if isinstance(space, gymnasium.spaces.Dict) else "observation"


def leaf_spaces(space: gymnasium.Space, name: str) -> dict[str, gymnasium.Space]:
    """The space of each column, in the space's order."""
    children = _children(space, name)
    if children is None:
        return {name: space}
    return {key: leaf for _, path, child in children for key, leaf in leaf_spaces(child, path).items()}


def to_columns(space: gymnasium.Space, value: Any, name: str) -> Row:
    """Spread a value, or a nested batch of them, over columns in the space's dtypes. Arrays are copied."""
    children = _children(space, name)
    if children is None:
        return {name: np.array(value, dtype=space.dtype)}
    columns: Row = {}
    for key, path, child in children:
        try:
            part = value[key]
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"{path!r} is missing from a value of the space {space}.") from None
        columns.update(to_columns(child, part, path))
    return columns


def from_columns(space: gymnasium.Space, columns: Mapping[str, Any], name: str) -> Any:
    """Gather columns into the space's own structure. Leading axes are kept, and nothing is copied."""
    children = _children(space, name)
    if children is None:
        return columns[name]
    parts = {key: from_columns(child, columns, path) for key, path, child in children}
    return parts if isinstance(space, gymnasium.spaces.Dict) else tuple(parts.values())


def _children(space: gymnasium.Space, name: str) -> list[tuple[Any, str, gymnasium.Space]] | None:
    items: Any
    if isinstance(space, gymnasium.spaces.Dict):
        items = space.spaces.items()
    elif isinstance(space, gymnasium.spaces.Tuple):
        items = enumerate(space.spaces)
    else:
        return None
    return [(key, f"{name}/{key}" if name else str(key), child) for key, child in items]
