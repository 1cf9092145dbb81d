"""One-hot coding of a column of whole numbers."""

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.bounds import whole_number_bounds
from goalrl.maths import choices
from goalrl.traceable import is_traced


class Categories:
    """Each element of the column is a choice among `sizes` values, counted from `starts`."""

    def __init__(self, name: str, space: gymnasium.Space) -> None:
        self.name, self.space, self.shape = name, space, tuple(space.shape or ())
        low, high = whole_number_bounds(space)  # type: ignore[misc]
        self.starts = low.ravel()
        self.sizes: list[int] = (high - low + 1).ravel().tolist()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Categories) and self.space == other.space

    def ids(self, column: np.ndarray) -> np.ndarray:
        """`[..., elements]`, counted from zero. Checked here, since compiled gathers clamp silently."""
        ids = column.reshape(*column.shape[: column.ndim - len(self.shape)], -1).astype(np.int64) - self.starts
        if not is_traced(ids) and (outside := (ids < 0) | (ids >= self.sizes)).any():
            raise UsageError(f"{self.name!r} holds {(ids + self.starts)[outside][0]}, outside {self.space}.")
        return ids

    def one_hot(self, column: np.ndarray) -> np.ndarray:
        return choices.one_hot(self.ids(column), self.sizes)

    def unblanked(self, column: np.ndarray, is_last: np.ndarray) -> np.ndarray:
        """An episode's last row has no action, and holds a zero that may lie outside the space."""
        return np.where(
            is_last.reshape(is_last.shape + (1,) * len(self.shape)), self.starts.reshape(self.shape), column
        )

    def values(self, one_hot: np.ndarray) -> np.ndarray:
        """The column that `one_hot` stands for."""
        ids = choices.best(one_hot, self.sizes)
        return (ids + self.starts).reshape(one_hot.shape[:-1] + self.shape).astype(self.space.dtype)
