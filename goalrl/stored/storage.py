"""Nested state as a folder of `.npy` files and one JSON index. Reading it runs no code.

`docs/checkpoints.md` describes the format.
"""

import errno
import itertools
import json
import math
import operator
import os
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.stored.migrations import current, upgrade
from goalrl.trees import is_deeper

INDEX = "state.json"
_CHUNK_BYTES = 2**20
_LARGEST_JSON_BYTES = 2**28
_DEEPEST_JSON = 200
_RENAME_PAUSES = (0.01, 0.1, 0.4, 1.5, 3.0)

PathLike = str | os.PathLike[str]


class DamagedError(UsageError):
    """Stored state is incomplete, or is not what was written."""


def write_state(folder: PathLike, state: State) -> None:
    """Write `state` in place of whatever `folder` holds. After a failure or a kill, the old state stands."""
    folder = Path(folder)
    partial, replaced = _beside(folder, "partial"), _beside(folder, "replaced")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()  # Without parents, so that a logdir that was moved away does not come back in part.
    try:
        tree = _Writer(partial).encode(state, "state")
        write_json(partial / INDEX, {"version": current("checkpoint"), "crc32": _tree_checksum(tree), "state": tree})
        _sync_folder(partial)
        # A rename cannot replace a folder. Between the next two, `read_state` finds the old one set aside.
        if folder.exists():
            shutil.rmtree(replaced, ignore_errors=True)
            rename_patiently(folder.rename, replaced)
        rename_patiently(partial.rename, folder)
        _sync_folder(folder.parent)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_state(folder: PathLike, part: str | None = None) -> State:
    """The state in `folder`, or only its entry `part`. Large arrays are memory-mapped, copy on write."""
    folder = Path(folder)
    if not folder.exists() and _beside(folder, "replaced").exists():
        folder = _beside(folder, "replaced")
    index = read_json(folder / INDEX)
    upgrade("checkpoint", {}, folder, version=index["version"])  # A newer one must not be taken for a damaged one.
    if not isinstance(index.get("state"), dict) or index.get("crc32") != _tree_checksum(index["state"]):
        raise DamagedError(f"{folder / INDEX} is damaged: its checksum does not match.")
    if part is not None and part not in index["state"]:
        raise UsageError(f"{folder} holds no {part}, so it is not a checkpoint of a run.")
    try:
        state = _decode(index["state"] if part is None else index["state"][part], folder)
    except DamagedError:
        raise
    except (TypeError, ValueError) as error:
        raise DamagedError(f"{folder / INDEX} is damaged ({error}).") from None
    if not isinstance(state, dict):
        raise DamagedError(f"{folder / INDEX} is damaged: its {part or 'state'} is no dict.")
    parts = upgrade("checkpoint", state if part is None else {part: state}, version=index["version"])
    return parts if part is None else parts[part]


def write_json(path: Path, value: Mapping[str, object]) -> None:
    """Replace a file in one step."""
    text = json.dumps(value, indent=1) + "\n"
    if excess := _excess(len(text), value):
        raise UsageError(f"{path.name} cannot be written: {excess}. Keep it flatter, with bulk data in arrays.")
    partial = _beside(path, "partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    rename_patiently(partial.replace, path)


def read_json(path: Path) -> State:
    """A JSON object that has a `version`."""
    try:
        # Anything but a plain file could block, or never end.
        if excess := _excess(path.stat().st_size) if path.is_file() else "there is no such file":
            raise ValueError(excess)
        value = json.loads(path.read_bytes())
        if excess := _excess(0, value):
            raise ValueError(excess)
        operator.index(value["version"])
    except (FileNotFoundError, ValueError, RecursionError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}).") from None
    except (KeyError, TypeError):
        raise DamagedError(f"{path} is damaged: it has no version.") from None
    return value


def rename_patiently(rename: Callable[[Path], object], target: Path) -> None:
    """Windows refuses a rename for as long as another process, such as a virus scanner, reads what is renamed."""
    for pause in _RENAME_PAUSES:
        try:
            rename(target)
            return
        except PermissionError:
            time.sleep(pause)
    rename(target)


def superseded(path: Path) -> Path:
    """A free name under which to set it aside."""
    names = (path.with_suffix(f".superseded-{count}{path.suffix}") for count in itertools.count(1))
    return next(name for name in names if not name.exists())


def _excess(size: int, value: object = None) -> str | None:
    """Which limit a JSON file of this size and content passes, if any."""
    if size > _LARGEST_JSON_BYTES:
        return f"it is larger than {_LARGEST_JSON_BYTES >> 20} MiB"
    return f"it is nested more than {_DEEPEST_JSON} deep" if is_deeper(value, _DEEPEST_JSON) else None


class _Writer:
    """Writes a state's arrays to a folder. What JSON lacks becomes an object with a `$` key."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = 0

    def encode(self, value: object, where: str) -> object:
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return self._write_array(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode(item, f"{where}[{index}]") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"$tuple": items}
        if isinstance(value, Mapping):
            entries = {key: self.encode(item, f"{where}[{key!r}]") for key, item in value.items()}
            if all(isinstance(key, str) and not key.startswith("$") for key in entries):
                return entries
            return {"$items": [[self.encode(key, where), item] for key, item in entries.items()]}
        raise UsageError(
            f"{where} cannot be saved: it is of type {type(value).__name__}. "
            "save() must give nested dicts of numeric arrays and JSON values."
        )

    def _write_array(self, value: np.ndarray | np.generic) -> dict[str, object]:
        # Files are numbered, since keys may hold anything.
        path = self._folder / f"{self._files}.npy"
        with path.open("wb") as file:
            np.save(file, value, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        try:  # NumPy ignores an error in its last flush.
            _load(path)
        except DamagedError:
            raise OSError(errno.ENOSPC, "Only part of it was written: the disk or a quota is full", str(path)) from None
        node = {"$array" if isinstance(value, np.ndarray) else "$scalar": self._files}
        self._files += 1
        return node | {"crc32": _file_checksum(path)}


def _decode(node: object, folder: Path) -> object:
    match node:
        case list():
            return [_decode(item, folder) for item in node]
        case {"$array": number, "crc32": checksum}:
            return _read_array(folder / f"{number:d}.npy", checksum)
        case {"$scalar": number, "crc32": checksum}:
            return _read_array(folder / f"{number:d}.npy", checksum)[()]
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(_decode(item, folder) for item in items)
        case {"$items": pairs}:
            return {_decode(key, folder): _decode(item, folder) for key, item in pairs}
        case dict():
            return {key: _decode(item, folder) for key, item in node.items()}
    return node


def _read_array(path: Path, checksum: int) -> np.ndarray:
    if not path.is_file() or _file_checksum(path) != checksum:
        raise DamagedError(f"{path} is missing, or its checksum does not match.")
    return _load(path)


def _load(path: Path) -> np.ndarray:
    is_large = path.stat().st_size > _CHUNK_BYTES
    try:
        return np.asarray(np.load(path, mmap_mode="c" if is_large else None, allow_pickle=False))
    except (ValueError, EOFError, MemoryError) as error:
        raise DamagedError(f"{path} is not a plain array ({error}).") from None


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _tree_checksum(tree: object) -> int:
    return zlib.crc32(json.dumps(tree).encode())


def _beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}")


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
