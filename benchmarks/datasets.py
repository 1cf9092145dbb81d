"""Learning from regenerated datasets, with one setting for all. Times are CPU seconds."""

import argparse
import itertools
import json
import time
from pathlib import Path
from typing import Any

import goalrl
from benchmarks.common import RESULTS, write
from benchmarks.datasets_obstacle import Obstacle
from benchmarks.datasets_recipes import ARM, CUBE, CUBES, MAZES, OBSTACLE, PUSH, make_arm, regenerate

GROUPS: dict[str, tuple[list[str], int]] = {
    "mazes": (MAZES, 3000),
    "obstacle": ([OBSTACLE], 3000),
    "arm": ([ARM], 10_000),
    "push": ([PUSH], 80_000),
    "cube": ([CUBE], 20_000),
    "cubes": ([CUBES], 20_000),
}
"""The datasets and the number of updates, which is all that differs between tasks."""
ENVS = {ARM: make_arm, PUSH: "FetchPush-v4", OBSTACLE: Obstacle}


def learn(folder: Path, name: str, logdir: Path | None = None, **settings: Any) -> dict[str, Any]:
    """Train, and play the last policy for 100 episodes: on OGBench's envs, 20 of each of their five tasks."""
    path, env = regenerate(name, folder), ENVS.get(name) or name.rsplit("-", 2)[0] + "-v0"
    began = time.process_time()
    quiet = {"eval_every": None, "threads": 1, "progress": False}
    run = goalrl.train(dataset=path, eval_env=env, logdir=logdir, **quiet, **settings)
    seconds = time.process_time() - began
    tasks = None if name in ENVS else [{"task_id": task} for task in range(1, 6)]
    success = goalrl.evaluate(run.policy, env, episodes=100, seed=12345 + settings["seed"], reset_options=tasks)
    result = {"dataset": name, "steps": run.replay.n_transitions_stored, **settings, "algo": run.settings["algo"]}
    result |= {"planning": run.agent.planning, "success": success.success_rate, "cpu_seconds": round(seconds, 1)}
    print(result, flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the datasets are, or are to be regenerated")
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--algos", nargs="+", default=[None], help="in place of the default for each dataset")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="other seeds' results are kept")
    parser.add_argument("--updates", type=int, help="in place of the group's number")
    parser.add_argument("--logdir", type=Path, help="keep the runs under this folder, and resume those that are there")
    arguments = parser.parse_args()
    for group in arguments.groups:
        stored, (names, updates) = RESULTS / f"datasets-{group}.json", GROUPS[group]
        for seed, name, algo in itertools.product(arguments.seeds, names, arguments.algos):
            case = {"algo": algo, "updates": arguments.updates or updates, "seed": seed}
            new = learn(arguments.folder, name, arguments.logdir and arguments.logdir / f"{name}-{algo}-{seed}", **case)
            runs = json.loads(stored.read_text())["runs"] if stored.exists() else []
            runs = [run for run in runs if any(run[key] != new[key] for key in ("dataset", *case))] + [new]
            summary: dict[str, list[float]] = {}
            for run in runs:
                summary.setdefault(f"{run['dataset']}, {run['algo']}, {run['updates']}", []).append(run["success"])
            write(stored.stem, summary, runs=runs)


if __name__ == "__main__":
    main()
