"""Steps in which somebody else, such as a person at a joystick, acted in the policy's place."""

from collections.abc import Mapping

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import ACTION, Row, leaf_routes
from goalrl.spaces.reading import read_array

TAKEOVER = "intervene_action"
"""The key of `info` that holds the action which was carried out. The name is HIL-SERL's."""


def is_taken_over(info: Mapping[str, object]) -> bool:
    """Where another env has an action, a vector env turns None into an array of NaN."""
    if (action := info.get(TAKEOVER)) is None:
        return False
    return not (isinstance(action, np.ndarray) and action.dtype.kind == "f" and np.isnan(action).all())


def read_takeover(space: gymnasium.Space, info: Mapping[str, object]) -> Row | None:
    """The columns of the action that replaced the policy's, if one did. Numbers are clipped to the space's bounds."""
    if not is_taken_over(info):
        return None
    action, columns, source = info[TAKEOVER], {}, f"info[{TAKEOVER!r}]"
    for name, route, leaf in leaf_routes(space, ACTION):
        value = action
        try:
            for key in route:
                value = value[key]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"{source} lacks {name!r}: {action!r:.80}. It must be an action of {space}.") from None
        column = columns[name] = read_array(name, value, leaf.shape or (), np.dtype(leaf.dtype), source)
        if isinstance(leaf, gymnasium.spaces.Box):
            column.clip(leaf.low, leaf.high, out=column)
        elif not leaf.contains(column):
            raise UsageError(f"{source} gave {name!r} the value {column}, outside {leaf}.")
    return columns
