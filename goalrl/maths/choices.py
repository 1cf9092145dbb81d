"""Discrete actions as one-hot vectors.

An action made of several choices (MultiDiscrete, or a Dict) lies along the last axis as groups of `sizes`.
Its value is the mean of the values of its choices, so the best action is the best choice in each group.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

from goalrl.maths import Ops, Tensor


def groups(values: Tensor, sizes: Sequence[int]) -> list[Tensor]:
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
