"""Steps and time to 90% on FetchPush-v4 or FetchPickAndPlace-v4, beside an estimate for the peer."""

import argparse
from functools import partial
from statistics import median
from typing import Any

from benchmarks import peer
from benchmarks.common import RESULTS, curve_of, in_processes, solve, write
from goalrl.api.plotting import draw_curves

TASKS: dict[str, dict[str, Any]] = {
    "push": {"env_id": "FetchPush-v4", "steps": 100_000, "every": 2500},
    "pick": {"env_id": "FetchPickAndPlace-v4", "steps": 140_000, "every": 5000, "preset": "large"},
}
RUNS = {"push": [("torch", 3), ("torch", 4), ("torch", 5), ("tf", 3)], "pick": [("torch", 3), ("torch", 4)]}
"""Back ends and seeds. The defaults were tuned on seeds 0 to 2, 100 and 101."""
PEER_STEPS = {"push": 197_000, "pick": 231_000}
"""From the logs of the peer's makers (DLR-RM/rl-trained-agents): one seed, the v1 envs, success while exploring."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--threads", type=int, help="for our runs; the peer gets its best")
    parser.add_argument("--jobs", type=int, default=1, help="our runs side by side; the peer runs alone")
    arguments = parser.parse_args()
    name, task = arguments.task, TASKS[arguments.task]

    step_seconds, threads = peer.fastest_threads(peer.TQC, task["env_id"], peer.MANIPULATION, steps=40)
    estimate = round(step_seconds * PEER_STEPS[name])
    theirs = {"ms_per_step": round(1000 * step_seconds, 1), "threads": threads, "estimated_seconds": estimate}
    print("peer", theirs, flush=True)
    calls = (partial(solve, **task, threads=arguments.threads, backend=one, seed=seed) for one, seed in RUNS[name])
    runs = in_processes(calls, arguments.jobs)

    groups = {
        label: [run for run in runs if run["settings"]["backend"] == backend]
        for label, backend in (("PyTorch", "torch"), ("TensorFlow", "tf"))
    }
    summary = {
        "runs": [{key: run[key] for key in ("settings", "solved", "success", "steps", "seconds")} for run in runs],
        "peer": theirs,
    }
    if all(run["solved"] for run in groups["PyTorch"]):
        summary["times_faster"] = round(estimate / median(run["seconds"] for run in groups["PyTorch"]), 1)
    write(name, summary, jobs=arguments.jobs, runs=runs)
    curves = {label: [curve_of(run, "seconds") for run in group] for label, group in groups.items() if group}
    title = f"{task['env_id']} (Stable-Baselines3: an estimated {estimate / 3600:.1f} hours)"
    draw_curves(curves, RESULTS / f"{name}.png", x_label="Seconds", y_label="Success rate", title=title)


if __name__ == "__main__":
    main()
