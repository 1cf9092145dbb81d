"""Spaces whose values are single arrays."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.spaces.base import Flattenable, as_numbers, cast, subject


class Leaf(Flattenable[np.ndarray]):
    """A space of arrays that flatten element by element."""

    shape: Any
    dtype: Any

    @property
    def flat_dim(self) -> int:
        return math.prod(self.shape)

    def _stack_one(self, value: object, name: str) -> np.ndarray:
        array = as_numbers(value, name)
        if not self._fits(array.shape):
            raise UsageError(f"{subject(name)} has shape {array.shape}, but {self} has shape {self.shape}.")
        return array.reshape(1, *self.shape)

    def _stack(self, values: object, name: str) -> np.ndarray:
        array = as_numbers(values, name)
        if array.shape == (0,) or (array.ndim and self._fits(array.shape[1:])):
            return array.reshape(len(array), *self.shape)
        if array.shape[1:] == (self.flat_dim,):
            return self._decode(array, name)
        raise UsageError(
            f"{subject(name)} has shape {array.shape}, but a batch of {self} needs one leading axis "
            f"and then the shape {self.shape}."
        )

    def _fits(self, shape: tuple[int, ...]) -> bool:
        """Whether this is the space's shape; a scalar and an array of one element stand for each other."""
        return shape == self.shape or (shape in ((), (1,)) and math.prod(self.shape) == 1)

    def _encode(self, stack: np.ndarray, name: str) -> np.ndarray:
        return stack.reshape(len(stack), self.flat_dim).copy()

    def _decode(self, flat: np.ndarray, name: str) -> np.ndarray:
        return cast(flat, self.dtype, name).reshape(len(flat), *self.shape)


class OneHotLeaf(Leaf):
    """A space of choices. Each flattens to a float32 one-hot block, counted from its `start`."""

    start: Any

    @property
    def _counts(self) -> np.ndarray:
        """How many options each choice has, `[choices]`."""
        raise NotImplementedError

    @property
    def flat_dim(self) -> int:
        return int(self._counts.sum())

    def _encode(self, stack: np.ndarray, name: str) -> np.ndarray:
        counts = self._counts
        choices = cast(stack, np.dtype(np.int64), name).reshape(len(stack), len(counts))
        indices = choices - np.ravel(self.start).astype(np.int64)
        if (outside := (indices < 0) | (indices >= counts)).any():
            raise UsageError(f"{subject(name)} holds {choices[outside][0]}, which is not in {self}.")
        flat = np.zeros((len(stack), self.flat_dim), np.float32)
        np.put_along_axis(flat, indices + np.cumsum(counts) - counts, 1, axis=1)
        return flat

    def _decode(self, flat: np.ndarray, name: str) -> np.ndarray:
        counts = self._counts
        starts = np.cumsum(counts) - counts
        hot = flat != 0
        if (np.add.reduceat(hot, starts, axis=1, dtype=np.int64) != 1).any():
            raise UsageError(f"{subject(name)} is not one-hot, as the flat form of {self} must be.")
        indices = np.nonzero(hot)[1].reshape(len(flat), len(counts)) - starts
        return (indices + np.ravel(self.start)).astype(self.dtype).reshape(len(flat), *self.shape)


class Box(gymnasium.spaces.Box, Leaf):
    """Arrays of numbers between bounds."""

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low, self.high


class Image(Box):
    """Pictures: uint8 arrays from 0 to 255, `[height, width]` or `[height, width, channels]`."""

    def __init__(self, shape: Sequence[int], seed: int | np.random.Generator | None = None) -> None:
        if not 1 <= len(shape) <= 3:
            raise UsageError(f"An Image has one to three axes, not the shape {tuple(shape)}. Use a Box.")
        super().__init__(0, 255, tuple(shape), np.uint8, seed)

    def __repr__(self) -> str:
        return f"Image({self.shape})"


class MultiBinary(gymnasium.spaces.MultiBinary, Leaf):
    """Arrays of bits."""


class Discrete(gymnasium.spaces.Discrete, OneHotLeaf):
    """One of `n` whole numbers from `start` on."""

    @property
    def _counts(self) -> np.ndarray:
        return np.array([self.n], np.int64)


class MultiDiscrete(gymnasium.spaces.MultiDiscrete, OneHotLeaf):
    """An array of choices, each with its own number of options."""

    @property
    def _counts(self) -> np.ndarray:
        return self.nvec.ravel().astype(np.int64)
