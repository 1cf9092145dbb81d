"""A policy that knows the ways to carry on from a state, and lets the goal choose among them."""

from collections.abc import Sequence

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.vectors import flat_goal, goal_columns
from goalrl.maths import Ops, Tensor, distributions
from goalrl.networks import blocks
from goalrl.networks.chain import Stage
from goalrl.networks.policy import Policy
from goalrl.networks.stages import ActionChunks
from goalrl.rows import Batch
from goalrl.settings import checked
from goalrl.spec import EnvSpec

MOST_MODES = 1024
UNLIMITED = float(np.finfo(np.float32).max)
_RAREST = 4.0
"""No goal picks a mode whose logit is further than this below the best: it has seen too few steps like these."""
_SHIFT_SCALE = 0.1
"""Shifts are small beside the actions' range."""


class GuidedModes(distributions.Distribution):
    """The raw outputs are what the state gives and then what the goal adds, each as logits and then as actions."""

    def __init__(self, ops: Ops, raw: Tensor, sizes: Sequence[int], guidance: float = 1.0) -> None:
        super().__init__(ops, raw, sizes)
        size, self.guidance = len(sizes), guidance
        count = (raw.shape[-1] - size) // (size + 2)
        self.logits = raw[..., :count]
        self.means = ops.reshape(raw[..., count : -count - size], (-1, *raw.shape[1:-1], count, size))
        self.evidence, self.shift = raw[..., -count - size : -size], _SHIFT_SCALE * raw[..., -size:]

    def mean_of(self, shares: Tensor) -> Tensor:
        return self.ops.sum(shares[..., None] * self.means, axis=-2)

    def mode(self) -> Tensor:
        ops = self.ops
        is_rare = self.logits < ops.max(self.logits)[..., None] - _RAREST
        scores = ops.where(is_rare, -1e9, self.logits + self.guidance * self.evidence)
        return ops.clip(self.mean_of(ops.one_hot_argmax(scores)) + self.shift, -1.0, 1.0)


class GuidedMLPPolicy(Policy):
    """One MLP, blind to the goal, gives `modes` chunks of actions and their odds. Another gives the goal's part.

    That is a change to each mode's logit, which counts `guidance` times, and a shift of the chosen chunk.
    """

    family, alternatives = GuidedModes, "CategoricalMLPPolicy"

    def __init__(
        self,
        env_spec: EnvSpec,
        *,
        chunk_length: object = 5,
        modes: object = 4,
        guidance: object = 3.0,
        **options: object,
    ) -> None:
        super().__init__(env_spec, **options)
        self.chunk_length = checked("chunk_length", chunk_length, int, low=1)
        self.modes, self.guidance = (
            checked("modes", modes, int, low=1, high=MOST_MODES),
            checked("guidance", guidance, float, low=0),
        )
        if self.chunk_length > 1:
            self.stages.put(ActionChunks(self.chunk_length))
        self.encoder, size = blocks.Encoder(self), self.actions.size * self.chunk_length
        self.habit = self._stack("habit", self.modes * (1 + size))
        self.guide = self._stack("guide", self.modes + size)

    def _stack(self, name: str, outputs: int) -> blocks.Chain:
        hidden = blocks.hidden_layers(self, self.encoder.size, name)
        return blocks.Chain(outputs, hidden, blocks.head(self, f"{name}_head", hidden.size, outputs))

    @property
    def output_dim(self) -> int:
        return self.habit.size + self.guide.size

    def compute(self, *tensors: Tensor) -> Tensor:
        (inputs,), is_state = tensors, np.zeros(self.inputs.size, np.float32)
        for segment in self.inputs.state_segments:
            is_state[segment.span] = 1
        state, whole = self.encoder(inputs * self.ops.constant(is_state, inputs)), self.encoder(inputs)
        return self.ops.concat([self.habit(state), self.guide(whole)])

    def distribution(self, raw: Tensor) -> GuidedModes:
        return GuidedModes(self.ops, raw, self.actions.sizes * self.chunk_length, self.guidance)

    def arguments(self) -> dict[str, object]:
        return super().arguments() | {name: getattr(self, name) for name in ("chunk_length", "modes", "guidance")}


class GoalsInReach(Stage, built_in=True):
    """Shows each number of the goal no further from the achieved one than its `reach`."""

    def __init__(self, size: int) -> None:
        self.reach = np.full(size, UNLIMITED)

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        achieved, desired = flat_goal(observation, ACHIEVED), flat_goal(observation, DESIRED)
        near = np.minimum(np.maximum(desired, achieved - self.reach), achieved + self.reach)
        return observation | goal_columns(observation, DESIRED, near), {}
