"""How collection scales over Ray workers, and that HER learns that way."""

import time
from functools import partial
from typing import Any

import gymnasium

import goalrl
from benchmarks.common import BACKENDS, in_processes, solve, write

ENV, SLEEP = "goalrl/PointReach-v0", 0.02


def slow_env() -> gymnasium.Env:
    def wait(reward: float) -> float:
        time.sleep(SLEEP)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make(ENV), wait)


def rate(env: Any, steps: int, **settings: Any) -> float:
    """Steps a second over the last two thirds of a run, when all the workers have started."""
    seen: list[tuple[int, float]] = []
    options = {"preset": "small", "eval_every": None, "progress": False, "check": False}
    goalrl.train(
        env, steps=steps, callback=lambda state: seen.append((state.steps, state.seconds)), **options, **settings
    )
    first = next(point for point in seen if point[0] >= steps / 3)
    return round((seen[-1][0] - first[0]) / (seen[-1][1] - first[1]), 1)


def main() -> None:
    calls = {
        f"{backend}, {workers} on the slow env": partial(
            rate, slow_env, 450 * workers, backend=backend, workers=workers, updates_per_step=0.25
        )
        for backend in BACKENDS
        for workers in (1, 4)
    }
    calls["intake with an update for each step"] = partial(rate, ENV, 3000, workers=1, envs=4)
    summary: dict[str, Any] = dict(zip(calls, in_processes(calls.values()), strict=True))
    for backend in BACKENDS:
        ratio = summary[f"{backend}, 4 on the slow env"] / summary[f"{backend}, 1 on the slow env"]
        summary[f"{backend}, 4 over 1"] = round(ratio, 2)
    runs = in_processes(partial(solve, "FetchReach-v4", 500, steps=5000, workers=2, backend=name) for name in BACKENDS)
    summary["reach"] = [
        {**run["settings"], **{key: run[key] for key in ("solved", "success", "steps")}} for run in runs
    ]
    write("workers", summary)


if __name__ == "__main__":
    main()
