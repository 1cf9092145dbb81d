"""From whatever a user calls a dataset to a `Recording`."""

import importlib.util
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from goalrl.errors import UsageError
from goalrl.replay.datasets.arrays import ArrayFile
from goalrl.replay.datasets.episodes import PathList, Stored
from goalrl.replay.datasets.minari_files import MinariEpisodes, minari_folder, minari_path, open_minari
from goalrl.replay.datasets.recording import Recording
from goalrl.replay.episodes import Episodes

OGBENCH_FOLDER = "~/.ogbench/data"
_OGBENCH_NAME = re.compile(r"([a-z0-9-]+)-(?:navigate|stitch|explore|play|noisy)(-v\d+)")


def open_recording(source: object) -> Recording:
    """Of a list of paths, a buffer, a Minari dataset, an `.npz` file, or the name of one in its usual folder."""
    if isinstance(source, Recording):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_named(os.fspath(source))
    if isinstance(played := getattr(source, "_played", None), Episodes):
        return Stored(played, f"<{type(source).__name__}>")
    if hasattr(source, "iterate_episodes"):
        is_whole = hasattr(source, "storage")
        return MinariEpisodes(source) if is_whole else PathList(map(minari_path, source.iterate_episodes()))
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UsageError(
            "Recorded episodes must be a list of paths, a Minari dataset or its id, an .npz file, a buffer of "
            f"episodes or a run's logdir, not {type(source).__name__}."
        )
    return PathList(source)


def ogbench_env(source: object) -> str | None:
    """The id of the env that goes with the name of one of OGBench's datasets."""
    match = _OGBENCH_NAME.fullmatch(source) if isinstance(source, str) else None
    return match[1] + match[2] if match and _ogbench_file(match[0]).is_file() else None


def _ogbench_file(name: str) -> Path:
    return Path(OGBENCH_FOLDER).expanduser() / f"{name}.npz"


def _open_named(name: str) -> Recording:
    path = Path(name).expanduser()
    if os.path.isfile(path):  # noqa: PTH113  It takes any text, however long.
        return ArrayFile(path.absolute())
    if ogbench_env(name):
        recording = ArrayFile(_ogbench_file(name))
        recording.name = name
        return recording
    for folder in (path, path / "data"):
        if os.path.isfile(folder / "metadata.json"):  # noqa: PTH113
            return open_minari(folder, str(path.absolute()))
    if path.suffix.lower() == ".npz":
        raise UsageError(f"There is no file {path}.")
    is_ogbench = _OGBENCH_NAME.fullmatch(name)
    may_be_minari = not is_ogbench or importlib.util.find_spec("minari")
    if may_be_minari and os.path.isdir(folder := minari_folder(name) / "data"):  # noqa: PTH112
        return open_minari(folder, name)
    if os.path.isdir(path):  # noqa: PTH112
        raise UsageError(f"The folder {path} is neither a Minari dataset nor a run. For an .npz in it, name the file.")
    if is_ogbench:
        raise UsageError(f"There is no {_ogbench_file(name)}. ogbench.download_datasets([{name!r}]) fetches it.")
    raise UsageError(
        f"There is no Minari dataset {name!r} on this machine, and no such file or run. `minari list local` shows "
        f"those that are, and `minari download {name}` fetches a public one."
    )
