"""Foresight: the first critic's features must also tell what an action does.

A sparse reward gives one bit for each sample, and none until the goal is near. Every step, though, shows how each
number of the state changed. A linear head on the critic's last hidden layer predicts that, so the layers under it
learn the env's mechanics from the first update on. It also predicts how the achieved goal moves, which tells the actor
along every axis of the goal how to come nearer.
"""

import numpy as np

from goalrl.agents.core.declaring import Declarations
from goalrl.agents.core.transitions import Data, Transitions
from goalrl.goals.fields import ACHIEVED, DESIRED, MOVEMENT, has_float_goals
from goalrl.goals.vectors import flat_goal, goal_size
from goalrl.maths import Tensor
from goalrl.networks.coding.observation import Observation
from goalrl.networks.q_functions import ContinuousMLPQFunction
from goalrl.rows import Batch

_LEAST_CHANGE = 1e-3
"""In normalised units, or usual distances. A number that changes less than this is not worth predicting."""
_LARGEST_CHANGE = 4.0
"""In usual changes, so that one jolt does not drown a batch."""
NEAR_ENOUGH = 0.03
"""The share of the usual distance under which coming nearer counts for less and less."""
_STEPS_AHEAD = 2.0
"""A move is judged as if it went on for so many steps, so that the actor brakes before the goal."""


class Foresight:
    """The head gives the change of each number of the state, and then the move of a goal of floats."""

    def __init__(self, agent: Declarations, critic: ContinuousMLPQFunction) -> None:
        space = agent.env_spec.observation_space
        self._ops, self._critic, self.sees_goal = agent.ops, critic, has_float_goals(space)
        self._spans = [segment.span for segment in critic.inputs.state_segments if segment.holds_numbers]
        self._changes = sum(span.stop - span.start for span in self._spans)
        outputs = self._changes + (goal_size(space) if self.sees_goal else 0)
        self._head = agent.add_mlp("foresight", critic.joint.size, outputs, hidden_sizes=(), auxiliary=True)
        self._head.inputs = critic.inputs  # Or each batch would be encoded once more, for a head that never reads it.

    @classmethod
    def if_possible(cls, agent: Declarations) -> "Foresight | None":
        """It needs the built-in critic's hidden layers, on one device, and a state that holds numbers."""
        critic = agent.critics[0]
        if type(critic) is not agent.backend.ContinuousMLPQFunction or len(agent.devices) > 1:
            return None
        has_numbers = any(segment.holds_numbers for segment in critic.inputs.state_segments)
        is_plain = critic.options.hidden_sizes and not critic.choice_count
        return cls(agent, critic) if has_numbers and is_plain else None

    def prepare(self, batch: Batch, is_straight: bool = True) -> Data:
        """Of each window's first step: the `gap` to the goal and the usual `stride` along each of its axes, both in
        usual distances; the goal's `move`, in strides; and the `directness`, by which all this counts.

        It counts only while the way `is_straight`, and as far as the goal moves in most steps.
        An object that mostly lies still is at first knocked away more often than nearer, so the actor would avoid it.
        """
        if not self.sees_goal:
            return {}
        before, after, desired = (
            flat_goal(batch, key, np.s_[:, row]) for key, row in ((ACHIEVED, 0), (ACHIEVED, 1), (DESIRED, 0))
        )
        # With the windows along the last axis, NumPy is twice as fast.
        gap, move = (np.subtract(goals.T, before.T, order="C") for goals in (desired, after))
        # Every window may start on its goal, and may stay there.
        usual = _mean_length(gap) or _mean_length(move) or 1.0
        move /= usual
        squares = move * move
        stride = np.sqrt(squares.sum(axis=1) / len(before)) + _LEAST_CHANGE
        moving = np.count_nonzero(squares.sum(axis=0) > MOVEMENT**2) / len(before)
        return {
            "gap": (gap / usual).T,
            "stride": stride,
            "move": (move / stride[:, None]).clip(-_LARGEST_CHANGE, _LARGEST_CHANGE).T,
            "directness": np.array(is_straight * max(2 * moving - 1, 0)),
        }

    def look(self, observation: Observation, action: Tensor) -> tuple[Tensor, Tensor]:
        """The first critic's values `[B]`, and the head's outputs."""
        values, features = self._critic.with_features(observation.read_by(self._critic.inputs), action)
        if not self._critic.is_called_plainly():  # Only a call runs its hooks.
            values = self._critic(observation, action)
        return values[:, 0], self._head(features)

    def change_error(self, batch: Transitions, foreseen: Tensor) -> Tensor:
        """The head's mean squared error `[B]` on the state's changes."""
        ops, reader = self._ops, self._critic.inputs
        change = batch.next_observation.read_by(reader) - batch.observation.read_by(reader)
        change = ops.concat([change[:, span] for span in self._spans])
        usual = ops.sqrt(ops.mean(change * change, axis=0)) + _LEAST_CHANGE
        miss = foreseen[:, : self._changes] - ops.clip(change / usual, -_LARGEST_CHANGE, _LARGEST_CHANGE)
        return ops.mean(miss * miss, axis=-1)

    def move_error(self, batch: Transitions, foreseen: Tensor) -> Tensor:
        """The same on the goal's move."""
        miss = foreseen[:, self._changes :] - batch["move"]
        return batch["directness"] * self._ops.mean(miss * miss, axis=-1)

    def distance_left(self, batch: Transitions, foreseen: Tensor) -> Tensor:
        """The logarithm `[B]` of the distance to the goal after the foreseen move. It stays steep close to the goal."""
        gap = batch["gap"] - _STEPS_AHEAD * foreseen[:, self._changes :] * batch["stride"]
        return 0.5 * batch["directness"] * self._ops.log(self._ops.sum(gap * gap, axis=-1) + NEAR_ENOUGH**2)


def _mean_length(vectors: np.ndarray) -> float:
    """Of `[size, n]`."""
    return np.sqrt((vectors * vectors).sum(axis=0)).sum() / vectors.shape[1]
