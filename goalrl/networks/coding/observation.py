"""Observations inside a loss: a state and a goal, which each network joins in its own way."""

from collections.abc import Mapping

from goalrl.errors import UsageError
from goalrl.maths import Ops, Tensor
from goalrl.networks.coding.inputs import Inputs, Segment
from goalrl.networks.coding.normalizer import LIMIT


class Observation:
    """A batch of observations, coded and normalised. Pass it to a network, or take it apart.

    `goal` and `achieved` are in one code, so either may be given to `with_goal`, as may anything computed from them.
    """

    def __init__(
        self, ops: Ops, flat: Mapping[Inputs, Tensor], reached: Tensor | None = None, stretch: Tensor | None = None
    ) -> None:
        """`flat` has each reader's inputs, the policy's first. `reached` is the policy's had the goal been achieved."""
        self._ops, self._flat, self._reached, self._stretch = ops, flat, reached, stretch
        self._reader = next(iter(flat))

    @property
    def inputs(self) -> Tensor:
        """All that the policy reads."""
        return self._flat[self._reader]

    @property
    def state(self) -> Tensor:
        """All but the desired goal."""
        return self._cut(self.inputs, self._reader.state_segments)

    @property
    def goal(self) -> Tensor:
        return self._cut(self.inputs, self._reader.goal_segments)

    @property
    def achieved(self) -> Tensor:
        return self._cut(self._as_reached(), self._reader.goal_segments)

    def with_goal(self, goal: Tensor) -> "Observation":
        """The same state under another goal. Gradients flow back to it."""
        if tuple(goal.shape) != tuple(self.goal.shape):
            raise UsageError(f"with_goal needs a goal of the shape {tuple(self.goal.shape)}, not {tuple(goal.shape)}.")
        ops, reached, start = self._ops, self._as_reached(), 0
        goals: dict[str, tuple[slice, Tensor]] = {}
        parts = []
        for segment in self._reader.segments:
            part = reached[..., segment.span]
            if segment.minus:
                span, own = goals[segment.name]
                assert self._stretch is not None
                part = ops.clip(part + (own - reached[..., span]) * self._stretch[segment.span], -LIMIT, LIMIT)
            elif segment in self._reader.goal_segments:
                part, start = goal[..., start : start + segment.size], start + segment.size
                goals[segment.name] = segment.span, part
            parts.append(part)
        return Observation(ops, {self._reader: ops.concat(parts)}, reached, self._stretch)

    def read_by(self, reader: Inputs) -> Tensor:
        if reader not in self._flat:
            raise UsageError(
                "This network cannot read the observation. Declare it in build(); and after with_goal, "
                "give it the policy's observation_keys, relative_goal and embedding_dim."
            )
        return self._flat[reader]

    def _as_reached(self) -> Tensor:
        if self._reached is None:
            raise UsageError(
                "achieved and with_goal need observations with an achieved_goal and a desired_goal that the policy "
                "reads, and an algorithm that is not declared with splits_goals=False."
            )
        return self._reached

    def _cut(self, flat: Tensor, segments: list[Segment]) -> Tensor:
        return self._ops.concat([flat[..., :0], *(flat[..., segment.span] for segment in segments)])
