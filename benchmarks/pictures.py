"""Tasks from pictures alone: the goal is a picture too, and the env's reward serves only evaluation.

python -m benchmarks.pictures push --seed 1 --backend tf
"""

import argparse
import functools
import json
import time
from typing import Any

import goalrl
from benchmarks.common import BACKENDS, EPISODES, EVALUATION_SEED, RESULTS, write
from benchmarks.picture_envs import FetcherPictures, FetchPictures
from goalrl.replay.store.layout import bytes_per_transition

TASKS: dict[str, tuple[dict[str, Any], int, int]] = {
    "push": ({}, 25_000, 5000),
    "push_side": ({"view": "side", "size": 84, "colour": (0.1, 0.5, 0.75)}, 25_000, 5000),
    "reach": ({"task": "FetchReach-v4"}, 3000, 1000),
    "puck": ({}, 4000, 2000),
}
"""The env's arguments, the step of the first evaluation, and the steps between two."""
_TRIAL_EPISODES = 20


def solve(task: str, seed: int, backend: str, target: float, steps: int, logdir: str | None) -> dict[str, Any]:
    """A few episodes decide whether to play the 100 that count. Seconds are of CPU time, and cover everything."""
    looks, first, every = TASKS[task]
    kind = FetcherPictures if task == "puck" else FetchPictures
    env, curve = kind(**looks), list[dict[str, float]]()

    def judge(state: Any) -> bool:
        if state.steps < first or state.steps % every or (curve and curve[-1]["steps"] == state.steps):
            return False
        play = functools.partial(goalrl.evaluate, state.agent.policy_network, env)
        result = play(episodes=_TRIAL_EPISODES, seed=state.steps)
        if result.success_rate >= target or state.steps >= steps:
            result = play(episodes=EPISODES, seed=EVALUATION_SEED)
        figures = {"success": result.success_rate, "episodes": result.episodes}
        curve.append({"steps": state.steps, "seconds": round(time.process_time()), **figures})
        print(curve[-1], flush=True)
        return result.success_rate >= target

    settings = {"seed": seed, "backend": backend, "steps": steps, "logdir": logdir, "eval_every": None}
    run = goalrl.train(kind, env_kwargs=looks, callback=judge, progress=False, **settings)
    env.close()
    return {**curve[-1], "bytes_per_step": bytes_per_transition(run.replay.env_spec), "curve": curve}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", choices=BACKENDS, default="torch")
    parser.add_argument("--target", type=float, default=0.6)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--logdir")
    arguments = parser.parse_args()
    result = solve(**vars(arguments))
    stored = RESULTS / "pictures.json"
    runs = json.loads(stored.read_text())["runs"] if stored.exists() else {}
    runs[f"{arguments.task}, seed {arguments.seed}, {arguments.backend}"] = result
    write("pictures", {name: run["curve"][-1] for name, run in runs.items()}, runs=runs)


if __name__ == "__main__":
    main()
