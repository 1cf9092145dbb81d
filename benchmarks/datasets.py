"""Learning from regenerated datasets, with one setting for all. Times are CPU seconds."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import goalrl
from benchmarks.common import RESULTS, write
from benchmarks.datasets_recipes import ARM, CUBE, MAZES, PUSH, make_arm, regenerate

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the datasets are, or are to be regenerated")
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="other seeds' results are kept")
    arguments = parser.parse_args()
    for group in arguments.groups:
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
