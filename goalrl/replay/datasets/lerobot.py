"""LeRobot's folders. Version 2 has files for each episode, and in version 3 episodes share them."""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from goalrl.errors import UsageError, require
from goalrl.replay.datasets.parquet_files import as_array, opened, read_parquet
from goalrl.replay.datasets.pictures import picture_column, video_frames
from goalrl.replay.datasets.table import Column, Table, first_bytes, reading
from goalrl.settings import checked

if TYPE_CHECKING:
    from av import VideoFrame

INFO = "meta/info.json"
_COUNTERS = ("index", "frame_index", "episode_index")
"""The episodes' lengths say as much."""


class _Episode(NamedTuple):
    length: int
    data: Path
    videos: dict[str, tuple[Path, float]]
    """Each camera's file, and the time in it at which the episode begins."""


def read_lerobot(folder: Path) -> Table:
    with reading(folder / INFO, "LeRobot's metadata"):
        info = json.loads((folder / INFO).read_bytes())
        version, features = info["codebase_version"], info["features"]
        period = 1 / checked(f"fps in {folder / INFO}", info["fps"], float, low=1e-6)
        if version[:2] not in ("v2", "v3"):
            raise UsageError(f"{folder} is in LeRobot's format {version}, and goalrl reads v2.0 to v3.0. Convert it.")
        cameras = {name: each["shape"] for name, each in features.items() if each["dtype"] == "video"}
        episodes = [_episode(folder, info, entry, list(cameras)) for entry in _entries(folder, version)]
    if not episodes:
        raise UsageError(f"The metadata in {folder / 'meta'} lists no episodes.")
    lengths, due = np.array([episode.length for episode in episodes]), dict[Path, int]()
    for episode in episodes:
        due[episode.data] = due.get(episode.data, 0) + episode.length
    count = int(lengths.sum())
    stored = {name: column for name, column in read_parquet(list(due), count).items() if name not in _COUNTERS}
    numeric = [name for name in stored if features.get(name, {}).get("dtype", "").startswith(("float", "int", "bool"))]
    numbers = functools.cache(lambda: _read_numbers(due, {name: stored[name]() for name in numeric}))

    def number_column(name: str) -> Column:
        return Column((column := stored[name]()).shape, column.dtype, lambda: [numbers()[name]])

    def camera_column(name: str) -> Column:
        shape = cameras[name]
        height, width = shape[1:] if shape[0] <= 4 < shape[-1] else shape[:2]
        for path in dict.fromkeys(episode.videos[name][0] for episode in episodes):
            if not path.is_file():
                raise UsageError(
                    f"The video {path} is missing. Fetch it, or do without the cameras: "
                    'columns={"observation": "observation.state"}.'
                )
            first_bytes(path)
        return picture_column(lambda: _frames(episodes, name, numbers()["timestamp"], period), count, height, width)

    table = stored | {name: functools.partial(number_column, name) for name in numeric}
    table |= {name: functools.partial(camera_column, name) for name in cameras}
    return table | {"episode_lengths": lambda: Column.of(lengths)}


def _entries(folder: Path, version: str) -> list[dict]:
    entries = []
    if version.startswith("v2"):
        with reading(path := folder / "meta/episodes.jsonl", "JSON lines"):
            entries = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    for path in folder.glob("meta/episodes/*/*.parquet") if version.startswith("v3") else ():
        with opened(path) as file:
            entries += file.read(
                [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            ).to_pylist()
    return sorted(entries, key=lambda entry: entry["episode_index"])


def _episode(folder: Path, info: dict, entry: dict, cameras: list[str]) -> _Episode:
    number, length, chunk_size = (
        checked(f"{key} in {folder / 'meta'}", (info | entry)[key], int, low=least)
        for key, least in (("episode_index", 0), ("length", 0), ("chunks_size", 1))
    )

    def place(template: str, group: str, **more: str) -> Path:
        indices = {key: entry.get(f"{group}/{key}") for key in ("chunk_index", "file_index")}
        return folder / template.format(episode_index=number, episode_chunk=number // chunk_size, **indices, **more)

    videos = {
        name: (
            place(info["video_path"], f"videos/{name}", video_key=name),
            entry.get(f"videos/{name}/from_timestamp", 0),
        )
        for name in cameras
    }
    return _Episode(length, place(info["data_path"], "data"), videos)


def _read_numbers(due: Mapping[Path, int], columns: Mapping[str, Column]) -> dict[str, np.ndarray]:
    """All at once, since there may be thousands of files. `due` gives the rows of each."""
    arrays, done = {name: np.empty(column.shape, column.dtype) for name, column in columns.items()}, 0
    for path, count in due.items():
        with opened(path) as file:
            if (found := file.metadata.num_rows) != count:
                raise UsageError(f"{path} has {found:,} rows, and the metadata gives it {count:,}. Fetch it again.")
            for batch in file.iter_batches(8192, columns=list(columns), use_threads=False):
                for name, array in arrays.items():
                    array[done : done + len(batch)] = as_array(batch.column(name), name, path, array.shape[1:])
                done += len(batch)
    require("pyarrow", "lerobot").default_memory_pool().release_unused()
    return arrays


def _frames(episodes: list[_Episode], camera: str, timestamps: np.ndarray, period: float) -> Iterator["VideoFrame"]:
    """A file is decoded once for all the episodes that follow one another in it."""
    own = np.split(timestamps.ravel().astype(float), np.cumsum([episode.length for episode in episodes])[:-1])
    clips = [(*episode.videos[camera], times) for episode, times in zip(episodes, own, strict=True)]
    for path, group in itertools.groupby(clips, lambda clip: clip[0]):
        times = np.concatenate([start + times for _, start, times in group])
        for rising in np.split(times, np.flatnonzero(np.diff(times) < 0) + 1):
            yield from video_frames(path, rising, period)
