"""Actions as networks see them: one flat float32 array, scaled to [-1, 1] or one-hot."""

import gymnasium
import numpy as np

from goalrl import rows, spaces
from goalrl.errors import UsageError
from goalrl.maths import choices
from goalrl.networks.categories import Categories
from goalrl.rows import ACTION, Batch


class ContinuousActions:
    """A Box, or a Dict or Tuple of them."""

    discrete = False

    def __init__(self, leaves: dict[str, spaces.Box]) -> None:
        self.leaves = leaves
        low = np.concatenate([leaf.low.ravel() for leaf in leaves.values()], dtype=np.float64)
        high = np.concatenate([leaf.high.ravel() for leaf in leaves.values()], dtype=np.float64)
        self.size, self.sizes = len(low), [1] * len(low)
        self.center = (high + low) / 2
        self.radius = np.where(high > low, (high - low) / 2, 1.0)

    def encode(self, columns: Batch) -> np.ndarray:
        parts = [
            columns[name].reshape(*columns[name].shape[: columns[name].ndim - len(leaf.shape)], -1)
            for name, leaf in self.leaves.items()
        ]
        return ((np.concatenate(parts, axis=-1) - self.center) / self.radius).astype(np.float32)

    def decode(self, encoded: np.ndarray) -> Batch:
        """Columns that lie in the space, whatever `encoded` holds."""
        flat, columns, start = self.center + self.radius * encoded, {}, 0
        for name, leaf in self.leaves.items():
            part = flat[..., start : start + leaf.low.size].reshape(encoded.shape[:-1] + leaf.shape)
            whole = leaf.low.dtype.kind != "f"
            columns[name] = (part.round() if whole else part).clip(leaf.low, leaf.high).astype(leaf.dtype)
            start += leaf.low.size
        return columns

    def random(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return generator.uniform(-1, 1, (count, self.size)).astype(np.float32)


class DiscreteActions:
    """Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."""

    discrete = True

    def __init__(self, leaves: dict[str, gymnasium.Space]) -> None:
        self.parts = [Categories(name, leaf) for name, leaf in leaves.items()]
        self.sizes = [size for part in self.parts for size in part.sizes]
        self.size = sum(self.sizes)

    def encode(self, columns: Batch) -> np.ndarray:
        return np.concatenate([part.one_hot(columns[part.name]) for part in self.parts], axis=-1)

    def decode(self, encoded: np.ndarray) -> Batch:
        pieces = choices.groups(encoded, [sum(part.sizes) for part in self.parts])
        return {part.name: part.values(piece) for part, piece in zip(self.parts, pieces, strict=True)}

    def random(self, count: int, generator: np.random.Generator) -> np.ndarray:
        picks = [generator.integers(size, size=(count, 1)) == np.arange(size) for size in self.sizes]
        return np.concatenate(picks, axis=-1, dtype=np.float32)


Actions = ContinuousActions | DiscreteActions


def describe_actions(space: gymnasium.Space, owner: str, discrete: bool | None = None, instead: str = "") -> Actions:
    """The coding of `space`. If `owner` takes only one kind of action, the error recommends `instead`."""
    leaves = rows.leaf_spaces(space, ACTION)
    boxes = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, spaces.Box)}
    if 0 < len(boxes) < len(leaves):
        raise UsageError(
            f"{owner} cannot mix continuous and discrete actions, as {space} does. "
            "Make them all of one kind with a gymnasium.ActionWrapper."
        )
    if discrete is not None and discrete == bool(boxes):
        kind = "discrete" if discrete else "continuous (Box)"
        raise UsageError(f"{owner} needs {kind} actions, and the action space is {space}. Use {instead} instead.")
    if not all(box.is_bounded() for box in boxes.values()):
        raise UsageError(
            f"{owner} scales actions to their bounds, and {space} is unbounded. "
            "Give the env's action space a finite low and high."
        )
    return ContinuousActions(boxes) if boxes else DiscreteActions(leaves)
