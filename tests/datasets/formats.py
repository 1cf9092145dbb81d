"""One log of a point on a plane, written as each library writes it."""

import io
import json

import av
import h5py
import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

LENGTHS = [9, 14, 5, 11, 8, 16, 7, 12, 10, 6, 13, 15]


def played(lengths=LENGTHS):
    """Each episode's observations, one more than its steps, and its actions."""
    generator, episodes = np.random.default_rng(0), []
    for length in lengths:
        actions = generator.uniform(-1, 1, (length, 2)).astype(np.float32)
        episodes.append((np.cumsum([generator.uniform(-5, 5, 2), *0.1 * actions], axis=0, dtype=np.float32), actions))
    return episodes


def flat(episodes):
    """A row for each step."""
    lengths = [len(actions) for _, actions in episodes]
    return {
        "observations": np.concatenate([seen[:-1] for seen, _ in episodes]),
        "actions": np.concatenate([actions for _, actions in episodes]),
        "next_observations": np.concatenate([seen[1:] for seen, _ in episodes]),
        "timeouts": np.concatenate([np.arange(length) == length - 1 for length in lengths]),
        "episode": np.arange(len(lengths)).repeat(lengths),
        "step": np.concatenate([np.arange(length) for length in lengths]),
    }


def pick(arrays, *more):
    return {name: arrays[name] for name in ("observations", "actions", *more)}


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def robomimic(episodes):
    arrays = {}
    for number, (seen, actions) in enumerate(episodes):
        own = {"actions": actions, "obs/place": seen[:-1], "next_obs/place": seen[1:], "dones": actions[:, 0] > 0}
        arrays |= {f"data/demo_{number}/{name}": values for name, values in own.items()}
    return arrays


def d3rlpy_2(episodes):
    arrays = {"version": "2.1", "num_episodes": len(episodes), "columns": ["observations", "actions"]}
    for number, (seen, actions) in enumerate(episodes):
        arrays |= {f"observations_{number}": seen[:-1], f"actions_{number}": actions, f"terminated_{number}": False}
    return arrays


def write_parquet(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table({name: list(values) for name, values in arrays.items()}), path)
    return path


def picture(row):
    """Its grey tells the row of the dataset."""
    return np.full((96, 128, 3), 8 * row, np.uint8)


def encoded(row):
    Image.fromarray(picture(row)).save(file := io.BytesIO(), "png")
    return {"bytes": file.getvalue(), "path": None}


def write_video(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 30, width=128, height=96)
        for row in rows:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(row))))
        container.mux(stream.encode())


def write_lerobot(folder, episodes, version, camera=None):
    """`camera` is "video" or "image". In v3.0, two episodes share a file, with spare frames before each."""
    arrays, is_old, entries = flat(episodes), version == "v2.1", []
    rows = {"observation.state": arrays["observations"], "action": arrays["actions"]}
    rows |= {"timestamp": np.float32(arrays["step"] / 30), "episode_index": arrays["episode"]}
    features = {name: {"dtype": str(values.dtype)} for name, values in rows.items()}
    key = "observation.images.top"
    features |= {key: {"dtype": camera, "shape": [96, 128, 3]}} if camera else {}
    rows |= {key: np.array([encoded(row) for row in range(len(arrays["step"]))])} if camera == "image" else {}
    name = "{episode_chunk}/{episode_index:03d}" if is_old else "{chunk_index}/{file_index:03d}"
    for file in range(len(episodes) if is_old else -(-len(episodes) // 2)):
        numbers, filmed = [file] if is_old else range(len(episodes))[2 * file : 2 * file + 2], []
        for number in numbers:
            filmed += [] if is_old else [31, 31]
            entries.append({"episode_index": number, "length": len(episodes[number][1])})
            for group in () if is_old else ("data", f"videos/{key}"):
                entries[-1] |= {f"{group}/chunk_index": 0, f"{group}/file_index": file}
                entries[-1] |= {f"videos/{key}/from_timestamp": len(filmed) / 30}
            filmed += np.flatnonzero(arrays["episode"] == number).tolist()
        own, stem = np.isin(arrays["episode"], numbers), f"{file // 5 * is_old}/{file:03d}"
        write_parquet(folder / f"data/{stem}.parquet", {name: values[own] for name, values in rows.items()})
        if camera == "video":
            write_video(folder / f"videos/{key}/{stem}.mp4", filmed)
    write_parquet(folder / "meta/episodes/0/0.parquet", {key: [each[key] for each in entries] for key in entries[0]})
    (folder / "meta/episodes.jsonl").write_text("".join(json.dumps(each) + "\n" for each in entries) * is_old)
    info = {"codebase_version": version, "fps": 30, "chunks_size": 5, "features": features}
    info |= {"data_path": f"data/{name}.parquet", "video_path": f"videos/{{video_key}}/{name}.mp4"}
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder
