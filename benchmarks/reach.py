"""Time to 90% on FetchReach-v4, beside the peers' tuned preset."""

from functools import partial
from statistics import median

from benchmarks import peer
from benchmarks.common import RESULTS, curve_of, in_processes, solve, write
from goalrl.studies.plotting import draw_curves

ENV, SEEDS = "FetchReach-v4", range(3)
CONTENDERS = {
    "goalrl, preset small": {"backend": "torch", "preset": "small"},
    "goalrl, preset small, TensorFlow": {"backend": "tf", "preset": "small"},
    "goalrl, defaults": {"backend": "torch"},
}


def main() -> None:
    runs = {}
    for name in peer.NAMES:
        threads = peer.cost_of_a_step(name, "TQC", ENV, peer.REACH, 100)["threads"]
        runs[name] = in_processes(partial(peer.solve_reach, name, seed, threads, every=200) for seed in SEEDS)
    for label, settings in CONTENDERS.items():
        runs[label] = in_processes(partial(solve, ENV, 200, steps=4000, seed=seed, **settings) for seed in SEEDS)
    medians = {label: median(run["seconds"] for run in group) for label, group in runs.items()}
    summary = {
        label: {
            "solved": [run["solved"] for run in group],
            "steps": [run["steps"] for run in group],
            "seconds": [run["seconds"] for run in group],
            "times_faster": round(min(medians[name] for name in peer.NAMES) / medians[label], 1),
        }
        for label, group in runs.items()
    }
    write("reach", summary, runs=runs)
    curves = {label: [curve_of(run, "seconds") for run in group] for label, group in runs.items()}
    draw_curves(curves, RESULTS / "reach.png", x_label="Seconds", y_label="Success rate", title=ENV, log_x=True)


if __name__ == "__main__":
    main()
