"""One-hot coding of a column of whole numbers."""

import gymnasium
import numpy as np

from goalrl import spaces
from goalrl.errors import UsageError
from goalrl.maths import choices


class Categories:
    """Each element of the column is a choice among `sizes` values, counted from `starts`."""

    def __init__(self, name: str, space: gymnasium.Space) -> None:
        self.name, self.space, self.shape = name, space, tuple(space.shape or ())
        starts: np.ndarray
        sizes: np.ndarray
        if isinstance(space, spaces.Discrete):
            starts, sizes = np.array(space.start), np.array(space.n)
        elif isinstance(space, spaces.MultiDiscrete):
            starts, sizes = space.start, space.nvec
        elif isinstance(space, spaces.Box):
            starts, sizes = space.low, space.high.astype(np.int64) - space.low + 1
        else:
            starts, sizes = np.zeros(self.shape), np.full(self.shape, 2)
        self.starts = starts.astype(np.int64).ravel()
        self.sizes: list[int] = sizes.ravel().tolist()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Categories) and self.space == other.space

    def ids(self, column: np.ndarray) -> np.ndarray:
        """`[..., elements]`, counted from zero. Checked here, since compiled gathers clamp silently."""
        ids = column.reshape(*column.shape[: column.ndim - len(self.shape)], -1).astype(np.int64) - self.starts
        outside = (ids < 0) | (ids >= self.sizes)
        if outside.any():
            raise UsageError(f"{self.name!r} holds {(ids + self.starts)[outside][0]}, outside {self.space}.")
        return ids

    def one_hot(self, column: np.ndarray) -> np.ndarray:
        return choices.one_hot(self.ids(column), self.sizes)

    def values(self, one_hot: np.ndarray) -> np.ndarray:
        """The column that `one_hot` stands for."""
        ids = choices.best(one_hot, self.sizes)
        return (ids + self.starts).reshape(one_hot.shape[:-1] + self.shape).astype(self.space.dtype)
