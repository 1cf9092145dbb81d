"""What the benchmarks share: the test for "solved", timing, and writing results."""

import importlib.metadata
import json
import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import goalrl
from goalrl.envs.instances.making import make_env
from goalrl.evaluation.episodes import episode_seeds, play
from goalrl.goals.fields import read_success
from goalrl.networks.compute.backends import cpu_has_bfloat16

RESULTS = Path(__file__).parent / "results"
BACKENDS = ("torch", "tf")
EPISODES, EVALUATION_SEED = 100, 12345


class Judge:
    """Evaluates a policy every `every` steps, on 100 seeds that training never uses, until it meets `target`.

    The first 20 episodes decide whether the target is within reach. If it is not, they are the evaluation.
    """

    def __init__(self, env_id: str, every: int, target: float = 0.9, any_step: bool = False, **env_kwargs: Any) -> None:
        self.env = make_env(env_id, env_kwargs=env_kwargs)
        self.every, self.target, self.any_step = every, target, any_step
        self.curve: list[dict[str, float]] = []

    def __call__(self, policy: Any, steps: int, seconds: float) -> bool:
        if steps // self.every <= (self.curve[-1]["steps"] // self.every if self.curve else 0):
            return False
        outcomes: list[bool] = []
        for seed in episode_seeds(seed=EVALUATION_SEED, episodes=EPISODES):
            flags = (read_success(info) for _, info in play(policy, self.env, seed))
            outcomes.append(any(flags) if self.any_step else bool(list(flags)[-1]))
            if (
                len(outcomes) == 20
                and self.target
                and outcomes.count(False) > min(round(EPISODES * (1 - self.target)), 10)
            ):
                break
        success = sum(outcomes) / len(outcomes)
        self.curve.append({"steps": steps, "seconds": round(seconds, 2), "success": round(success, 3)})
        print(self.curve[-1], flush=True)
        return success >= self.target

    def result(self) -> dict[str, Any]:
        last = self.curve[-1]
        return {"solved": last["success"] >= self.target, **last, "curve": self.curve}


def solve(
    env_id: str, every: int, target: float = 0.9, any_step: bool = False, first: int = 0, **settings: Any
) -> dict[str, Any]:
    """Train until the judge, who begins at step `first`, is content, or the steps run out.

    The seconds leave out imports and evaluation.
    """
    judge = Judge(env_id, every, target, any_step, **settings.get("env_kwargs", {}))
    goalrl.train(
        env_id,
        eval_every=None,
        progress=False,
        callback=lambda state: state.steps >= first and judge(state.agent.policy_network, state.steps, state.seconds),
        **settings,
    )
    result = {"env": env_id, "settings": settings, **judge.result()}
    print({key: value for key, value in result.items() if key != "curve"}, flush=True)
    return result


def in_processes(calls: Iterable[Callable[[], Any]], jobs: int = 1) -> list[Any]:
    """Make each call in a fresh process, so that none inherits another's threads or warm caches."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def seconds_per_call(function: Callable[[], Any], calls: int) -> float:
    """The best of five rounds."""
    rounds = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(calls):
            function()
        rounds.append((time.perf_counter() - start) / calls)
    return min(rounds)


def write(name: str, summary: dict[str, Any], **details: Any) -> None:
    """Print the summary, and store it with the details and the machine in `results/NAME.json`."""
    packages = ("torch", "tensorflow", "stable-baselines3", "sbx-rl", "llvmlite", "mujoco", "numpy")
    machine = {
        "cpu": _processor(),
        "cpus": os.cpu_count(),
        "bfloat16": cpu_has_bfloat16(),
        **{each.name: each.version for name in packages for each in importlib.metadata.distributions(name=name)},
    }
    entries = {"summary": summary, "machine": machine, **details}
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")
    print(json.dumps(summary, indent=1))


def curve_of(run: dict[str, Any], x: str) -> tuple[list[float], list[float]]:
    return [point[x] for point in run["curve"]], [point["success"] for point in run["curve"]]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())
