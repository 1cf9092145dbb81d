"""Steps until the defaults solve goals of several objects. Each run replaces its earlier entry in the results."""

import argparse
import json
import time
from functools import partial
from typing import Any

import numpy as np

import goalrl
from benchmarks.common import EPISODES, EVALUATION_SEED, RESULTS, Judge, write
from benchmarks.pucks import LAYOUTS, Pucks
from goalrl.evaluation.episodes import episode_seeds

STACK, CUBE = "panda_gym:PandaStack-v3", 0.04
TASKS = {"2": (60_000, 0.9), "3": (250_000, 0.8), "4": (250_000, 0.8), "stack": (400_000, 0.8)}
"""By the number of pucks: the steps at most, and the aim."""


def true_stacks(policy: Any, env: Any) -> float:
    """The share of episodes that end with the second cube on the first. Two side by side may pass the env's test."""
    stacks = 0
    for seed in episode_seeds(seed=EVALUATION_SEED, episodes=EPISODES):
        seen, has_ended = env.reset(seed=seed)[0], False
        policy.reset()
        while not has_ended:
            seen, _, terminated, truncated, _ = env.step(policy.get_action(seen, deterministic=True)[0])
            has_ended = terminated or truncated
        gap = seen["achieved_goal"][3:] - seen["achieved_goal"][:3]
        stacks += np.abs(gap[:2]).max() < CUBE / 2 and abs(gap[2] - CUBE) < CUBE / 4
    return stacks / EPISODES


def solve(task: str, layout: str, seed: int, **settings: Any) -> dict[str, Any]:
    (steps, target), is_stack = TASKS[task], task == "stack"
    env = STACK if is_stack else partial(Pucks, int(task), layout)
    judge = Judge(env, 10_000 if is_stack else 5000, target)

    def is_solved(state: Any) -> bool:
        return state.steps >= 20_000 and judge(state.agent.policy_network, state.steps, time.process_time())

    run = goalrl.train(env, steps=steps, seed=seed, eval_every=None, progress=False, callback=is_solved, **settings)
    return judge.result() | ({"true_stacks": true_stacks(run.policy, judge.env)} if is_stack else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--layout", choices=LAYOUTS, default="flat", help="of the pucks' goal")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--logdir")
    arguments = parser.parse_args()
    name = "stack" if arguments.task == "stack" else f"{arguments.task} pucks, {arguments.layout}"
    result = solve(**vars(arguments), threads=1)
    earlier = json.loads(path.read_text())["runs"] if (path := RESULTS / "objects.json").exists() else {}
    runs = dict(sorted((earlier | {f"{name}, seed {arguments.seed}, {arguments.backend}": result}).items()))
    summary = {name: {key: run[key] for key in run if key != "curve"} for name, run in runs.items()}
    write("objects", summary, seconds="of CPU time, with imports and evaluation", runs=runs)


if __name__ == "__main__":
    main()
