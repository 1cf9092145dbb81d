"""HDF5 files: flat arrays as D4RL and d3rlpy 1 write them, and the episodes of robomimic and d3rlpy 2."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from goalrl.errors import UsageError, require
from goalrl.replay.datasets.table import Column, Table, reading

if TYPE_CHECKING:
    import h5py

_METADATA_BYTES = 2**17
"""For HDF5's cache of headers. Each is read once, and takes many times the memory that the cache counts."""


@contextlib.contextmanager
def opened(path: Path, **options: int) -> Iterator["h5py.File"]:
    library = require("h5py", "hdf5")
    with reading(path, "HDF5"), library.File(path, "r", **options) as file:
        cache = file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = _METADATA_BYTES
        file.id.set_mdc_config(cache)
        yield file


def read_array(file: "h5py.File", place: str, dtype: np.dtype) -> np.ndarray:
    """By h5py's low level, which takes a fifth of the time for the small arrays of an episode."""
    from h5py import h5d, h5s

    stored = h5d.open(file.id, place.encode())
    stored.read(h5s.ALL, h5s.ALL, values := np.empty(stored.shape, dtype))
    return np.atleast_1d(values)


def read_hdf5(path: Path) -> Table:
    with opened(path) as file:
        if "num_episodes" in file and "observations" not in file:
            first = (re.fullmatch(r"(observations|actions|rewards)_0(_\d+)?", name) for name in file)
            places = {m[1] + (m[2] or "").replace("_", "/"): f"{m[1]}_{{}}{m[2] or ''}" for m in first if m}
            return _episodes(path, file, places, range(int(file["num_episodes"][()])))
        if "data" in file and hasattr(file["data"], "keys") and (demos := _demos(path, file)):
            names = set(_arrays(file["data"][demos[0]])) - {"dones"}  # It marks successes, and ends nothing.
            return _episodes(path, file, {name: f"data/{{}}/{name}" for name in sorted(names)}, demos)
        table: Table = {name: functools.partial(_flat, path, name) for name in _arrays(file)}
        if "discrete_action" in file and "version" not in file and "rewards" in table:  # d3rlpy up to 1.0.
            table["rewards"] = lambda: Column.of(np.roll(_flat(path, "rewards").whole(), -1, axis=0))
        return table


def _demos(path: Path, file: "h5py.File") -> list[str]:
    """The names of robomimic's episodes by their numbers: those for training, if it sets some apart."""
    names = file["mask/train"][()].astype(str).tolist() if "mask/train" in file else list(file["data"])
    if "mask/train" in file and (absent := sorted(set(names) - set(file["data"]))):
        raise UsageError(
            f"'mask/train' in {path} names demos that the file lacks, first {absent[0]!r}. "
            "Write the mask anew, or delete it to learn from all demos."
        )
    return sorted((name for name in names if re.fullmatch(r"demo_\d+", name)), key=lambda name: int(name[5:]))


def _arrays(group: "h5py.Group") -> list[str]:
    found: list[str] = []
    group.visititems(lambda name, item: found.append(name) if getattr(item, "shape", None) else None)
    return found


def _flat(path: Path, name: str) -> Column:
    def pieces() -> Iterator[np.ndarray]:
        with opened(path) as file:
            stored = file[name]
            chunk = stored.chunks[0] if stored.chunks else 1  # A part of a chunk would be unpacked twice.
            for start in range(0, len(stored), step := -(-column.piece_rows // chunk) * chunk):
                yield stored[start : start + step]

    with opened(path) as file:
        column = Column(file[name].shape, file[name].dtype, pieces)
    return column


def _episodes(path: Path, file: "h5py.File", places: Mapping[str, str], episodes: Sequence[object]) -> Table:
    """`places` gives each column's place in the file, with {} for the episode."""
    from h5py import h5d

    if "actions" not in places:
        raise UsageError(f"The episodes of {path} have no 'actions', only {list(places)}.")
    lengths = [h5d.open(file.id, places["actions"].format(each).encode()).shape[0] for each in episodes]

    def column(place: str, shape: tuple[int, ...], dtype: np.dtype) -> Column:
        def pieces() -> Iterator[np.ndarray]:
            with opened(path, rdcc_nbytes=0) as file:
                for each, length in zip(episodes, lengths, strict=True):
                    if (values := read_array(file, place.format(each), dtype)).shape != (due := (length, *shape)):
                        raise UsageError(f"{place.format(each)} in {path} has the shape {values.shape}, not {due}.")
                    yield values

        if dtype.kind != "f":  # The first episode may have whole numbers by chance.
            with opened(path) as file:
                dtype = np.result_type(*{h5d.open(file.id, place.format(each).encode()).dtype for each in episodes})
        found = Column((sum(lengths), *shape), dtype, pieces)
        return found if found.is_picture else found.kept()

    table: Table = {"episode_lengths": lambda: Column.of(np.array(lengths))}
    for name, place in places.items():
        first = file[place.format(episodes[0])]
        table[name] = functools.partial(column, place, first.shape[1:], first.dtype)
    return table
