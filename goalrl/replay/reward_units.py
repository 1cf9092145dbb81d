"""Rewards in a unit of their own, so that the terms of a loss keep their balance whatever an env pays in."""

import numpy as np

from goalrl.replay.crashes import IS_CRASH
from goalrl.rows import Batch


def usual_shortfall(batch: Batch) -> float | None:
    """How much less than the best of these steps a failure pays: 1 for rewards of -1 and 0. None if all pay alike.

    Each shortfall counts by its size, so that small costs beside a sparse reward do not set the unit.
    """
    counts = _taken(batch["is_last"]) & ~batch.get(IS_CRASH, np.False_)
    rewards = batch["reward"][counts].astype(np.float64)
    shortfalls = rewards.max(initial=-np.inf) - rewards
    return float(shortfalls @ shortfalls / shortfalls.sum()) if shortfalls.any() else None


def rescaled(batch: Batch, origin: float, unit: float) -> Batch:
    """With the rewards of its steps, under named goals too, counted from that origin and in that unit."""
    if (origin, unit) == (0, 1):
        return batch
    prefixes = [key.removesuffix("reward") for key in batch if key == "reward" or _is_named_reward(key)]
    rewards = {prefix: (batch[prefix + "reward"] - np.float32(origin)) / np.float32(unit) for prefix in prefixes}
    return batch | {prefix + "reward": each * _taken(batch[prefix + "is_last"]) for prefix, each in rewards.items()}


def _is_named_reward(key: str) -> bool:
    return key.startswith("goals/") and key.endswith("/reward")


def _taken(is_last: np.ndarray) -> np.ndarray:
    """The rows `[B, T]` that a step led to."""
    taken = np.zeros_like(is_last)
    taken[:, 1:] = ~np.logical_or.accumulate(is_last[:, :-1], axis=1)
    return taken
