"""A real-time run on FetchPush at 25 Hz: how well it keeps time, how soon it learns, and what a kill costs."""

import argparse
import functools
import multiprocessing
import pickle
import tempfile
import time
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import goalrl
from benchmarks.common import BACKENDS, Judge, in_processes, write
from benchmarks.robot_cell import Paced, Supervised, demonstrate
from goalrl.envs.instances.making import make_env
from goalrl.run import LoopState
from goalrl.training.training import Run

ENV, RATE, DEMONSTRATIONS, JUDGE_EVERY = "FetchPush-v4", 25, 20, 1000


def demonstrations(seed: int) -> list[dict[str, list]]:
    env = make_env(ENV)
    return [demonstrate(env, 2**30 + DEMONSTRATIONS * seed + number) for number in range(DEMONSTRATIONS)]


class UpdateRate:
    """A callback that counts the updates in a second, once `skipped` of them have been made."""

    def __init__(self, skipped: int) -> None:
        self._skipped, self._marks = skipped, list[tuple[int, float]]()

    def __call__(self, state: LoopState) -> None:
        if state.updates >= self._skipped:
            self._marks.append((state.updates, time.perf_counter()))

    def result(self) -> float:
        updates, seconds = np.subtract(self._marks[-1], self._marks[0])
        return round(float(updates / seconds), 1)


def pace(backend: str, seconds: int, **settings: Any) -> dict[str, Any]:
    """With no ceiling, a checkpoint after every episode, and compilation under way during the first steps."""
    settings = {
        "demonstrations": demonstrations(0),
        "backend": backend,
        "progress": False,
        "warmup_steps": 0,
    } | settings
    robot, beside, alone = Paced(Supervised(make_env(ENV)), RATE), UpdateRate(0), UpdateRate(100)
    with tempfile.TemporaryDirectory() as logdir:
        options = {"logdir": logdir, "save_every": 0, "updates_per_step": 10_000, "pretrain_updates": 0}
        goalrl.train(robot, realtime=True, steps=seconds * RATE, callback=beside, **options, **settings)
    goalrl.train(ENV, steps=12, updates_per_step=100, callback=alone, check=False, **settings | {"threads": 1})
    shares = {"median_ms": 50, "percentile_99_ms": 99, "longest_ms": 100}
    delays = {name: round(1000 * float(np.percentile(robot.delays, share)), 2) for name, share in shares.items()}
    rates = {"updates_per_second": beside.result(), "on_one_core_alone": alone.result()}
    return {"backend": backend, "steps": len(robot.delays), **delays, **rates}


@functools.cache
def _judge() -> Judge:
    return Judge(ENV, every=1)


def _judged(policy: bytes, steps: int) -> float:
    _judge()(pickle.loads(policy), steps, 0)
    return _judge().curve[-1]["success"]


def learn(seed: int, logdir: str | None = None) -> dict[str, Any]:
    """Every 1,000 steps another process judges the policy, with no operator, while the robot goes on."""
    robot, marks, verdicts = Paced(cell := Supervised(make_env(ENV)), RATE), list[dict](), list[Future]()

    def callback(state: LoopState) -> bool:
        if state.steps // JUDGE_EVERY > len(marks):
            mark = {"steps": state.steps, "seconds": round(state.seconds), "updates": state.agent.updates}
            marks.append(mark | {"takeover_steps": cell.takeovers})
            verdicts.append(pool.submit(_judged, pickle.dumps(state.agent.policy_network), state.steps))
        return any(each.done() and each.result() >= 0.9 for each in verdicts)

    options = {"seed": seed, "steps": 10 * 60 * RATE, "logdir": logdir, "callback": callback, "progress": False}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        goalrl.train(robot, realtime=True, demonstrations=demonstrations(seed), **options)
        curve = [mark | {"success": verdict.result()} for mark, verdict in zip(marks, verdicts, strict=True)]
    solved = [point for point in curve if point["success"] >= 0.9]
    return {"seed": seed, "solved": bool(solved), **(solved or curve[-1:])[0], "curve": curve}


class Counted(gymnasium.Wrapper):
    """Tells another process how many steps have finished."""

    def __init__(self, env: gymnasium.Env, count: Any) -> None:
        super().__init__(env)
        self._count = count

    def step(self, action: np.ndarray) -> tuple:
        result = self.env.step(action)
        self._count.value += 1
        return result


def _train_points(logdir: str, count: Any, steps: int) -> Run:
    """At 500 Hz and with a checkpoint after every episode, so that a kill often falls into a write."""
    robot = Counted(Paced(make_env("goalrl/PointReach-v0"), 500), count)
    return goalrl.train(robot, realtime=True, steps=steps, logdir=logdir, save_every=0, preset="small", progress=False)


def kill(times: int) -> dict[str, list[int]]:
    """One run is killed at random moments, and resumed each time."""
    context, generator = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload(["torch"])
    count, lost = context.RawValue("q", 0), {"by_a_resume": list[int](), "by_a_dataset": list[int]()}
    with tempfile.TemporaryDirectory() as logdir:
        for _ in range(times):
            (process := context.Process(target=_train_points, args=(logdir, count, 10**6))).start()
            before = count.value
            while count.value == before and process.is_alive():
                time.sleep(0.01)
            time.sleep(generator.uniform(0, 0.5))
            process.kill()
            process.join()
            read = goalrl.train(dataset=Path(logdir), updates=0, progress=False).replay.n_transitions_stored
            resumed = _train_points(logdir, count, 0).replay.n_transitions_stored
            lost["by_a_dataset"].append(count.value - read)
            lost["by_a_resume"].append(count.value - resumed)
            count.value = resumed
    return lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("pace", "push", "kill"))
    measure = parser.parse_args().measure
    if measure == "pace":
        write("robot-pace", {"runs": in_processes(functools.partial(pace, backend, 30) for backend in BACKENDS)})
    elif measure == "push":
        runs = in_processes((functools.partial(learn, seed) for seed in (13, 14, 15)), 3)
        write("robot-push", {"runs": [{key: run[key] for key in run if key != "curve"} for run in runs]}, runs=runs)
    else:
        write("robot-kill", {"steps_lost": kill(10)})


if __name__ == "__main__":
    main()
