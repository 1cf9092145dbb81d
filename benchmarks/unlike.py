"""Judge the defaults on unlike tasks: `python -m benchmarks.unlike [--against COMMIT...] [--switches]`

Trains on each task of `benchmarks.tasks` with the work tree's defaults, with those of earlier commits, and with each
addition to textbook HER switched off. A figure is the success in 100 episodes, averaged over two evaluations: after
three quarters of the task's budget, and at its end. Runs are kept as they end, so the same command resumes.
"""

import argparse
import json
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.commits import ROOT, call_at
from benchmarks.tasks import TASKS, Task

_DISCRETE = ("bits", "rooms", "key")
_FAR = ("mountain", "rooms", "key", "car")
_CONTINUOUS = tuple(name for name in TASKS if name not in _DISCRETE)
SWITCHES = {
    "nearing=0": _CONTINUOUS,
    "foresight=0": _CONTINUOUS,
    "smooth_critic=false": _CONTINUOUS,
    "imitation=0": _CONTINUOUS,
    "actor_every=1": _CONTINUOUS,
    "approach_after=0": ("push", "hill", "mountain", "car", "momentum"),
    "planning=false": _FAR,
    "avoid_falls=false": ("mountain", "car"),
    "compress_values=false": ("car", "dense"),
    "focus=0": tuple(TASKS),
    'strategy="future"': tuple(TASKS),
    "relative_goal=false": tuple(TASKS),
    "hold_probability=0": tuple(TASKS),
    "layer_normalization=false": tuple(TASKS),
    "averaging_rate=1": tuple(TASKS),
}
"""Each with the tasks on which it can make a difference. The values are JSON."""
CLEARLY = 0.15
"""The defaults are clearly behind where their mean is lower by this much."""


def success(policy, env: Task) -> float:
    """Played by hand, so that every commit is judged alike."""
    wins = 0
    for seed in range(100):
        seen, _ = env.reset(seed=10**6 + seed)
        policy.reset()
        for _ in range(env.limit):
            seen, _, ended, _, info = env.step(policy.get_action(seen, deterministic=True)[0])
            if ended:
                break
        wins += info["is_success"]
    return wins / 100


def write_run(output: str, name: str, seed: str, switch: str) -> None:
    """Runs in a process of its own, on the library of one commit."""
    import goalrl

    warnings.simplefilter("ignore")
    task, rates = TASKS[name], []
    key, _, value = switch.partition("=")

    def evaluate(state) -> None:
        if state.steps in (task.budget * 3 // 4, task.budget):
            rates.append(success(state.agent.policy_network, task()))

    settings = {"max_episode_length": task.limit, "steps": task.budget, "seed": int(seed), "callback": evaluate}
    settings |= {key: json.loads(value)} if switch else {}
    goalrl.train(task, threads=1, eval_every=None, progress=False, **settings)
    Path(output).write_text(json.dumps(round(float(np.mean(rates)), 3)))


def run(case: tuple[str, str, int]) -> float:
    column, name, seed = case
    commit, switch = (None, column) if column in SWITCHES else (None if column == "defaults" else column, "")
    with tempfile.TemporaryDirectory() as folder:
        call_at(commit, "benchmarks.unlike:write_run", output := Path(folder, "success"), name, seed, switch)
        return json.loads(output.read_text())


def report(results: dict[str, dict[str, dict[str, float]]]) -> None:
    for name, columns in results.items():
        means = {column: np.mean(list(seeds.values())) for column, seeds in columns.items()}
        print(name, *(f"{column}: {mean:.0%}" for column, mean in means.items()), sep="\n  ")
        if ahead := [column for column, mean in means.items() if mean >= means["defaults"] + CLEARLY]:
            print(f"  The defaults are clearly behind {', '.join(ahead)}. Run more seeds to be sure.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", nargs="+", default=[], metavar="COMMIT")
    parser.add_argument("--switches", nargs="*", choices=SWITCHES, help="all, unless some are named")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2, help="runs side by side")
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "unlike.json", help="delete it to start afresh")
    args = parser.parse_args()
    results = json.loads(args.output.read_text()) if args.output.exists() else {}
    columns = ["defaults", *args.against, *([] if args.switches is None else args.switches or SWITCHES)]
    cases = [
        (column, name, seed)
        for seed in args.seeds
        for column in columns
        for name in args.tasks
        if name in SWITCHES.get(column, TASKS) and str(seed) not in results.get(name, {}).get(column, {})
    ]
    args.output.parent.mkdir(exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        for (column, name, seed), rate in zip(cases, pool.map(run, cases), strict=True):
            results.setdefault(name, {}).setdefault(column, {})[str(seed)] = rate
            lines = ",\n".join(f" {json.dumps(task)}: {json.dumps(row)}" for task, row in results.items())
            args.output.write_text(f"{{\n{lines}\n}}\n")
            print(name, column, seed, rate, flush=True)
    report(results)


if __name__ == "__main__":
    main()
