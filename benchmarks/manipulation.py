"""Steps and time to 90% on FetchPush-v4 or FetchPickAndPlace-v4 with the defaults, beside an estimate for the peer."""

import argparse
from functools import partial
from statistics import median

from benchmarks import peer
from benchmarks.common import RESULTS, curve_of, in_processes, solve, write
from goalrl.api.plotting import draw_curves

TASKS = {
    "push": {"env": "FetchPush-v4", "steps": 60_000, "every": 2500, "seeds": (0, 1, 2), "peer_steps": 197_000},
    "pick": {"env": "FetchPickAndPlace-v4", "steps": 140_000, "every": 5000, "seeds": (0, 1), "peer_steps": 231_000},
}
"""The peer's steps are from its makers' logs (DLR-RM/rl-trained-agents): one seed, v1 envs, success while exploring."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument(
        "--jobs", type=int, default=1, help="our runs side by side, one thread each; the peer runs alone"
    )
    arguments = parser.parse_args()
    task = TASKS[arguments.task]

    step_seconds, threads = peer.fastest_threads(peer.TQC, task["env"], peer.MANIPULATION, steps=50)
    estimate = step_seconds * task["peer_steps"]
    plan = [("torch", seed) for seed in task["seeds"]] + ([("tf", 0)] if arguments.task == "push" else [])
    shared = {"threads": 1, "overlap": False} if arguments.jobs > 1 else {}
    train = partial(solve, task["env"], task["every"], steps=task["steps"], **shared)
    runs = in_processes((partial(train, backend=name, seed=seed) for name, seed in plan), arguments.jobs)

    main_runs = runs[: len(task["seeds"])]
    summary = {
        "runs": [
            {**run["settings"], **{key: run[key] for key in ("solved", "success", "steps", "seconds")}} for run in runs
        ],
        "median_steps": median(run["steps"] for run in main_runs),
        "median_seconds": median(run["seconds"] for run in main_runs),
        "peer": {
            "ms_per_step": round(1000 * step_seconds, 1),
            "threads": threads,
            "estimated_seconds": round(estimate),
        },
    }
    summary["times_faster"] = round(estimate / summary["median_seconds"], 1)
    write(arguments.task, summary, jobs=arguments.jobs, runs=runs)
    groups = {"PyTorch": main_runs, "TensorFlow": runs[len(main_runs) :]}
    curves = {label: [curve_of(run, "seconds") for run in group] for label, group in groups.items() if group}
    title = f"{task['env']} (Stable-Baselines3: an estimated {estimate / 3600:.1f} hours)"
    draw_curves(curves, RESULTS / f"{arguments.task}.png", x_label="Seconds", y_label="Success rate", title=title)


if __name__ == "__main__":
    main()
