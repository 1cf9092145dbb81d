"""Rows: the one form in which experience travels between drivers, buffers and agents.

Row `t` holds the observation, the reward earned on arriving there, three flags, and the action taken from
there. Nested values are spread over columns whose names are their paths, such as `desired_goal/position`
or `action/turn`. An observation that is not a Dict is the column `observation`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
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
LOG_PREFIX = "log/"
BUFFER_COLUMNS = ("weight", "is_demo", "is_crash", "leads_to_goal")
"""What our replay buffers add to a batch."""
DEEPEST_SPACE = 32


def observation_name(space: gymnasium.Space) -> str:
    """The name under which an observation's columns stand: none for a Dict, whose keys are enough."""
    return "" if isinstance(space, gymnasium.spaces.Dict) else "observation"


def leaf_spaces(space: gymnasium.Space, name: str) -> dict[str, gymnasium.Space]:
    """The space of each column, in the space's order."""
    return {column: leaf for column, _, leaf in leaf_routes(space, name)}


def leaf_routes(space: gymnasium.Space, name: str, route: tuple = ()) -> Iterator[tuple[str, tuple, gymnasium.Space]]:
    """Each column's name, the keys that lead to it in a value, and its space."""
    if len(route) > DEEPEST_SPACE:
        raise UsageError(f"A space may nest Dicts and Tuples {DEEPEST_SPACE} deep, and this is deeper. Flatten it.")
    children = _children(space, name)
    if children is None:
        yield name, route, space
    for key, path, child in children or ():
        yield from leaf_routes(child, path, (*route, key))


def refuse_taken_names(observed: Iterable[str], others: Iterable[str] = ()) -> None:
    """Refuse columns of an observation that are named like the loop's own, or like `others`."""
    for key in observed:
        if key in ("reward", "stepid", *FLAGS, *others) or key.partition("/")[0] == ACTION:
            raise UsageError(
                f"The observation's key {key!r} is the name of one of goalrl's own columns. "
                "Rename it in the env or in a wrapper."
            )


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


def from_columns(space: gymnasium.Space, columns: Mapping[str, object], name: str) -> Any:
    """Gather columns into the space's own structure. Leading axes are kept, and nothing is copied."""
    children = _children(space, name)
    if children is None:
        return columns[name]
    parts = {key: from_columns(child, columns, path) for key, path, child in children}
    return parts if isinstance(space, gymnasium.spaces.Dict) else tuple(parts.values())


def add_singly(add: Callable[..., object], rows: Batch, envs: np.ndarray, infos: Iterable[Mapping]) -> None:
    """Hand a round to a buffer's `add`, row by row."""
    for place, info in enumerate(infos):
        add({key: column[place] for key, column in rows.items()}, envs.item(place), info)


def steps_taken(is_last: np.ndarray) -> np.ndarray:
    """Which steps `[B, T - 1]` of windows belong to the episode of row 0."""
    return ~np.logical_or.accumulate(is_last[:, :-1], axis=1)


def _children(space: gymnasium.Space, name: str) -> list[tuple[str | int, str, gymnasium.Space]] | None:
    items: Iterable[tuple[str | int, gymnasium.Space]]
    if isinstance(space, gymnasium.spaces.Dict):
        items = space.spaces.items()
    elif isinstance(space, gymnasium.spaces.Tuple):
        items = enumerate(space.spaces)
    else:
        return None
    return [(key, f"{name}/{key}" if name else str(key), child) for key, child in items]
