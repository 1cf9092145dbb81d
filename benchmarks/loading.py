"""How fast a million rows of state load from each format, and in how much memory. Times are CPU seconds."""

import argparse
import importlib
import json
import os
import resource
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import RESULTS, in_processes, write
from goalrl.replay.datasets.buffer import DatasetBuffer
from goalrl.replay.datasets.opening import open_recording
from goalrl.replay.datasets.recording import with_goals
from goalrl.spec import EnvSpec

LENGTH, OBSERVED, ACTED = 400, 12, 4
Arrays = dict[str, np.ndarray]


def walks(rows: int) -> Arrays:
    generator, shape = np.random.default_rng(0), (rows // LENGTH, LENGTH, OBSERVED)
    moves = 2 * generator.random(shape, np.float32) - 1
    places = 0.01 * (moves.cumsum(axis=1) - moves) + generator.random((shape[0], 1, OBSERVED), np.float32)
    arrays = {"observations": places, "actions": moves[..., :ACTED]}
    ends = np.arange(rows) % LENGTH == LENGTH - 1
    return {name: values.reshape(rows, -1) for name, values in arrays.items()} | {"timeouts": ends}


def episodes(arrays: Arrays) -> list[Arrays]:
    starts = range(0, len(next(iter(arrays.values()))), LENGTH)
    return [{name: values[start : start + LENGTH] for name, values in arrays.items()} for start in starts]


def write_npz(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def write_hdf5(path: Path, arrays: Arrays) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_robomimic(path: Path, arrays: Arrays) -> None:
    places = {"observations": "obs/state", "actions": "actions", "timeouts": "dones"}
    demos = enumerate(episodes(arrays))
    write_hdf5(path, {f"data/demo_{number}/{places[name]}": own[name] for number, own in demos for name in own})


def write_parquet(path: Path, arrays: Arrays) -> None:
    import pyarrow
    from pyarrow import parquet

    lists = pyarrow.FixedSizeListArray.from_arrays
    columns = {name: lists(each.ravel(), each.shape[1]) if each.ndim > 1 else each for name, each in arrays.items()}
    parquet.write_table(pyarrow.table(columns), path)


def write_lerobot(path: Path, arrays: Arrays, version: str) -> None:
    rows = {"observation.state": arrays["observations"], "action": arrays["actions"], "next.done": arrays["timeouts"]}
    (path / "meta/episodes/0").mkdir(parents=True)
    numbers = np.arange(len(rows["action"]) // LENGTH)
    if version == "v2.1":
        lines = (json.dumps({"episode_index": number, "length": LENGTH}) for number in numbers.tolist())
        (path / "meta/episodes.jsonl").write_text("\n".join(lines))
        files, template = episodes(rows), "{episode_index}.parquet"
    else:
        entries = {"episode_index": numbers, "length": 0 * numbers + LENGTH, "data/file_index": 0 * numbers}
        write_parquet(path / "meta/episodes/0/0.parquet", entries)
        files, template = [rows], "{file_index}.parquet"
    for number, own in enumerate(files):
        write_parquet(path / f"{number}.parquet", own)
    info = {"codebase_version": version, "fps": 30, "chunks_size": 1000, "data_path": template}
    features = {name: {"dtype": str(values.dtype)} for name, values in rows.items()}
    (path / "meta/info.json").write_text(json.dumps(info | {"features": features}))


def write_minari(path: Path, arrays: Arrays) -> None:
    import minari
    from gymnasium.spaces import Box

    os.environ["MINARI_DATASETS_PATH"] = str(path.parent)
    steps = dict.fromkeys(("rewards", "terminations", "truncations"), np.zeros(LENGTH - 1, bool))
    buffers = [
        minari.data_collector.EpisodeBuffer(observations=own["observations"], actions=own["actions"][:-1], **steps)
        for own in episodes(arrays)
    ]
    spaces = {"observation_space": Box(-np.inf, np.inf, (OBSERVED,)), "action_space": Box(-1, 1, (ACTED,))}
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(path.name, buffers, **spaces)


FORMATS = {
    "npz": (write_npz, "numpy"),
    "hdf5": (write_hdf5, "h5py"),
    "robomimic": (write_robomimic, "h5py"),
    "parquet": (write_parquet, "pyarrow.parquet"),
    "lerobot2": (partial(write_lerobot, version="v2.1"), "pyarrow.parquet"),
    "lerobot3": (partial(write_lerobot, version="v3.0"), "pyarrow.parquet"),
    "minari": (write_minari, "minari"),
    "pandas": (write_parquet, "pandas"),
    "polars": (write_parquet, "polars"),
}
"""Each one's writer, and the library that reads it, whose import is not counted."""


def load(path: Path, library: str) -> tuple[float, int]:
    """The time to load, and the most memory that it adds to a fresh process."""
    module = importlib.import_module(library)
    source = module.read_parquet(path) if library in ("pandas", "polars") else path
    if (peak_reset := Path("/proc/self/clear_refs")).exists():
        peak_reset.write_text("5")
    before, began = psutil.Process().memory_info().rss, time.process_time()
    recording = open_recording(source)
    own = recording.spec()
    spec = EnvSpec(with_goals(own.observation_space), own.action_space)
    DatasetBuffer.of(recording, spec, None, replay_k=9).digest()
    return time.process_time() - began, _peak_bytes() - before


def _peak_bytes() -> int:
    """Linux hands `ru_maxrss` down to a new process, but not its own count."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(name: str, rows: int) -> dict[str, float]:
    (writer, library), arrays = FORMATS[name], walks(rows)
    with tempfile.TemporaryDirectory() as folder:
        writer(path := Path(folder) / "log-v0", arrays)
        ((seconds, peak),) = in_processes([partial(load, path, library)])
    size = sum(values.nbytes for values in arrays.values())
    result = {"cpu_seconds": round(seconds, 2), "times_its_bytes": round(peak / size, 2)}
    print(name, result, flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "formats", nargs="*", default=list(FORMATS), help=f"{', '.join(FORMATS)}; others' results are kept"
    )
    parser.add_argument("--rows", type=int, default=10**6, help=f"a multiple of {LENGTH}")
    arguments = parser.parse_args()
    stored = RESULTS / f"loading-{arguments.rows}.json"
    earlier = json.loads(stored.read_text())["summary"] if stored.exists() else {}
    write(stored.stem, earlier | {name: measure(name, arguments.rows) for name in arguments.formats})


if __name__ == "__main__":
    main()
