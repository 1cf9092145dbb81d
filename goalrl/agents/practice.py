"""Exploring by practice goals, for tasks in which the achieved goal lies still until the agent gets to it.

Far from a goal that it has never reached, a critic is flat and the actor idles, so that episode teaches nothing.
A practice goal asks instead for a displacement that hindsight has shown to be possible, stretched a little.
Only the actor sees it: the episode is stored with the env's own goal.
"""

from typing import Any

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED, MOVEMENT, has_float_goals
from goalrl.rows import Batch, State

_MOST_STRETCH = 1.5
_STILL_ENOUGH = 0.25
"""With fewer still steps than this share there is less practice, and none where the goal always moves."""


class Practice:
    """Chooses a practice goal for a `share` of the episodes, if goals are Boxes of floats."""

    def __init__(self, space: Any, share: float) -> None:
        self.shape = space[DESIRED].shape if has_float_goals(space) else None
        self.share = share if self.shape else 0.0
        self.load({"displacements": np.zeros(0), "stillness": 0.0})

    def observe(self, batch: Batch) -> None:
        """Take the displacements that a relabelled batch shows, and how often its goals lie still."""
        if self.share and "leads_to_goal" in batch and (leads := batch["leads_to_goal"][:, 0]).any():
            achieved = batch[ACHIEVED]
            gaps = batch[DESIRED][:, 0] - achieved[:, 0]
            still = _lengths(achieved[:, 1] - achieved[:, 0]) <= MOVEMENT * _lengths(gaps).mean()
            self.load({"displacements": gaps[leads], "stillness": float(still.mean())})

    def no_goals(self, count: int) -> np.ndarray:
        """NaN stands for the env's own goal."""
        return np.full((count, *(self.shape or ())), np.nan)

    def apply(self, obs: Batch, goals: np.ndarray, generator: np.random.Generator) -> tuple[Batch, np.ndarray]:
        """The observations that the actor is to see, and each env's goal, which is chosen as its episode begins."""
        if not len(self.displacements):
            return obs, goals
        goals = goals.copy()
        for env in np.flatnonzero(obs["is_first"]):
            goals[env] = np.nan
            if generator.random() < self.share * min(1.0, self.stillness / _STILL_ENOUGH):
                stretch = generator.uniform(1, _MOST_STRETCH)
                goals[env] = obs[ACHIEVED][env] + stretch * generator.choice(self.displacements)
        return {**obs, DESIRED: np.where(np.isnan(goals), obs[DESIRED], goals)}, goals

    def save(self) -> State:
        return {"displacements": self.displacements, "stillness": self.stillness}

    def load(self, state: State) -> None:
        self.displacements, self.stillness = np.array(state["displacements"]), state["stillness"]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors.reshape(len(vectors), -1), axis=1)
