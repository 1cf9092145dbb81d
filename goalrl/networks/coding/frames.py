"""A camera's frames as the encoder takes them: small, less what never moves, and in training, augmented."""

import math

import numpy as np

from goalrl.networks.coding.normalizer import Normalizer
from goalrl.rows import State
from goalrl.spaces.frames import FrameLayout

_LONGEST_SIDE = 48
_LIMIT = 10.0
"""In deviations. A small object lies many of them from the mean frame."""
_FRAMES_OBSERVED = 32
_GROUPS, _SHIFT_SHARE = 8, 1 / 16
"""So many parts of a batch get a shift of their own, of up to this share of a side."""


class FrameCoder:
    """Subtracts the running mean frame, and divides each channel by its deviation. So units do not matter, and under
    a fixed camera only what moves is left.

    With a `pretrained_size`, it takes that many features of each frame in its place.
    """

    def __init__(self, layout: FrameLayout, pretrained_size: int = 0) -> None:
        self.layout, self._factor = layout, layout.factor_for(_LONGEST_SIDE)
        self.is_pretrained = pretrained_size > 0
        self.shape = (pretrained_size, 1, 1) if self.is_pretrained else layout.small_shape(self._factor)
        self._statistics = Normalizer(math.prod(self.shape))
        self._refresh()

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """`[n, *shape]`, from frames with any leading axes."""
        centred = self._small(frames).astype(np.float32) - self._mean
        return (centred * self._scale).clip(-_LIMIT, _LIMIT)

    def augmented(self, frames: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The same for `[n, ...]`, with random shifts (Kostrikov et al., 2021), and those `[n, 2]`, in half sides.

        The encoder takes them off the places that it finds, so they blur no position. Windows come in random order,
        so neighbours can share a shift. Such a group also fits in the processor's cache, which triples the speed.
        """
        if self.is_pretrained:
            return (coded := self(frames)), np.zeros((len(coded), 2), np.float32)
        sides, size = np.array(self.shape[:2]), math.ceil(len(frames) / _GROUPS)
        coded, shifts = np.zeros((len(frames), *self.shape), np.float32), np.empty((len(frames), 2), np.float32)
        most = (sides * _SHIFT_SHARE).round().astype(int)
        drawn = generator.integers(-most, most + 1, (_GROUPS, 2))
        for start, shift in zip(range(0, len(frames), size), drawn, strict=False):
            group = slice(start, start + size)
            origin, target = (tuple(map(_overlap, way, sides)) for way in (-shift, shift))
            coded[group, *target], shifts[group] = self(frames[group])[:, *origin], 2 * shift / sides
        return coded, shifts

    def observe(self, frames: np.ndarray) -> None:
        """Take a few of `[n, ...]` frames into the statistics."""
        small = self._small(frames[:: max(len(frames) // _FRAMES_OBSERVED, 1)])
        self._statistics.update(small.reshape(len(small), -1).astype(np.float64))
        self._refresh()

    def save(self) -> State:
        return self._statistics.save()

    def load(self, state: State) -> None:
        self._statistics.load(state)
        self._refresh()

    def _small(self, frames: np.ndarray) -> np.ndarray:
        return frames.reshape(-1, *self.shape) if self.is_pretrained else self.layout.shrink(frames, self._factor)

    def _refresh(self) -> None:
        """A channel that has never varied reads as 0."""
        statistics = self._statistics
        variance = np.where(statistics.scale > 0, statistics.variance, 0).reshape(self.shape).mean(axis=(0, 1))
        scale = np.divide(1, np.sqrt(variance), out=np.zeros_like(variance), where=variance * statistics.count > 0)
        self._mean = statistics.mean.reshape(self.shape).astype(np.float32)
        self._scale = np.broadcast_to(scale, self.shape).astype(np.float32, order="C")


def _overlap(shift: int, side: int) -> slice:
    return slice(max(shift, 0), side + min(shift, 0))
