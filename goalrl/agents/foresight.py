"""Foresight: the first critic's features must also tell what an action does.

A sparse reward gives one bit for each sample, and none until the goal is near. Every step, though, shows how each
number of the state changed, and how much nearer the goal came. A linear head on the critic's last hidden layer
predicts both, so the layers under it learn the env's mechanics from the first update on.
"""

from typing import cast

import numpy as np

from goalrl.agents.declaring import Declarations
from goalrl.agents.transitions import Data, Transitions
from goalrl.goals.distances import goal_distance, goal_moved
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals
from goalrl.maths import Tensor
from goalrl.networks.observation import Observation
from goalrl.networks.q_functions import ContinuousMLPQFunction
from goalrl.rows import Batch

_LEAST_CHANGE = 1e-3
"""In normalised units. A number that changes less than this is not worth predicting."""
_LARGEST_CHANGE = 4.0
"""In usual changes, so that one jolt does not drown a batch."""
NEAR_ENOUGH = 0.03
"""The share of the usual distance under which coming nearer counts for less and less."""
FADING = 0.6
"""A further discount on nearing. It looks a few steps ahead, and leaves detours to the value."""


class Foresight:
    """The head gives the nearing, and then the change of each number of the state."""

    def __init__(self, agent: Declarations, critic: ContinuousMLPQFunction) -> None:
        self._ops, self._reader = agent.ops, critic.inputs
        self._spans = [segment.span for segment in critic.inputs.state_segments if segment.kind == "vector"]
        self._has_distances = has_float_goals(agent.env_spec.observation_space)
        outputs = 1 + sum(span.stop - span.start for span in self._spans)
        head = agent.add_mlp("foresight", critic.joint.size, outputs, hidden_sizes=())
        head.inputs = critic.inputs  # Or each batch would be encoded once more, for a head that never reads it.
        agent.aids.append("foresight")
        target = cast(ContinuousMLPQFunction, agent.target_critics[0])
        self._now, self._trailing = (critic, head), (target, agent.add_target(head))

    @classmethod
    def if_possible(cls, agent: Declarations) -> "Foresight | None":
        """It needs the built-in critic's hidden layers, on one device, and a state that holds numbers."""
        critic = agent.critics[0]
        if type(critic) is not agent.backend.ContinuousMLPQFunction or len(agent.devices) > 1:
            return None
        has_numbers = any(segment.kind == "vector" for segment in critic.inputs.state_segments)
        is_plain = critic.options.hidden_sizes and not critic.choice_count
        return cls(agent, critic) if has_numbers and is_plain else None

    def prepare(self, batch: Batch) -> Data:
        """How far the logarithm of the distance to the goal fell over each window, and how much that counts.

        It counts only as far as the goal moves in most windows. An object that mostly lies still is at first knocked
        away more often than nearer, so the actor would learn to avoid it.
        """
        count, length = batch["is_last"].shape
        nearing, moving = np.zeros(count), 0.0
        if self._has_distances:
            before, after = (goal_distance(batch[ACHIEVED][:, row], batch[DESIRED][:, 0]) for row in (0, -1))
            usual = before.mean() or after.mean()  # Every window may start on its goal.
            near = NEAR_ENOUGH * usual + np.finfo(np.float32).tiny
            nearing = np.log((before + near) / (after + near))
            moving = goal_moved(batch[ACHIEVED][:, 0], batch[ACHIEVED][:, -1], usual).mean()
        directness = np.array(max(2 * moving - 1, 0))
        return {"nearing": nearing, "directness": directness, "fading": np.array(FADING ** (length - 1))}

    def look(self, observation: Observation, action: Tensor, *, trailing: bool = False) -> tuple[Tensor, Tensor]:
        """The first critic's values `[B]`, and the head's outputs."""
        critic, head = self._trailing if trailing else self._now
        values, features = critic.with_features(observation.read_by(self._reader), action)
        if not critic.is_called_plainly():  # Only a call runs its hooks.
            values = critic(observation, action)
        return values[:, 0], head(features)

    def errors(self, batch: Transitions, now: Tensor, later: Tensor) -> tuple[Tensor, Tensor]:
        """The squared errors `[B]` of the outputs `now`: on the changes, and on the nearing."""
        ops = self._ops
        change = batch.next_observation.read_by(self._reader) - batch.observation.read_by(self._reader)
        change = ops.concat([change[:, span] for span in self._spans])
        usual = ops.sqrt(ops.mean(change * change, axis=0)) + _LEAST_CHANGE
        miss = now[:, 1:] - ops.clip(change / usual, -_LARGEST_CHANGE, _LARGEST_CHANGE)
        gap = now[:, 0] - ops.stop_gradient(batch["nearing"] + batch["fading"] * batch.discount * later[:, 0])
        return ops.mean(miss * miss, axis=-1), batch["directness"] * gap * gap
