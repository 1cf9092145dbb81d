"""Actions as networks see them: one flat float32 array, scaled to [-1, 1] or one-hot."""

import gymnasium
import numpy as np

from goalrl import rows, spaces
from goalrl.errors import UsageError
from goalrl.maths import Ops, Tensor, choices
from goalrl.networks.coding.categories import Categories
from goalrl.rows import ACTION, Batch


class ContinuousActions:
    """Boxes, which a Dict or Tuple may mix with discrete parts.

    Those follow the Boxes as a score for each choice, of which the highest is taken. A choice that was taken is coded
    as 1 among -1s, so that every algorithm for continuous actions serves mixed ones too.
    """

    discrete = False

    def __init__(self, leaves: dict[str, spaces.Box], scored: "DiscreteActions | None" = None) -> None:
        self.leaves, self.scored = leaves, scored
        ones = np.ones(scored.size if scored else 0)
        low = np.concatenate([*(leaf.low.ravel() for leaf in leaves.values()), -ones], dtype=np.float64)
        high = np.concatenate([*(leaf.high.ravel() for leaf in leaves.values()), ones], dtype=np.float64)
        self.size, self.sizes = len(low), [1] * len(low)
        self.center = (high + low) / 2
        self.radius = self._full_radius = np.where(high > low, (high - low) / 2, 1.0)
        self.strength = 1.0
        are_floats = [np.full(leaf.low.size, leaf.low.dtype.kind == "f") for leaf in leaves.values()]
        self.is_graded = np.concatenate([*are_floats, np.zeros(len(ones), bool)])
        """`[size]`: whether a number can be made weaker. A whole one would be rounded to nothing."""

    def restrain(self, strength: float) -> None:
        """Have [-1, 1] stand for this share of each float's range, about its middle. Stronger actions are clipped."""
        self.strength, self.radius = strength, self._full_radius * np.where(self.is_graded, strength, 1.0)

    def keep_within(self, space: gymnasium.Space) -> None:
        """Decode into these narrower bounds, on the same scale."""
        self.leaves = _boxes(rows.leaf_spaces(space, ACTION))

    def encode(self, columns: Batch) -> np.ndarray:
        parts = [
            columns[name].reshape(*columns[name].shape[: columns[name].ndim - len(leaf.shape)], -1)
            for name, leaf in self.leaves.items()
        ]
        if self.scored:
            parts.append(2 * self.scored.encode(columns) - 1)
        return self._restrained((np.concatenate(parts, axis=-1) - self.center) / self.radius).astype(np.float32)

    def decode(self, encoded: np.ndarray) -> Batch:
        """Columns that lie in the space, whatever `encoded` holds."""
        flat, columns, start = self.center + self.radius * self._restrained(encoded), {}, 0
        for name, leaf in self.leaves.items():
            part = flat[..., start : start + leaf.low.size].reshape(encoded.shape[:-1] + leaf.shape)
            whole = leaf.low.dtype.kind != "f"
            columns[name] = (part.round() if whole else part).clip(leaf.low, leaf.high).astype(leaf.dtype)
            start += leaf.low.size
        return columns | self.scored.decode(encoded[..., start:]) if self.scored else columns

    def _restrained(self, encoded: np.ndarray) -> np.ndarray:
        return encoded.clip(-1, 1) if self.strength < 1 else encoded

    def as_taken(self, ops: Ops, action: Tensor) -> Tensor:
        """With scores made choices, which are all that a critic has seen. Gradients pass as through a softmax."""
        if not self.scored:
            return action
        scores, sizes = action[..., -self.scored.size :], self.scored.sizes
        soft = ops.exp(choices.per_group(ops, ops.log_softmax, scores, sizes))
        chosen = soft + ops.stop_gradient(choices.greedy(ops, scores, sizes) - soft)
        return ops.concat([action[..., : -self.scored.size], 2 * chosen - 1])

    def random(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return generator.uniform(-1, 1, (count, self.size)).astype(np.float32)


class DiscreteActions:
    """Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."""

    discrete, scored = True, None

    def __init__(self, leaves: dict[str, gymnasium.Space]) -> None:
        self.parts = [Categories(name, leaf) for name, leaf in leaves.items()]
        self.sizes = [size for part in self.parts for size in part.sizes]
        self.size = sum(self.sizes)

    def encode(self, columns: Batch) -> np.ndarray:
        if "is_last" in columns:
            columns = {part.name: part.unblanked(columns[part.name], columns["is_last"]) for part in self.parts}
        return np.concatenate([part.one_hot(columns[part.name]) for part in self.parts], axis=-1)

    def decode(self, encoded: np.ndarray) -> Batch:
        pieces = choices.groups(encoded, [sum(part.sizes) for part in self.parts])
        return {part.name: part.values(piece) for part, piece in zip(self.parts, pieces, strict=True)}

    def random(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return choices.one_hot(np.stack([generator.integers(size, size=count) for size in self.sizes], -1), self.sizes)

    def as_taken(self, ops: Ops, action: Tensor) -> Tensor:
        return action


Actions = ContinuousActions | DiscreteActions


def _boxes(leaves: dict[str, gymnasium.Space]) -> dict[str, spaces.Box]:
    return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, spaces.Box)}


def describe_actions(
    space: gymnasium.Space, owner: str, discrete: bool | None = None, alternatives: str = ""
) -> Actions:
    """The coding of `space`. If `owner` takes only one kind of action, the error recommends `alternatives`."""
    leaves = rows.leaf_spaces(space, ACTION)
    boxes = _boxes(leaves)
    if discrete is not None and discrete == bool(boxes):
        kind = "discrete" if discrete else "continuous (Box)"
        raise UsageError(f"{owner} needs {kind} actions, and the action space is {space}. Use {alternatives} instead.")
    if not all(box.is_bounded() for box in boxes.values()):
        raise UsageError(
            f"{owner} scales actions to their bounds, and {space} is unbounded. "
            "Give the env's action space a finite low and high."
        )
    others = {name: leaf for name, leaf in leaves.items() if name not in boxes}
    return ContinuousActions(boxes, DiscreteActions(others) if others else None) if boxes else DiscreteActions(others)
