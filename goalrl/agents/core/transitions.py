"""A batch of windows as transitions: made in NumPy, and read as tensors inside the losses."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from goalrl.errors import unknown
from goalrl.goals.fields import ACHIEVED, DESIRED, is_goal_space
from goalrl.maths import Ops, Tensor, returns
from goalrl.networks.coding.inputs import Inputs
from goalrl.networks.coding.observation import Observation
from goalrl.networks.policy import Policy
from goalrl.networks.vision import ImageEncoder, Views
from goalrl.rows import Batch

Data = dict[str, Any]
"""Arrays, in dicts and tuples if need be. Inside an update they are float32 tensors."""


def as_transitions(batch: Batch, policy: Policy, readers: Sequence[Inputs], discount: float, split: bool) -> Data:
    """Each window from its first row to its last. With `split`, goals can be taken apart from states."""
    reward, discounts, end = returns.n_step_return(batch["reward"], batch["is_last"], batch["is_terminal"], discount)
    # Where a window of two rows takes no step, its rows are equal and it weighs nothing.
    arrival = (slice(None), 1) if batch["reward"].shape[1] == 2 else (np.arange(len(end)), end)
    flat = [reader(batch) for reader in readers]
    data: Data = {
        "observation": tuple(inputs[:, 0] for inputs in flat),
        "next_observation": tuple(inputs[arrival] for inputs in flat),
        "action": policy.actions.encode(
            {key: column[:, 0] for key, column in batch.items() if key.startswith("action")}
        ),
        "reward": reward,
        "discount": discounts,
        "weight": (batch["weight"][:, 0] if "weight" in batch else 1.0) * ~batch["is_last"][:, 0],
        "leads_to_goal": batch["leads_to_goal"][:, 0] if "leads_to_goal" in batch else np.zeros(len(end)),
    }
    if split and is_goal_space(policy.env_spec.observation_space):
        reached, stretch = readers[0].as_reached(batch)
        data["split"] = {"observation": (reached[:, 0], stretch), "next_observation": (reached[arrival], stretch)}
    return data


class Sight:
    """The shared encoder within one update. Each column of frames is encoded once, and only one loss trains it."""

    def __init__(self, ops: Ops, encoder: ImageEncoder) -> None:
        self._ops, self._encoder = ops, encoder
        self._kept: dict[int, Tensor] = {}
        self._trained: dict[int, Tensor] | None = None

    def begin(self, trains: bool) -> None:
        """A loss begins, which `trains` the encoder or does not."""
        self._trained = {} if trains else None

    def features(self, views: Views, may_train: bool) -> dict[str, Tensor]:
        known = self._trained if may_train and self._trained is not None else self._kept
        for name, view in views.items():
            if id(view) not in known:
                known[id(view)] = found = self._encoder.features({name: view})[name]
                self._kept[id(view)] = self._ops.stop_gradient(found)
        return {name: known[id(view)] for name, view in views.items()}


class Transitions:
    """What a loss is given. Each tensor has a row for each transition."""

    reward: Tensor
    """The discounted sum over `n_step` steps."""
    discount: Tensor
    """The factor on the value of `next_observation`: 0 after a terminal step."""
    action: Tensor
    """Scaled to [-1, 1], or one-hot."""
    leads_to_goal: Tensor
    """1 where the episode went on to reach the goal, and else 0."""
    is_dense: bool
    """Whether `compress_values` found the rewards dense. `bootstrap` then takes and gives compressed values."""

    def __init__(
        self,
        ops: Ops,
        data: Data,
        readers: Sequence[Inputs],
        limits: Tensor,
        is_dense: bool = False,
        sight: Sight | None = None,
    ) -> None:
        self._ops, self._data, self._readers, self._limits, self._sight = ops, data, readers, limits, sight
        self.reward, self.discount, self.action = data["reward"], data["discount"], data["action"]
        self.leads_to_goal, self.is_dense = data["leads_to_goal"], is_dense
        self.metrics: dict[str, Tensor] = {}
        """What the earlier losses of this update gave."""

    @property
    def observation(self) -> Observation:
        return self._observation("observation")

    @property
    def next_observation(self) -> Observation:
        return self._observation("next_observation")

    def __getitem__(self, name: str) -> Any:
        """What `prepare` added."""
        if name not in self._data:
            raise unknown("part of the batch", name, self._data)
        return self._data[name]

    def part(self, name: str) -> "Transitions":
        """Other transitions, which `prepare` made by `super().prepare` and added under this name."""
        return Transitions(self._ops, self[name], self._readers, self._limits, self.is_dense, self._sight)

    def under(self, goal: str) -> "Transitions":
        """The same steps under one of the algorithm's named `goals`."""
        goals: Mapping[str, Data] = self._data.get("goals", {})
        if goal not in goals:
            raise unknown("goal", goal, goals)
        data = goals[goal]
        if self._sight:  # It has only the frames that its goal changes.
            data = data | {"views": {part: self["views"][part] | own for part, own in data["views"].items()}}
        return Transitions(self._ops, data, self._readers, self._limits, self.is_dense, self._sight)

    def bootstrap(self, next_value: Tensor) -> Tensor:
        """The reward plus the discounted `next_value`, clipped if `clip_targets` says so. No gradient flows back."""
        spread = (..., *[None] * (len(next_value.shape) - len(self.reward.shape)))
        ops = self._ops
        next_value = returns.expand(ops, next_value) if self.is_dense else next_value
        target = ops.clip(self.reward[spread] + self.discount[spread] * next_value, self._limits[0], self._limits[1])
        return ops.stop_gradient(returns.compress(ops, target) if self.is_dense else target)

    def _observation(self, name: str) -> Observation:
        flat = dict(zip(self._readers, self._data[name], strict=True))
        split = self._data.get("split", {}).get(name, ())
        if self._sight:
            features = self._sight.features(self["views"][name], may_train=name == "observation")
            flat = {reader: reader.with_features(self._ops, inputs, features) for reader, inputs in flat.items()}
            if split:
                reached = {key: features.get(key.replace(DESIRED, ACHIEVED, 1), own) for key, own in features.items()}
                split = self._readers[0].with_features(self._ops, split[0], reached), split[1]
        return Observation(self._ops, flat, *split)
