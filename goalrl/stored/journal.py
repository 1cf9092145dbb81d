"""The steps of a real-time run, each written as it comes. Reading them runs no code.

An episode is one file, named by the steps that the run had taken before it. `docs/checkpoints.md` describes the format.
"""

import json
import math
import os
import struct
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from goalrl.rows import Row, State
from goalrl.stored.migrations import current, upgrade

FOLDER = "steps"
_HEAD = struct.Struct("<III")
"""The bytes of a record's JSON and of its arrays, and the checksum of both."""


class Entry(NamedTuple):
    row: Row
    info: Mapping[str, object]


class EpisodeWriter:
    """What `write` has taken outlives the process. After `sync` it outlives a power cut too."""

    def __init__(self, logdir: Path, first_step: int) -> None:
        (logdir / FOLDER).mkdir(exist_ok=True)
        self._path = logdir / FOLDER / f"{first_step:09d}.bin"
        self._file = self._path.open("wb")
        self._file.write(_record({"version": current("steps")}))

    def write(self, entry: Entry) -> None:
        self._file.write(_record(entry._asdict()))
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def sync(self) -> None:
        """Waits for the disk, so it is apart from `close`."""
        with self._path.open("r+b") as file:
            os.fsync(file.fileno())


def read_episodes(logdir: Path, after: int = 0) -> Iterator[tuple[int, list[Entry]]]:
    """What follows step `after`, by episode: the steps that came before its first row, and at least two rows."""
    files = sorted((int(path.stem), path) for path in (logdir / FOLDER).glob("*.bin") if path.stem.isdecimal())
    ends = [*(first for first, _ in files[1:]), math.inf]
    for (first, path), following in zip(files, ends, strict=False):
        entries = _read(path)[max(after - first, 0) :] if following > after else []
        if len(entries) > 1:
            yield max(first, after), entries


def _record(content: State) -> bytes:
    arrays = bytearray()

    def outline(value: object) -> object:
        """Objects that are no data, such as a simulator in an info, are left out."""
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufU":
            return dict(value) if isinstance(value, Mapping) else None
        start = len(arrays)
        arrays.extend(value.tobytes())
        return {"$array": [value.dtype.str, value.shape, start]}

    text = json.dumps(content, default=outline, skipkeys=True).encode()
    return _HEAD.pack(len(text), len(arrays), zlib.crc32(body := text + arrays)) + body


def _read(path: Path) -> list[Entry]:
    """A kill may have cut the last record short."""
    data, start, records = memoryview(path.read_bytes()), 0, list[State]()
    while (body := start + _HEAD.size) <= len(data):
        text, arrays, checksum = _HEAD.unpack_from(data, start)
        if (start := body + text + arrays) > len(data):
            break
        if not text or zlib.crc32(data[body:start]) != checksum:
            warnings.warn(f"{path} is damaged, so its steps after {max(len(records) - 2, 0)} are lost.", stacklevel=1)
            break
        records.append(_content(data[body : body + text], data[body + text : start]))
    header = records[0] if records else {}
    return [Entry(**upgrade("steps", record, path, version=header["version"])) for record in records[1:]]


def _content(text: memoryview, arrays: memoryview) -> State:
    def fill(node: State) -> object:
        match node:
            case {"$array": [str(dtype), list(shape), int(start)]}:
                return np.frombuffer(arrays, dtype, math.prod(shape), start).reshape(shape).copy()[()]
        return node

    return json.loads(bytes(text), object_hook=fill)
