"""From whatever a user calls a dataset to a `Recording`."""

import importlib.util
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from goalrl.errors import UsageError
from goalrl.replay.datasets.arrays import read_dict, read_frame, read_npz
from goalrl.replay.datasets.episodes import PathList, Stored
from goalrl.replay.datasets.hdf5_files import read_hdf5
from goalrl.replay.datasets.lerobot import INFO, read_lerobot
from goalrl.replay.datasets.log import Log
from goalrl.replay.datasets.minari_files import MinariEpisodes, minari_folder, minari_path, open_minari
from goalrl.replay.datasets.parquet_files import read_parquet
from goalrl.replay.datasets.recording import Recording
from goalrl.replay.datasets.roles import Columns
from goalrl.replay.datasets.table import Table, first_bytes
from goalrl.replay.store.episodes import Episodes

OGBENCH_FOLDER = "~/.ogbench/data"
_OGBENCH_NAME = re.compile(r"([a-z0-9-]+)-(?:navigate|stitch|explore|play|noisy)(-v\d+)")
_FORMATS: list[tuple[bytes, tuple[str, ...], Callable[[Path], Table]]] = [
    (b"PK", (".npz",), read_npz),
    (b"\x89HDF", (".hdf5", ".h5"), read_hdf5),
    (b"PAR1", (".parquet", ".pq"), lambda path: read_parquet([path])),
]
"""The first bytes of each kind of file, its usual suffixes, and its reader."""


def open_recording(source: object, columns: Columns | None = None) -> Recording:
    """Of a file, a folder or a name, a frame or a dict of arrays, a list of paths, a buffer, or a Minari dataset."""
    if isinstance(source, Recording):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_named(os.fspath(source), columns)
    if isinstance(source, Mapping):
        return Log(read_dict(source), columns)
    if hasattr(source, "columns") and hasattr(source, "to_numpy"):
        return Log(read_frame(source), columns)
    if isinstance(played := getattr(source, "_played", None), Episodes):
        return Stored(played, f"<{type(source).__name__}>")
    if hasattr(source, "iterate_episodes"):
        is_whole = hasattr(source, "storage")
        return MinariEpisodes(source) if is_whole else PathList(map(minari_path, source.iterate_episodes()))
    if not isinstance(source, Iterable):
        raise UsageError(
            "Recorded episodes must be a file or a folder, a pandas or Polars frame, a dict of arrays, a list of "
            f"paths, a Minari dataset or its id, or a buffer of episodes, not {type(source).__name__}."
        )
    return PathList(source)


def ogbench_env(source: object) -> str | None:
    """The id of the env that goes with the name of one of OGBench's datasets."""
    match = _OGBENCH_NAME.fullmatch(source) if isinstance(source, str) else None
    return match[1] + match[2] if match and _ogbench_file(match[0]).is_file() else None


def _ogbench_file(name: str) -> Path:
    return Path(OGBENCH_FOLDER).expanduser() / f"{name}.npz"


def _read_file(path: Path) -> Table:
    head = first_bytes(path)
    readers = [read for start, _, read in _FORMATS if head.startswith(start)]
    for read in readers or [read for _, suffixes, read in _FORMATS if path.suffix.lower() in suffixes]:
        return read(path)
    raise UsageError(
        f"{path} is not an .npz, HDF5 or Parquet file. Read any other table into a frame and pass that, "
        "as in dataset=pandas.read_csv(...)."
    )


def _by_numbers(path: Path) -> str:
    """So that part-2 precedes part-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name)


def _open_named(name: str, columns: Columns | None) -> Recording:
    path = Path(name).expanduser().absolute()
    is_file, is_folder = os.path.isfile, os.path.isdir  # Unlike Path's, they take any text, however long.
    if is_file(path):
        return Log(_read_file(path), columns, str(path))
    if ogbench_env(name):
        return Log(_read_file(_ogbench_file(name)), columns, name)
    if is_file(path / INFO):
        return Log(read_lerobot(path), columns, str(path))
    for folder in (path, path / "data"):
        if is_file(folder / "metadata.json"):
            return open_minari(folder, str(path))
    if is_folder(path) and (parts := sorted(path.glob("*.parquet"), key=_by_numbers)):
        return Log(read_parquet(parts), columns, str(path))
    if not is_folder(path) and (path.suffix or name.endswith("/")):
        raise UsageError(f"There is no file or folder {path}.")
    is_ogbench = _OGBENCH_NAME.fullmatch(name)
    may_be_minari = importlib.util.find_spec("minari") or not (is_ogbench or is_folder(path))
    if may_be_minari and is_folder(folder := minari_folder(name) / "data"):
        return open_minari(folder, name)
    if is_folder(path):
        raise UsageError(f"The folder {path} is no run, and no LeRobot or Minari dataset. For a file in it, name that.")
    if is_ogbench:
        raise UsageError(f"There is no {_ogbench_file(name)}. ogbench.download_datasets([{name!r}]) fetches it.")
    raise UsageError(
        f"There is no Minari dataset {name!r} on this machine, and no such file or run. `minari list local` shows "
        f"those that are, and `minari download {name}` fetches a public one."
    )
