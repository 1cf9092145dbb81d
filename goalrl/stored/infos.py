"""An env's `info` on its way into a run's folder."""

from collections.abc import Mapping, Sequence

import numpy as np

from goalrl.privacy import hidden


def shareable(info: Mapping[str, object], name: str = "") -> dict[str, object]:
    """With secrets and paths hidden in its text, and lists for other sequences, such as the arrays in ROS messages.

    `name` holds the keys that lead to it.
    """
    return {key: _plain(value, f"{name} {key}") for key, value in info.items()}


def _plain(value: object, name: str) -> object:
    if isinstance(value, str):
        return hidden({name: value}).popitem()[1]
    if isinstance(value, Mapping):
        return shareable(value, name)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray | memoryview):
        return [part if type(part) in (int, float) else _plain(part, name) for part in value]
    if isinstance(value, np.ndarray):
        return _plain(value.tolist(), name) if value.dtype.kind in "OU" else value
    return np.asarray(value) if hasattr(value, "__array_namespace__") else value
