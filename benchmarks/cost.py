"""What a FetchPush-v4 run with 3x128 networks and batches of 256 costs, beside the same run at an earlier commit."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

import goalrl
from benchmarks.commits import ROOT, extract
from benchmarks.common import in_processes, seconds_per_call, write
from goalrl.fused.function import Fused
from goalrl.networks.compute.backends import load_backend
from goalrl.training.scheduled_evaluation import ScheduledEvaluation

WIDTH, BATCH, ROUNDS = 128, 256, 3
SIZES = {"hidden_sizes": [WIDTH] * 3, "batch_size": BATCH, "updates_per_step": 1}


def timed_run(folder: Path | str = ROOT, **settings: object) -> dict[str, float]:
    """In a fresh process, with the goalrl that lies in `folder`."""
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-P", ROOT / "benchmarks/one_run.py", json.dumps(settings)]
    began = time.time()
    output = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE, check=True).stdout
    result = json.loads(output.splitlines()[-1])
    result["start_seconds"] = result.pop("tenth_update_at") - began
    return result


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {name: round(median(each[name] for each in rounds), 2) for name in rounds[0]}


def two_at_once() -> dict[str, float]:
    """The slower of the two."""
    with ThreadPoolExecutor(2) as pool:
        pair = pool.map(lambda seed: timed_run(steps=3000, seed=seed, **SIZES), range(2))
    return max(pair, key=lambda run: run["step_ms"])


def products_ms() -> dict[str, float]:
    """The 128x128 products of one update, on one thread, at the best rate of NumPy's BLAS and of our own kernel.

    Each network has two. The critic takes 5 passes through them, and the actor 5 more in every second update.
    """
    inputs, weights = np.ones((BATCH, WIDTH), np.float32), np.eye(WIDTH, dtype=np.float32)

    def chain(x, matrix):
        for _ in range(30):
            x = x @ matrix
        return x

    fused = Fused(chain, load_backend("torch").runtime.Memory, 1)
    ways = {"numpy": partial(chain, inputs, weights), "kernel": lambda: fused.start(inputs, weights)()}
    return {name: round(1000 * seconds_per_call(way, 50) / 2, 2) for name, way in ways.items()}


def evaluation_share(seed: int) -> dict[str, float]:
    """Of the README's command, by the wall clock."""
    spent, evaluate = [], ScheduledEvaluation.__call__

    def timed(*arguments):
        start = time.perf_counter()
        result = evaluate(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    with tempfile.TemporaryDirectory() as logdir, mock.patch.object(ScheduledEvaluation, "__call__", timed):
        start = time.perf_counter()
        run = goalrl.train("FetchPush-v4", steps=100_000, target_success=0.9, logdir=logdir, seed=seed, progress=False)
        seconds = time.perf_counter() - start
    return {"seed": seed, "steps": run.steps, "seconds": round(seconds, 1), "share": round(sum(spent) / seconds, 3)}


def against(commit: str) -> None:
    with tempfile.TemporaryDirectory() as earlier:
        extract(commit, Path(earlier), "goalrl")
        cases = {
            "earlier, torch": partial(timed_run, earlier, steps=3000, **SIZES),
            "torch": partial(timed_run, steps=3000, **SIZES),
            "tf": partial(timed_run, steps=3000, backend="tf", **SIZES),
            "torch, one thread": partial(timed_run, steps=1500, threads=1, **SIZES),
            "torch, two runs at once": two_at_once,
        }
        rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]
    summary = {name: medians([each[name] for each in rounds]) for name in cases}
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        summary["products_ms"] = in_processes([products_ms])[0]
    write("cost", summary, commit=commit, rounds=rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--against", metavar="COMMIT", help="compare with this commit")
    choice.add_argument("--evaluation", metavar="SEED", type=int, nargs="+", help="time the README's command")
    arguments = parser.parse_args()
    if arguments.against:
        against(arguments.against)
    else:
        write(
            "cost-evaluation", {"runs": in_processes(partial(evaluation_share, seed) for seed in arguments.evaluation)}
        )


if __name__ == "__main__":
    main()
