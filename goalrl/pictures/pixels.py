"""Frames are float32 `[n, height, width, channels]`. A point in one is its row and its column."""

import functools
import operator

import numpy as np

from goalrl.spaces.frames import FrameLayout


def shrunk(frames: np.ndarray, factor: int) -> np.ndarray:
    """The means of squares of pixels."""
    return FrameLayout(tuple(frames.shape[1:]), channels_first=False).shrink(frames, factor) / factor**2


def padded(frames: np.ndarray, margin: int) -> np.ndarray:
    """The edges are repeated."""
    rows, columns = (np.arange(-margin, side + margin).clip(0, side - 1) for side in frames.shape[1:3])
    return frames[:, rows][:, :, columns]


def patches(frames: np.ndarray, reach: int, stride: int) -> np.ndarray:
    """`[n, points, numbers]`: all pixels within `reach` of each point of the `grid`."""
    (height, width, channels), side = frames.shape[1:], 2 * reach + 1
    wide = padded(frames, reach)
    rows = np.concatenate([wide[:, :, start : start + width : stride] for start in range(side)], axis=-1)
    squares = np.concatenate([rows[:, start : start + height : stride] for start in range(side)], axis=-1)
    return squares.reshape(frames.shape[0], -1, side * side * channels)


def grid(frames: np.ndarray, stride: int = 1) -> np.ndarray:
    """`[points, 2]`, row by row."""
    return np.mgrid[: frames.shape[1] : stride, : frames.shape[2] : stride].reshape(2, -1).T.astype(np.float32)


def windows(frames: np.ndarray, reach: int) -> np.ndarray:
    """A view `[n, rows, columns, side, side, channels]` of each patch that lies wholly inside."""
    side = 2 * reach + 1
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, (side, side), (1, 2)), 3, -1)


def differ(frames: np.ndarray, others: np.ndarray, noise: float) -> np.ndarray:
    """`[n, height, width]`: where some channel differs by more than the noise explains."""
    changes = (np.abs(frames[..., channel] - others[..., channel]) > noise for channel in range(frames.shape[-1]))
    return functools.reduce(operator.or_, changes)
