"""Targets for values, from windows of rows.

No gradient flows through a target, so these run in NumPy, outside compiled code. Arguments are `[B, T]`
columns: `reward[:, t]` is earned on arriving at row `t`, and step `t` leads from row `t` to row `t + 1`.
A row with `is_last` starts no step; unless it is also terminal, its value still stands for what would follow.
"""

import numpy as np

from goalrl.maths.interface import Ops, Tensor
from goalrl.rows import steps_taken

_LINEAR_RANGE = 3.0


def n_step_return(
    reward: np.ndarray, is_last: np.ndarray, is_terminal: np.ndarray, discount: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow each window from row 0 to its end or its episode's.

    Gives the discounted rewards, the factor on the value of the row reached, and that row's index: all `[B]`.
    """
    if is_last.shape[1] == 2:  # The usual case, at half the cost.
        steps = ~is_last[:, 0]
        factors = np.where(steps, discount * ~is_terminal[:, 1], ~is_terminal[:, 0])
        return np.multiply(reward[:, 1], steps, dtype=np.float64), factors, steps.astype(np.intp)
    taken = steps_taken(is_last)
    end = taken.sum(axis=1)
    rewards = (reward[:, 1:] * taken) @ discount ** np.arange(taken.shape[1])
    return rewards, discount**end * ~is_terminal[np.arange(len(end)), end], end


def return_bounds(lowest_reward: float, highest_reward: float, discount: float) -> tuple[float, float]:
    """Limits on what an episode of any length, an empty one too, can earn."""
    horizon = 1 / (1 - discount) if discount < 1 else np.inf
    return (
        lowest_reward * horizon if lowest_reward < 0 else 0.0,
        highest_reward * horizon if highest_reward > 0 else 0.0,
    )


def generalized_advantage(
    reward: np.ndarray,
    value: np.ndarray,
    is_last: np.ndarray,
    is_terminal: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al., 2016), `[B, T - 1]`."""
    errors = reward[:, 1:] + discount * ~is_terminal[:, 1:] * value[:, 1:] - value[:, :-1]
    return _accumulate(errors, np.full_like(errors, discount * gae_lambda), is_last)


def v_trace(
    reward: np.ndarray,
    value: np.ndarray,
    is_last: np.ndarray,
    is_terminal: np.ndarray,
    ratio: np.ndarray,
    discount: float,
    rho_limit: float = 1.0,
    trace_limit: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """V-trace (Espeholt et al., 2018): value targets and policy advantages, both `[B, T - 1]`.

    `ratio`, `[B, T - 1]`, is each action's probability now over its probability when it was taken.
    """
    rho = np.minimum(ratio, rho_limit)
    discounts = discount * ~is_terminal[:, 1:]
    errors = rho * (reward[:, 1:] + discounts * value[:, 1:] - value[:, :-1])
    targets = value[:, :-1] + _accumulate(errors, discount * np.minimum(ratio, trace_limit), is_last)
    following = np.concatenate([targets[:, 1:], value[:, -1:]], axis=1)
    return targets, rho * (reward[:, 1:] + discounts * following - value[:, :-1]) * ~is_last[:, :-1]


def _accumulate(errors: np.ndarray, decays: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """`sums[t] = errors[t] + decays[t] * sums[t + 1]`, and zero from a last row, so that episodes stay apart."""
    sums = np.zeros((len(errors), errors.shape[1] + 1))
    for t in reversed(range(errors.shape[1])):
        sums[:, t] = (errors[:, t] + decays[:, t] * sums[:, t + 1]) * ~is_last[:, t]
    return sums[:, :-1]


def compress(ops: Ops, values: Tensor) -> Tensor:
    """About the same near 0, and logarithmic far from it (after Pohlen et al., 2018)."""
    size = _LINEAR_RANGE * ops.log(1 + ops.abs(values) / _LINEAR_RANGE)
    return ops.where(values < 0, -size, size)


def expand(ops: Ops, values: Tensor) -> Tensor:
    """The inverse of `compress`, short of overflow."""
    size = _LINEAR_RANGE * (ops.exp(ops.clip(ops.abs(values) / _LINEAR_RANGE, 0.0, 20.0)) - 1)
    return ops.where(values < 0, -size, size)
