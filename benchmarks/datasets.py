"""Learning from regenerated datasets, with one setting for all, and how fast datasets load. Times are CPU seconds."""

import argparse
import json
import os
import resource
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import goalrl
from benchmarks.common import RESULTS, in_processes, write
from benchmarks.datasets_recipes import ARM, CUBE, MAZES, PUSH, make_arm, regenerate
from goalrl.replay.datasets.buffer import DatasetBuffer
from goalrl.replay.datasets.opening import open_recording
from goalrl.replay.datasets.recording import with_goals
from goalrl.spec import EnvSpec

GROUPS: dict[str, list[dict[str, Any]]] = {
    "mazes": [{"name": name, "updates": 3000} for name in MAZES],
    "arm": [{"name": ARM, "updates": 10_000, "algo": algo} for algo in ("gciql", "gcbc")],
    "push": [{"name": PUSH, "updates": 80_000, "algo": algo} for algo in ("gciql", "gcbc")],
    "cube": [{"name": CUBE, "updates": 200_000}],
}
"""Only the number of updates differs between tasks."""


def learn(folder: Path, name: str, **settings: Any) -> dict[str, Any]:
    """Train, and play the last policy for 100 episodes: on OGBench's envs, 20 of each of their five tasks."""
    path, is_ours = regenerate(name, folder), name in (ARM, PUSH)
    env = {ARM: make_arm, PUSH: "FetchPush-v4"}[name] if is_ours else name.rsplit("-", 2)[0] + "-v0"
    began = time.process_time()
    quiet = {"eval_every": None, "threads": 1, "progress": False}
    run = goalrl.train(dataset=path, eval_env=env, **quiet, **settings)
    seconds = time.process_time() - began
    tasks = None if is_ours else [{"task_id": task} for task in range(1, 6)]
    success = goalrl.evaluate(run.policy, env, episodes=100, seed=12345 + settings["seed"], reset_options=tasks)
    result = {"dataset": name, "steps": run.replay.n_transitions_stored, "algo": run.settings["algo"], **settings}
    result |= {"planning": run.agent.planning, "success": success.success_rate, "cpu_seconds": round(seconds, 1)}
    print(result, flush=True)
    return result


def load(source: str, is_scored: bool) -> dict[str, float]:
    """The time to load, and the most memory that it adds to a fresh process."""
    open_recording(source)  # Imports its library.
    before, began = psutil.Process().memory_info().rss, time.process_time()
    recording = open_recording(source)
    own = recording.spec()
    spec = EnvSpec(with_goals(own.observation_space), own.action_space)
    buffer = DatasetBuffer.of(recording, spec, _near if is_scored else None, replay_k=9, focus=0.7)
    buffer.digest()
    seconds, peak = time.process_time() - began, _peak_bytes() - before
    return {"steps": buffer.n_transitions_stored, "cpu_seconds": round(seconds, 2), "peak_bytes": peak}


def _peak_bytes() -> int:
    """Linux hands `ru_maxrss` down to a new process, but not its own count."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _near(achieved: np.ndarray, desired: np.ndarray, info: object) -> np.ndarray:
    return (np.linalg.norm(achieved - desired, axis=-1) < 0.45) - 1.0


def _write_minari(episodes: int, steps: int) -> int:
    """With the arrays of D4RL/pointmaze. Gives their bytes."""
    import minari
    from gymnasium.spaces import Box, Dict

    generator, widths = np.random.default_rng(0), {"achieved_goal": 2, "desired_goal": 2, "observation": 4}
    seen = {key: generator.random((steps + 1, width)) for key, width in widths.items()}
    columns = {
        "actions": generator.random((steps, 2), np.float32),
        "rewards": _near(seen["achieved_goal"][1:], seen["desired_goal"][:-1], None),
        **dict.fromkeys(("terminations", "truncations"), np.zeros(steps, bool)),
    }
    episode = minari.data_collector.EpisodeBuffer(
        observations=seen, infos={"success": columns["rewards"] == 0}, **columns
    )
    space = Dict({key: Box(-np.inf, np.inf, (width,), np.float64) for key, width in widths.items()})
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            "maze-v0", [episode] * episodes, observation_space=space, action_space=Box(-1, 1, (2,))
        )
    return episodes * sum(part.nbytes for part in (seen | columns).values())


def loading(folder: Path) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch, np.load(path := regenerate(MAZES[0], folder)) as arrays:
        os.environ["MINARI_DATASETS_PATH"] = scratch
        size = sum(array.nbytes for array in arrays.values())
        longer = Path(scratch) / "longer.npz"
        np.savez_compressed(longer, **{key: np.concatenate([array] * 10) for key, array in arrays.items()})
        sources = {
            "npz": (path, False, size),
            "npz, ten times": (longer, False, 10 * size),
            "npz, with a reward function": (path, True, size),
            "Minari, 3,360 episodes": ("maze-v0", True, _write_minari(3360, 298)),
        }
        results = in_processes(partial(load, str(source), is_scored) for source, is_scored, _ in sources.values())
    return [
        {"source": name, **result, "bytes": size, "times_its_bytes": round(result["peak_bytes"] / size, 2)}
        for (name, (*_, size)), result in zip(sources.items(), results, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the datasets are, or are to be regenerated")
    parser.add_argument("groups", nargs="*", default=["loading", *GROUPS], help=", ".join(["loading", *GROUPS]))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="other seeds' results are kept")
    arguments = parser.parse_args()
    for group in arguments.groups:
        if group == "loading":
            write("datasets-loading", {"runs": loading(arguments.folder)})
            continue
        stored = RESULTS / f"datasets-{group}.json"
        runs = json.loads(stored.read_text())["runs"] if stored.exists() else []
        runs = [run for run in runs if run["seed"] not in arguments.seeds]
        runs += [learn(arguments.folder, **case, seed=seed) for seed in arguments.seeds for case in GROUPS[group]]
        summary: dict[str, list[float]] = {}
        for run in runs:
            summary.setdefault(f"{run['dataset']}, {run['algo']}", []).append(run["success"])
        write(stored.stem, summary, runs=runs)


if __name__ == "__main__":
    main()
