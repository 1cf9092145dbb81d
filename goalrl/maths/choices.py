"""Discrete actions as one-hot vectors.

An action made of several choices (MultiDiscrete, or a Dict) lies along the last axis as groups of `sizes`.
Its value is the mean of the values of its choices, so the best action is the best choice in each group.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TypeVar

import numpy as np

from goalrl.maths.interface import Ops, Tensor
from goalrl.traceable import is_traced

Values = TypeVar("Values", Tensor, np.ndarray)


def groups(values: Values, sizes: Sequence[int]) -> list[Values]:
    """Cut the last axis of a tensor or an array into its groups."""
    return [values[..., stop - size : stop] for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def per_group(ops: Ops, function: Callable[[Tensor], Tensor], values: Tensor, sizes: Sequence[int]) -> Tensor:
    """Apply `function` to each group and join the results."""
    if len(sizes) == 1:
        return function(values)
    return ops.concat([function(group) for group in groups(values, sizes)])


def greedy(ops: Ops, values: Tensor, sizes: Sequence[int]) -> Tensor:
    """The best action, one-hot."""
    return per_group(ops, ops.one_hot_argmax, values, sizes)


def expected(ops: Ops, values: Tensor, action: Tensor, sizes: Sequence[int]) -> Tensor:
    """The value of a one-hot action, or its expectation if `action` holds probabilities."""
    return ops.sum(values * action, axis=-1) / len(sizes)


def dueling(ops: Ops, value: Tensor, advantages: Tensor, sizes: Sequence[int]) -> Tensor:
    """The state value `[..., 1]` plus each advantage less its group's mean (Wang et al., 2016)."""
    return value + per_group(ops, lambda group: group - ops.mean(group, axis=-1)[..., None], advantages, sizes)


def one_hot(picks: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """From `[..., groups]` whole numbers, counted from zero."""
    if is_traced(picks):
        hits = [picks[..., group, None] == np.arange(size) for group, size in enumerate(sizes)]
        return np.concatenate(hits, -1, dtype=np.float32)
    flat = np.zeros((*picks.shape[:-1], sum(sizes)), np.float32)
    np.put_along_axis(flat, picks + np.cumsum(sizes) - sizes, 1, axis=-1)
    return flat


def best(scores: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """`[..., groups]`: the place of each group's highest score."""
    return np.stack([group.argmax(axis=-1) for group in groups(scores, sizes)], -1)
