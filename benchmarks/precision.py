"""Whether learning in bfloat16 keeps up with float32, on some of the unlike tasks. Figures are as in `unlike`."""

import argparse
import functools
import warnings

import numpy as np

import goalrl
from benchmarks.common import in_processes, write
from benchmarks.tasks import TASKS
from benchmarks.unlike import success


def run(name: str, seed: int, width: int, precision: str) -> float:
    warnings.simplefilter("ignore")
    task, rates = TASKS[name], []

    def evaluate(state: goalrl.run.LoopState) -> None:
        if state.steps in (task.budget * 3 // 4, task.budget):
            rates.append(success(state.agent.policy_network, task()))

    settings = {"max_episode_length": task.limit, "steps": task.budget, "seed": seed, "callback": evaluate}
    settings |= {"hidden_sizes": (width,) * 3, "precision": precision}
    goalrl.train(task, threads=1, eval_every=None, progress=False, **settings)
    return round(float(np.mean(rates)), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("width", type=int, help="of the three hidden layers")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["dense", "precision", "push", "detour"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--jobs", type=int, default=2, help="runs side by side")
    args, summary = parser.parse_args(), {}
    for name in args.tasks:
        for precision in ("float32", "bfloat16"):
            calls = (functools.partial(run, name, seed, args.width, precision) for seed in args.seeds)
            summary.setdefault(name, {})[precision] = rates = in_processes(calls, args.jobs)
            print(name, precision, rates, flush=True)
    write(f"precision-{args.width}", summary, seeds=args.seeds)


if __name__ == "__main__":
    main()
