"""Exploring by chance."""

import numpy as np

from goalrl.agents.actor import Explorer, Turn
from goalrl.settings import checked


class ActionNoise(Explorer):
    """Adds Gaussian noise to continuous actions, which are scaled to [-1, 1]."""

    def __init__(self, deviation: float) -> None:
        self.deviation = checked("deviation", deviation, float)

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        return action + self.deviation * turn.generator.standard_normal(action.shape, np.float32)


class RandomActions(Explorer):
    """Takes a random action in a `share` of the steps, and in all of the warm-up.

    Each is repeated with `hold_probability`, which carries an arm further than jitter does. The share stays as set.
    """

    def __init__(self, share: float, *, hold_probability: float = 0.0) -> None:
        self.share = checked("share", share, float, high=1)
        self.hold_probability = checked("hold_probability", hold_probability, float, high=0.99)

    def share_at(self, turn: Turn) -> float:
        return self.share

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        share, hold = 1.0 if turn.warming_up else self.share_at(turn), self.hold_probability
        draws = turn.generator.random((2, len(action)))
        held = (draws[0] < hold) & turn.memory.get("was_random", False) & ~turn.observation["is_first"]
        is_random = turn.memory["was_random"] = held | (draws[1] < share * (1 - hold) / (1 - share * hold))
        if not np.count_nonzero(is_random):
            return action
        random = np.where(held[:, None], turn.previous_action, turn.actions.random(len(action), turn.generator))
        return np.where(is_random[:, None], random, action)
