"""Runs on FetchPush-v4 that take turns of under a second, so that a machine's drifting speed meets them all alike.

As a script, this is one of those runs, with the settings given as JSON. Any commit can run it.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

WARMUP, STEPS, PEERS_STEPS = 300, 100, 25
_MARK = "step_ms "
Contender = tuple[Path, Mapping[str, object]]
"""The folder in which its goalrl lies, and its settings."""


def take_turns(contenders: Mapping[str, Contender], turns: int) -> dict[str, list[float]]:
    """Each one's milliseconds for a step, in every turn. An earlier turn, which compiles, is left out."""
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(_start(*contender)) for name, contender in contenders.items()}
        for run in runs.values():
            _result(run)
        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(turns):
            for name, run in runs.items():
                print(file=run.stdin, flush=True)
                times[name].append(_result(run))
    return times


def _start(folder: Path, settings: Mapping[str, object]) -> subprocess.Popen:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, "-P", __file__, json.dumps(settings)]
    return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _result(run: subprocess.Popen) -> float:
    return next(float(line.removeprefix(_MARK)) for line in run.stdout if line.startswith(_MARK))


def _end_turn(seconds: float) -> bool:
    """Report a step's time, and wait for the next turn. False if there is none."""
    print(f"{_MARK}{1000 * seconds:.3f}", flush=True)
    return bool(sys.stdin.readline())


def run_ours(settings: dict) -> None:
    import goalrl

    start = 0.0

    def is_over(state: goalrl.run.LoopState) -> bool:
        nonlocal start
        if state.steps > WARMUP and state.steps % STEPS == 0:
            if not _end_turn((time.perf_counter() - start) / STEPS):
                return True
            start = time.perf_counter()
        return False

    settings |= {"steps": 10**6, "warmup_steps": WARMUP, "eval_every": None, "progress": False}
    goalrl.train("FetchPush-v4", callback=is_over, **settings)


def run_peer(name: str, settings: dict) -> None:
    from benchmarks import peer

    model = peer.warmed_up(name, "SAC", "FetchPush-v4", settings)
    while _end_turn(peer.time_steps(name, model, PEERS_STEPS)["step_ms"] / 1000):
        pass


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    if "peer" in given:
        run_peer(given.pop("peer"), given)
    else:
        run_ours(given)
