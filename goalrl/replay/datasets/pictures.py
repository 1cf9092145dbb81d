"""Videos and encoded images as columns of small uint8 pictures, by PyAV."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from goalrl.errors import require
from goalrl.replay.datasets.table import Column, reading

if TYPE_CHECKING:
    from av import VideoFrame

LONGEST_SIDE = 64


def picture_column(frames: Callable[[], Iterable["VideoFrame"]], count: int, height: int, width: int) -> Column:
    """Shrunk to `LONGEST_SIDE`, unless it is resized. No frame is kept at its full size."""

    def resized(height: int, width: int) -> Column:
        def pieces() -> Iterator[np.ndarray]:
            shrinker = require("av.video.reformatter", "lerobot").VideoReformatter()
            for frame in frames():
                yield shrinker.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()[None]

        return Column((count, height, width, 3), np.dtype(np.uint8), pieces, resized)

    scale = min(LONGEST_SIDE / max(height, width), 1)
    return resized(max(round(scale * height), 1), max(round(scale * width), 1))


def decode_image(encoded: bytes) -> "VideoFrame":
    with require("av", "lerobot").open(io.BytesIO(encoded)) as container:
        return next(container.decode(video=0))


def video_frames(path: Path, times: np.ndarray, period: float) -> Iterator["VideoFrame"]:
    """The frame nearest to each of these rising times, in seconds. `period` is the time between frames."""
    library, done = require("av", "lerobot"), 0
    with reading(path, "a video"), library.open(str(path)) as container:
        for frame in container.decode(video=0):
            reached = int(times.searchsorted(frame.time + period / 2))
            yield from [frame] * (reached - done)
            if (done := reached) == len(times):
                return
        raise EOFError(f"it has no frame at {times[done]:.2f} s")
