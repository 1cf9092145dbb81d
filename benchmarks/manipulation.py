"""Steps and time until the defaults solve a manipulation task, beside estimates for the peers."""

import argparse
from functools import partial
from statistics import median
from typing import Any

from benchmarks import peer
from benchmarks.common import RESULTS, curve_of, in_processes, solve, write
from goalrl.studies.plotting import draw_curves

TASKS: dict[str, dict[str, Any]] = {
    "push": {"env_id": "FetchPush-v4", "steps": 60_000, "every": 2500},
    "pick": {"env_id": "FetchPickAndPlace-v4", "steps": 100_000, "every": 5000},
    "slide": {"env_id": "FetchSlide-v4", "steps": 250_000, "every": 25_000, "target": 0.8},
    "hand": {"env_id": "HandReach-v3", "steps": 100_000, "every": 5000},
}
SEEDS = {
    "push": {"torch": (31, 32, 33)},
    "pick": {"torch": (6, 7, 8), "tf": (6,)},
    "slide": {"torch": (21, 22)},
    "hand": {"torch": (6, 7, 8)},
}
"""The defaults were chosen on others."""
PEER_STEPS = {"push": 197_000, "pick": 231_000}
"""From the logs of SB3's makers (DLR-RM/rl-trained-agents): one seed, the v1 envs, success while exploring."""


def estimates(task: str) -> dict[str, dict[str, float]]:
    """Each peer's cost for a step, here and now, times the published steps."""
    costs = {
        name: peer.cost_of_a_step(name, "TQC", TASKS[task]["env_id"], peer.MANIPULATION, steps=100)
        for name in (peer.NAMES if task in PEER_STEPS else ())
    }
    return {name: cost | {"seconds": round(cost["step_ms"] * PEER_STEPS[task] / 1000)} for name, cost in costs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--threads", type=int, help="for our runs; the peers get their best")
    parser.add_argument("--jobs", type=int, default=1, help="our runs side by side; the peers run alone")
    arguments = parser.parse_args()
    name, task = arguments.task, TASKS[arguments.task]

    peers = estimates(name)
    pairs = [{"backend": backend, "seed": seed} for backend, seeds in SEEDS[name].items() for seed in seeds]
    runs = in_processes((partial(solve, **task, **pair, threads=arguments.threads) for pair in pairs), arguments.jobs)
    groups = {
        label: [run for run in runs if run["settings"]["backend"] == backend]
        for label, backend in (("PyTorch", "torch"), ("TensorFlow", "tf"))
    }
    summary = {
        "runs": [{key: run[key] for key in ("settings", "solved", "success", "steps", "seconds")} for run in runs],
        "estimates": peers,
    }
    if peers and all(run["solved"] for run in groups["PyTorch"]):
        fastest = min(each["seconds"] for each in peers.values())
        summary["times_faster"] = round(fastest / median(run["seconds"] for run in groups["PyTorch"]), 1)
    write(name, summary, jobs=arguments.jobs, runs=runs)
    curves = {label: [curve_of(run, "seconds") for run in group] for label, group in groups.items() if group}
    draw_curves(curves, RESULTS / f"{name}.png", x_label="Seconds", y_label="Success rate", title=task["env_id"])


if __name__ == "__main__":
    main()
