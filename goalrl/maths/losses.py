"""Losses for each element of a batch. The caller weighs and averages them."""

from collections.abc import Sequence

from goalrl.maths import choices
from goalrl.maths.interface import Ops, Tensor


def huber(ops: Ops, error: Tensor) -> Tensor:
    """Half the square up to an error of 1, linear beyond."""
    size = ops.abs(error)
    inner = ops.clip(size, 0.0, 1.0)
    return inner * (size - 0.5 * inner)


def quantile_huber(ops: Ops, quantiles: Tensor, targets: Tensor, levels: Tensor) -> Tensor:
    """Quantile regression (Dabney et al., 2018) of `[B, N]` at `levels` `[N]` on samples `[B, M]`; `[B]`."""
    error = targets[:, None, :] - quantiles[:, :, None]
    side = ops.abs(levels[:, None] - ops.to_float(error < 0))
    return ops.mean(side * huber(ops, error), axis=(1, 2))


def large_margin(ops: Ops, values: Tensor, action: Tensor, sizes: Sequence[int], margin: float) -> Tensor:
    """How far the one-hot `action` is from beating every other by `margin` (Hester et al., 2018)."""
    raised = values + margin * (1.0 - action)
    rival = choices.greedy(ops, raised, sizes)
    return choices.expected(ops, raised, rival, sizes) - choices.expected(ops, values, action, sizes)


def clipped_surrogate(ops: Ops, ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """PPO's pessimistic objective (Schulman et al., 2017), negated."""
    return -ops.minimum(ratio * advantage, ops.clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)


def unit_gaussian_divergence(ops: Ops, mean: Tensor, log_std: Tensor) -> Tensor:
    """KL divergence of a diagonal Gaussian from the standard one, summed over the last axis."""
    return ops.sum(0.5 * (mean * mean + ops.exp(2 * log_std) - 1) - log_std, axis=-1)
