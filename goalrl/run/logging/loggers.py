"""Loggers that write files, and the function that joins all the built-in ones."""

import io
import json
import math
import shutil
import socket
import struct
import sys
import time
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from goalrl.errors import MissingExtraError, require
from goalrl.run.guard import ForgivingStream, JoinedLogger
from goalrl.run.logging.metrics import as_frames, is_scalar
from goalrl.run.logging.progress import ProgressBar, ProgressLines
from goalrl.run.logging.watchdog import Watchdog
from goalrl.run.protocols import Logger, Metrics
from goalrl.stored.storage import PathLike, superseded

METRICS = "metrics.jsonl"
_LONGEST_JSON_VECTOR = 64
_FRAME_MILLISECONDS = 50
_LARGEST_BACKLOG_BYTES = 2**24
_POSITIVE_BINS = np.geomspace(1e-12, 1e20, 774)
_BINS = np.concatenate([-_POSITIVE_BINS[::-1], [0], _POSITIVE_BINS])


def default_logger(
    logdir: PathLike | None,
    total_steps: int,
    *,
    progress: bool = True,
    extra: Iterable[Logger] = (),
    unit: str = "steps",
) -> Logger:
    """JSON Lines and TensorBoard in `logdir` if there is one, progress on stderr, a watchdog, and `extra`."""
    loggers: list[Logger] = []
    if logdir:
        folder = Path(logdir).expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        loggers += [JsonLinesLogger(folder / METRICS), TensorBoardLogger(folder / "tensorboard")]
    if progress:
        loggers.append((ProgressBar if ForgivingStream(sys.stderr).isatty() else ProgressLines)(total_steps, unit))
    return JoinedLogger([*loggers, *extra, Watchdog()])


class _GrowingFile:
    """Takes whole entries or nothing, so that a full disk leaves it readable. What it refused waits for room.

    It is open only during a write, has no thread that could die, and never brings back a logdir that was moved.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._backlog = bytearray()

    def append(self, entries: bytes = b"") -> None:
        if len(self._backlog) < _LARGEST_BACKLOG_BYTES:
            self._backlog += entries
        if not self._backlog:
            return
        with self._path.open("ab", buffering=0) as file:
            size, written = file.tell(), 0
            try:
                while written < len(self._backlog):
                    written += file.write(self._backlog[written:])
            except OSError:
                if written:
                    file.truncate(size)
                raise
        self._backlog.clear()


class JsonLinesLogger:
    """One object a line: `step`, scalars, text and short vectors. A number that is not finite is null."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = _GrowingFile(path)

    def start(self, step: int) -> None:
        """Move the lines past `step` to a file of their own, and drop one that a kill cut short."""
        if not self._path.is_file():
            return
        with self._path.open("rb+") as file:
            kept = 0
            for line in file:
                if not line.endswith(b"\n"):
                    break
                if _step_of(line) > step:
                    with (aside := superseded(self._path)).open("wb") as copy:
                        copy.write(line)
                        shutil.copyfileobj(file, copy)
                    if step == 0:
                        news = f"No checkpoint is past step 0, so the run starts over. Its metrics are kept in {aside}."
                        warnings.warn(news, stacklevel=1)
                    break
                kept += len(line)
            file.truncate(kept)

    def write(self, step: int, metrics: Metrics) -> None:
        if line := {key: _to_json(value) for key, value in metrics.items() if _fits_a_line(value)}:
            self._file.append(json.dumps({"step": int(step), **line}).encode() + b"\n")

    def close(self) -> None:
        self._file.append()


class TensorBoardLogger:
    """Scalars, text, vectors as histograms, `[H, W]` or `[H, W, C]` images, and `[T, H, W, C]` video.

    tensorboardX only encodes them: its writer blocks for ever once a fault has ended its thread.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The count keeps the files in order when a run resumes within a second.
        self._earlier = len(list(folder.glob("events.*")))
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{self._earlier:04d}"
        self._file = _GrowingFile(folder / name)
        self._header = _event(file_version="brain.Event:2")

    def start(self, step: int) -> None:
        """Have TensorBoard hide what was logged past `step`."""
        if self._earlier:
            self._header += _event(step=step + 1, session_log={"status": "START"})
        self.write(step, {})

    def write(self, step: int, metrics: Metrics) -> None:
        summaries = (_summary(key, value) for key, value in metrics.items())
        events = b"".join(_event(step=step, summary=summary) for summary in summaries if summary is not None)
        self._folder.mkdir(exist_ok=True)
        header, self._header = self._header, b""
        self._file.append(header + events)

    def close(self) -> None:
        self._file.append()


def _event(**fields: object) -> bytes:
    """One record of an event file: a length and an event, each with its checksum."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), **fields).SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(event)), event))


def _summary(key: str, value: object) -> object:
    """None for what TensorBoard cannot show."""
    from tensorboardX import summary

    if isinstance(value, str):
        return summary.text(key, value)
    array = np.asarray(value)
    if (frames := as_frames(array)) is not None:
        return _picture(key, frames)
    if array.dtype.kind not in "biuf" or not (finite := array[np.isfinite(array)]).size:
        return None
    if array.ndim == 0:
        return summary.scalar(key, float(array))
    return summary.histogram(key, np.clip(finite.astype(np.float64), _BINS[0], _BINS[-1]), _BINS)


def _picture(key: str, frames: np.ndarray) -> object:
    """TensorBoard plays an animated GIF where an image stands, so video needs only Pillow."""
    try:
        pillow = require("PIL.Image", "video")
    except MissingExtraError as error:
        warnings.warn(f"Images and video are left out of TensorBoard. {error}", stacklevel=1)
        return None
    first, *rest = (pillow.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame) for frame in frames)
    encoded = io.BytesIO()
    if rest:
        first.save(encoded, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)
    else:
        first.save(encoded, "PNG")
    _, height, width, channels = frames.shape
    image = {"height": height, "width": width, "colorspace": channels, "encoded_image_string": encoded.getvalue()}
    return {"value": [{"tag": key, "image": image}]}


def _step_of(line: bytes) -> float:
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return -math.inf


def _fits_a_line(value: object) -> bool:
    if isinstance(value, str) or is_scalar(value):
        return True
    array = np.asarray(value)
    return array.dtype.kind in "biuf" and array.ndim == 1 and len(array) <= _LONGEST_JSON_VECTOR


def _to_json(value: object) -> object:
    plain = np.asarray(value).tolist()
    if isinstance(plain, list):
        return [_to_json(item) for item in plain]
    return None if isinstance(plain, float) and not math.isfinite(plain) else plain
