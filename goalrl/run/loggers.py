"""Loggers that write files, and the function that joins all the built-in ones."""

import contextlib
import io
import json
import math
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from goalrl.errors import MissingExtraError, UsageError, require
from goalrl.run.metrics import is_scalar
from goalrl.run.progress import ProgressBar, ProgressLines
from goalrl.run.protocols import Logger, Metrics, Resumable
from goalrl.run.storage import PathLike
from goalrl.run.watchdog import Watchdog

METRICS = "metrics.jsonl"
_LONGEST_JSON_VECTOR = 64
_FRAME_MILLISECONDS = 50


def default_logger(
    logdir: PathLike | None, total_steps: int, *, progress: bool = True, extra: Iterable[Logger] = ()
) -> Logger:
    """JSON Lines and TensorBoard in `logdir` if there is one, progress on stderr, a watchdog, and `extra`."""
    loggers: list[Logger] = []
    if logdir:
        folder = Path(logdir).expanduser()
        loggers += [JsonLinesLogger(folder / METRICS), TensorBoardLogger(folder / "tensorboard")]
    if progress:
        loggers.append(ProgressBar(total_steps) if sys.stderr.isatty() else ProgressLines(total_steps))
    for logger in extra:
        if not (hasattr(logger, "write") and hasattr(logger, "close")):
            raise UsageError(f"A logger needs the methods write(step, metrics) and close(); {logger!r} lacks one.")
        loggers.append(logger)
    return JoinedLogger([*loggers, Watchdog()])


class JoinedLogger:
    """Passes everything on to several loggers."""

    def __init__(self, loggers: list[Logger]) -> None:
        self._loggers = loggers

    def start(self, step: int) -> None:
        for logger in self._loggers:
            if isinstance(logger, Resumable):
                logger.start(step)

    def write(self, step: int, metrics: Metrics) -> None:
        for logger in self._loggers:
            logger.write(step, metrics)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for logger in self._loggers:
                stack.callback(logger.close)


class JsonLinesLogger:
    """One object a line: `step`, scalars, text and short vectors. A number that is not finite is null."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def start(self, step: int) -> None:
        """Drop the lines past `step`, and one that a kill cut short."""
        if not self._path.exists():
            return
        with self._path.open("rb+") as file:
            kept = 0
            for line in file:
                if not line.endswith(b"\n") or _step_of(line) > step:
                    break
                kept += len(line)
            file.truncate(kept)

    def write(self, step: int, metrics: Metrics) -> None:
        line = {key: _to_json(value) for key, value in metrics.items() if _fits_a_line(value)}
        if line:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": int(step), **line}) + "\n")

    def close(self) -> None:
        """The file is open only during a write."""


class TensorBoardLogger:
    """Scalars, text, vectors as histograms, `[H, W]` or `[H, W, C]` images, and `[T, H, W, C]` video."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def start(self, step: int) -> None:
        self._open(purge_step=step + 1 if self._folder.exists() else None)

    def write(self, step: int, metrics: Metrics) -> None:
        if self._writer is None:
            self._open(purge_step=None)
        for key, value in metrics.items():
            array = np.asarray(value)
            if isinstance(value, str):
                self._writer.add_text(key, value, step)
            elif array.dtype.kind not in "biuf":
                continue
            elif array.ndim == 0:
                if np.isfinite(array):
                    self._writer.add_scalar(key, float(array), step)
            elif array.size and (array.ndim == 2 or (array.ndim in (3, 4) and array.shape[-1] in (1, 3, 4))):
                self._write_pictures(key, array, step)
            elif (finite := array[np.isfinite(array)]).size:
                self._writer.add_histogram(key, finite.astype(np.float64), step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _open(self, purge_step: int | None) -> None:
        from tensorboardX import SummaryWriter

        # Event files are named by the second, so a quick resume would overwrite the last one.
        suffix = f".{len(list(self._folder.glob('events.*'))):04d}"
        self._writer = SummaryWriter(str(self._folder), purge_step=purge_step, flush_secs=10, filename_suffix=suffix)

    def _write_pictures(self, key: str, array: np.ndarray, step: int) -> None:
        """TensorBoard plays an animated GIF where an image stands, so video needs only Pillow."""
        from tensorboardX.proto.summary_pb2 import Summary

        try:
            pillow = require("PIL.Image", "video")
        except MissingExtraError as error:
            warnings.warn(f"Images and video are left out of TensorBoard. {error}", stacklevel=1)
            return
        if array.dtype != np.uint8:
            scale = 1 if array.dtype.kind in "iu" else 255
            array = np.clip(np.nan_to_num(array * float(scale)), 0, 255).astype(np.uint8)
        frames = array if array.ndim == 4 else np.atleast_3d(array)[None]
        first, *rest = (pillow.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame) for frame in frames)
        encoded = io.BytesIO()
        if rest:
            first.save(encoded, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)
        else:
            first.save(encoded, "PNG")
        _, height, width, channels = frames.shape
        image = {"height": height, "width": width, "colorspace": channels}
        value = {"tag": key, "image": image | {"encoded_image_string": encoded.getvalue()}}
        self._writer.file_writer.add_summary(Summary(value=[value]), step)


def _step_of(line: bytes) -> float:
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return -math.inf


def _fits_a_line(value: Any) -> bool:
    if isinstance(value, str) or is_scalar(value):
        return True
    array = np.asarray(value)
    return array.dtype.kind in "biuf" and array.ndim == 1 and len(array) <= _LONGEST_JSON_VECTOR


def _to_json(value: Any) -> Any:
    plain = np.asarray(value).tolist()
    if isinstance(plain, list):
        return [_to_json(item) for item in plain]
    return None if isinstance(plain, float) and not math.isfinite(plain) else plain
