"""Rewards in a unit of their own, so that the terms of a loss keep their balance whatever an env pays in."""

import numpy as np

from goalrl.goals.distances import goal_distance, goal_moved
from goalrl.replay.crashes import IS_CRASH
from goalrl.replay.trail import Trail
from goalrl.rows import Batch, steps_taken
from goalrl.stateful import Stateful

_STEPS, _LEAST_LEVELS, _LEAST_MOVING = 1000, 50, 0.6


class RewardScale(Stateful):
    """Measured once, since the critics' weights then hold values on this scale."""

    saved = ("unit", "is_dense")

    def __init__(self) -> None:
        self.unit: float | None = None
        """How much less than the best step a failure pays: 1 for rewards of -1 and 0."""
        self.is_dense = False

    def measure(self, batch: Batch, trail: Trail | None = None) -> None:
        """Each shortfall counts by its size, so that small costs beside a sparse reward do not set the unit.

        Rewards are found dense only with a `trail`, whose goals must be floats.
        """
        rewards = batch["reward"][_taken(batch["is_last"]) & ~batch.get(IS_CRASH, np.False_)].astype(np.float64)
        shortfalls = rewards.max(initial=-np.inf) - rewards
        if shortfalls.any():
            self.unit = float(shortfalls @ shortfalls / shortfalls.sum())
            self.is_dense = trail is not None and trail.has_played and _is_dense(trail)
        elif rewards.any():
            self.unit = abs(float(rewards[0]))


def _is_dense(trail: Trail) -> bool:
    """Whether most steps change the reward. They do not where it is paid for an object that lies still."""
    rows = trail.latest(_STEPS)
    moved = goal_moved(rows.achieved[::2], rows.achieved[1::2], goal_distance(rows.achieved, rows.desired).mean())
    return bool(moved.mean() > _LEAST_MOVING) and len(np.unique(trail.shortfalls(rows)[1])) > _LEAST_LEVELS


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
    taken[:, 1:] = steps_taken(is_last)
    return taken
