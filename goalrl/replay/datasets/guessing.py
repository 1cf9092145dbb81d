"""The spaces of a dataset that declares none."""

from collections.abc import Mapping

import gymnasium
import numpy as np

from goalrl import spaces
from goalrl.replay.datasets.recording import OBSERVATION
from goalrl.replay.datasets.strays import are_stray, find_fences
from goalrl.replay.datasets.table import is_picture
from goalrl.spec import EnvSpec

_MOST_CHOICES, _MOST_IN_A_VECTOR = 100, 20
"""Whole numbers that span more are amounts, such as a servo's ticks."""
_LEAST_UNIT_SPAN = 0.5


def guess_spec(observations: Mapping[str, np.ndarray], actions: np.ndarray) -> EnvSpec:
    """From examples of the observations' columns, and from all the actions."""
    leaves = {
        name: spaces.Box(0, 255, column.shape[1:], np.uint8)
        if is_picture(column)
        else spaces.Box(-np.inf, np.inf, column.shape[1:], np.result_type(column.dtype, np.float32).type)
        for name, column in observations.items()
    }
    return EnvSpec(leaves[OBSERVATION] if list(leaves) == [OBSERVATION] else _nest(leaves), _action_space(actions))


def _action_space(actions: np.ndarray) -> gymnasium.Space:
    """Choices, or else amounts between their extremes: -1 and 1 for numbers that seem to be scaled to those."""
    shape, flat = actions.shape[1:] or (1,), actions.reshape(len(actions), -1)
    if not np.isfinite(flat).all():
        return spaces.Box(-1, 1, shape, np.float32)  # Loading will name the episode.
    if fences := find_fences(flat):
        flat = flat[~are_stray(flat, fences).any(axis=1)]
    low, high = flat.min(axis=0).astype(float), flat.max(axis=0).astype(float)
    if _are_choices(flat, low, high):
        counts, start = (high + 1 - low).astype(int), low.astype(int)
        if flat.shape[1] == 1:
            return spaces.Discrete(counts.item(), start=start.item())
        return spaces.MultiDiscrete(counts.reshape(shape), start=start.reshape(shape))
    if flat.dtype.kind != "f":
        return spaces.Box(low.reshape(shape), high.reshape(shape), dtype=np.int64)
    is_unit = (high - low >= _LEAST_UNIT_SPAN) & (max(-low.min(), high.max()) <= 1)
    low, high = np.where(is_unit, -1, low), np.where(is_unit, 1, high)
    return spaces.Box(low.astype(np.float32).reshape(shape), high.astype(np.float32).reshape(shape))


def _are_choices(flat: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Few whole numbers, with hardly a gap. As floats, only a lone number that counts from 0."""
    is_lone, counts = flat.shape[1] == 1, high + 1 - low
    if counts.max() > (_MOST_CHOICES if is_lone else _MOST_IN_A_VECTOR):
        return False
    if flat.dtype.kind == "f" and not (is_lone and low == 0 < high and (flat == flat.round()).all()):
        return False
    return all(2 * len(np.unique(own)) > count for own, count in zip(flat.T, counts, strict=True))


def _nest(leaves: Mapping[str, gymnasium.Space]) -> gymnasium.Space:
    groups: dict[str, dict[str, gymnasium.Space]] = {}
    for name, leaf in sorted(leaves.items()):
        key, _, rest = name.partition("/")
        groups.setdefault(key, {})[rest] = leaf
    return spaces.Dict({key: group[""] if "" in group else _nest(group) for key, group in groups.items()})
