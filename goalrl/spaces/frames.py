"""Which spaces hold a camera's frames, and how any of them becomes `[..., height, width, channels]`."""

import functools
import math
import operator
from dataclasses import dataclass

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.spaces.leaves import Image

_LEAST_SIDE = 16
"""A smaller array that is no `Image` is taken for a table of numbers."""
_MOST_COLOURS = 4


@dataclass(frozen=True)
class FrameLayout:
    """A `shape` holds one frame, or if it has four axes, a stack of them along the first."""

    shape: tuple[int, ...]
    channels_first: bool

    @property
    def sides(self) -> tuple[int, int]:
        axes = (*self.shape[-3:], 1)
        return (axes[1], axes[2]) if self.channels_first else (axes[0], axes[1])

    @property
    def channels(self) -> int:
        """Those of all the frames of a stack."""
        return math.prod(self.shape) // math.prod(self.sides)

    @property
    def split_shape(self) -> tuple[int, int, int, int]:
        """Any layout as the channels before the two sides, those, and the channels after them."""
        after = 1 if self.channels_first or len(self.shape) < 3 else self.shape[-1]
        return self.channels // after, *self.sides, after

    def small_shape(self, factor: int = 1) -> tuple[int, int, int]:
        """Height, width and channels after `shrink`."""
        height, width = self.sides
        return height // factor, width // factor, self.channels

    def factor_for(self, longest: int) -> int:
        """The least by which to shrink, for no side to be longer."""
        return min(math.ceil(max(self.sides) / longest), min(self.sides))

    def arrange(self, frames: np.ndarray) -> np.ndarray:
        """`[n, height, width, channels]` in the same dtype, from any leading axes."""
        split = frames.reshape(-1, *self.split_shape)
        return np.moveaxis(split, 1, 3).reshape(-1, *self.small_shape())

    def shrink(self, frames: np.ndarray, factor: int) -> np.ndarray:
        """The sums of squares of `factor` pixels, as `[n, *small_shape(factor)]`. A remainder at the edge is cut off.

        NumPy is quick only along long axes, so rows are added whole and each channel by itself.
        """
        if factor == 1:
            return self.arrange(frames)
        (before, lines, columns, after), (height, width, _) = self.split_shape, self.small_shape(factor)
        dtype = np.int16 if frames.dtype == np.uint8 and 255 * factor**2 < 2**15 else np.float32
        kept = frames.reshape(-1, lines, columns * after)[:, : height * factor, : width * factor * after]
        tall = functools.reduce(operator.add, (kept[:, row::factor].astype(dtype) for row in range(factor)))
        squares = tall.reshape(-1, before, height * width, factor, after)
        channels = [
            functools.reduce(operator.add, (squares[:, first, :, column, last] for column in range(factor)))
            for first in range(before)
            for last in range(after)
        ]
        return np.stack(channels, axis=-1).reshape(-1, height, width, self.channels)


def frame_layout(space: gymnasium.Space) -> FrameLayout | None:
    """That of an `Image`, or of a Box that looks like pictures: grey, colour or depth, alone or stacked.

    Such a Box has two to four axes, two sides of at least 16, and the same bounds for every pixel. With two axes and no
    lower bound it must be square, as a history of states seldom is.
    """
    if not isinstance(space, gymnasium.spaces.Box) or not (isinstance(space, Image) or 2 <= len(space.shape) <= 4):
        return None
    frame = space.shape[-3:]
    is_first = len(frame) == 3 and frame[2] > _MOST_COLOURS and (frame[0] <= _MOST_COLOURS or frame[0] < min(frame[1:]))
    layout = FrameLayout(space.shape, is_first)
    if isinstance(space, Image):
        return layout
    bounds = (bound.reshape(layout.split_shape) for bound in (space.low, space.high))
    is_even = all((bound == bound[:, :1, :1]).all() for bound in bounds)
    is_table = len(frame) == 2 and frame[0] != frame[1] and not space.bounded_below.all()
    return layout if is_even and not is_table and min(layout.sides) >= _LEAST_SIDE else None


def frame_layouts(space: gymnasium.Space) -> dict[str, FrameLayout]:
    """By name, those of an observation space's columns that hold frames."""
    leaves = rows.leaf_spaces(space, rows.observation_name(space))
    return {name: layout for name, leaf in leaves.items() if (layout := frame_layout(leaf))}
