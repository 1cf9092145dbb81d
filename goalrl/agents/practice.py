"""Exploring by practice goals, for tasks in which the achieved goal lies still until the agent gets to it.

Far from a goal that it has never reached, a critic is flat and the actor idles, so that episode teaches nothing.
A practice goal asks instead for a displacement that hindsight has shown to be possible, stretched a little.
Only the actor sees it: the episode is stored with the env's own goal.
"""

import numpy as np

from goalrl.agents.actor import Explorer, Turn
from goalrl.goals.distances import goal_distance, goal_moved
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals
from goalrl.rows import Batch
from goalrl.spec import EnvSpec

_MOST_STRETCH = 1.5
_STILL_ENOUGH = 0.25
"""With fewer still steps than this share there is less practice, and none where the goal always moves."""


class Practice(Explorer):
    """Chooses a practice goal for a `share` of the episodes, if goals are Boxes of floats."""

    saved = ("displacements", "stillness")

    def __init__(self, env_spec: EnvSpec, share: float) -> None:
        self.share = share if has_float_goals(env_spec.observation_space) else 0.0
        self.displacements, self.stillness = np.zeros(0), 0.0

    def learn(self, batch: Batch) -> None:
        """Take the displacements that a relabelled batch shows, and how often its goals lie still."""
        if self.share and "leads_to_goal" in batch and (leads := batch["leads_to_goal"][:, 0]).any():
            achieved = batch[ACHIEVED]
            gaps = batch[DESIRED][:, 0] - achieved[:, 0]
            usual = goal_distance(batch[DESIRED][:, 0], achieved[:, 0]).mean()
            still = ~goal_moved(achieved[:, 0], achieved[:, 1], usual)
            self.displacements, self.stillness = gaps[leads], float(still.mean())

    def show(self, turn: Turn, observation: Batch) -> Batch:
        if not len(self.displacements):
            return observation
        # NaN stands for the env's own goal.
        goals = turn.memory["goals"] = np.array(turn.memory.get("goals", np.nan * observation[DESIRED]), float)
        for env in np.flatnonzero(observation["is_first"]):
            goals[env] = np.nan
            if turn.generator.random() < self.share * min(1.0, self.stillness / _STILL_ENOUGH):
                stretch = turn.generator.uniform(1, _MOST_STRETCH)
                goals[env] = observation[ACHIEVED][env] + stretch * turn.generator.choice(self.displacements)
        return {**observation, DESIRED: np.where(np.isnan(goals), observation[DESIRED], goals)}
