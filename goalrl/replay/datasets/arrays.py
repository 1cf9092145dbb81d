"""An `.npz` file in OGBench's form. It is read a piece at a time, and never unpickled."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from goalrl.errors import UsageError
from goalrl.replay.checks import check_dataset_fits
from goalrl.replay.datasets.recording import BLOCK_BYTES, OBSERVATION, Block, Recording, guess_spec
from goalrl.replay.layout import TransitionLayout
from goalrl.spec import EnvSpec

_ENDS = ("terminals", "terminations", "terminated", "dones", "timeouts", "truncations", "truncated")
_FORM = "It needs observations, actions and terminals, each with a row for every observation."


class _Array:
    """One array of the file, to be read from its first row on."""

    def __init__(self, archive: zipfile.ZipFile, key: str) -> None:
        self._file = archive.open(f"{key}.npy")
        is_first_version = npy.read_magic(self._file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._is_by_columns, self.dtype = read_header(self._file)
        if self.dtype.kind not in "biuf" or not self.shape:
            raise UsageError(
                f"{key!r} in {archive.filename} must be an array of numbers, and it has the dtype {self.dtype} and the "
                f"shape {self.shape}. Objects are not read, since that could run code. Save a dict of observations as "
                "arrays named 'observations/KEY'."
            )
        if 0 in self.shape[1:]:
            raise UsageError(f"{key!r} in {archive.filename} has the shape {self.shape}, so its rows hold nothing.")
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._rest: np.ndarray | None = None

    def read(self, count: int) -> np.ndarray:
        if not self._is_by_columns:
            return np.frombuffer(self._file.read(count * self.row_bytes), self.dtype).reshape(count, *self.shape[1:])
        if self._rest is None:
            self._rest = np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken


class ArrayFile(Recording):
    """`terminals` marks each episode's last row, whose action leads nowhere. `rewards` are optional."""

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)
        with self._opened() as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            self._observed = {key: key.partition("/")[2] for key in keys if key.startswith("observations/")}
            if "observations" in keys or not self._observed:
                if OBSERVATION in self._observed.values():
                    raise UsageError(f"{path} has both 'observations' and 'observations/{OBSERVATION}'. Keep one.")
                self._observed["observations"] = OBSERVATION
            self._names = self._observed | {"actions": "action"} | ({"rewards": "reward"} if "rewards" in keys else {})
            ends = [key for key in _ENDS if key in keys] or ["terminals"]
            if missing := [key for key in (*self._names, *ends) if key not in keys]:
                raise UsageError(f"{path} has no array {missing[0]!r}, only {keys}. {_FORM}")
            arrays = {key: _Array(archive, key) for key in (*self._names, *ends)}
            lengths = {key: array.shape[0] for key, array in arrays.items()}
            if len(set(lengths.values())) > 1:
                raise UsageError(f"The arrays of {path} have unequal lengths: {lengths}. {_FORM}")
            count, self._row_bytes = lengths["actions"], sum(array.row_bytes for array in arrays.values())
            check_dataset_fits(count, self._row_bytes)
            for key in arrays.keys() & {*ends, "rewards"}:
                if math.prod(arrays[key].shape) != count:
                    raise UsageError(
                        f"{key!r} in {path} must have one number in a row, not {arrays[key].shape[1:]}. "
                        "Arrays of the shape [episodes, steps, ...] must be reshaped to [episodes * steps, ...]."
                    )
            lasts = np.unique(np.concatenate([self._marked(key, arrays[key].read(count)) for key in ends]))
        if not len(lasts):
            raise UsageError(f"{path} has no episode ends. Set terminals to true in the last row of each episode.")
        self._stops = np.union1d(lasts + 1, [count])
        self.episodes, self.steps = len(self._stops), count - len(self._stops)
        if not self.steps:
            raise UsageError(f"Every row of {path} ends an episode, so it holds no step. Mark only the last rows.")

    def spec(self) -> EnvSpec:
        with self._opened() as archive:
            examples = {name: _Array(archive, key).read(1) for key, name in self._observed.items()}
        return guess_spec(
            examples, (np.delete(each.columns["action"], each.lasts, 0) for each in self._read(["actions"]))
        )

    def blocks(self, layout: TransitionLayout) -> Iterator[Block]:
        return self._read(list(self._names))

    def _read(self, keys: list[str]) -> Iterator[Block]:
        lengths = np.diff(self._stops, prepend=0)
        cuts = np.flatnonzero(np.diff(self._stops * self._row_bytes // BLOCK_BYTES)) + 1
        with self._opened() as archive:
            arrays = {self._names[key]: _Array(archive, key) for key in keys}
            for numbers in np.split(np.arange(self.episodes), cuts):
                own = lengths[numbers]
                columns = {name: array.read(int(own.sum())) for name, array in arrays.items()}
                if "reward" in columns:
                    columns["reward"] = np.roll(columns["reward"].ravel(), 1)
                if not (has_steps := own > 1).all():
                    columns = {name: column[has_steps.repeat(own)] for name, column in columns.items()}
                if has_steps.any():
                    yield Block(columns, own[has_steps], np.zeros(has_steps.sum(), bool), numbers[has_steps])

    def _marked(self, key: str, marks: np.ndarray) -> np.ndarray:
        found = np.flatnonzero(marks)
        if len(odd := np.flatnonzero(marks.ravel()[found] != 1)):
            value = marks.ravel()[found[odd[0]]]
            raise UsageError(f"{key!r} in {self._path} must be true or false, and is {value} in episode {odd[0]}.")
        return found

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except UsageError:
            raise
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(
                f"Cannot read {self._path} as an .npz file ({error}). Write it with numpy.savez, or fetch it again."
            ) from None
