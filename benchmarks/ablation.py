"""Success at a fixed budget, with each addition to textbook HER switched off in turn."""

import argparse
from functools import partial

import goalrl
from benchmarks.common import EPISODES, EVALUATION_SEED, in_processes, write

SEEDS = (6, 7)
SWITCHES = {
    "foresight": 0,
    "smooth_critic": False,
    "focus": 0,
    "imitation": 0,
    "strategy": "future",
    "layer_normalization": False,
    "approach_after": 0,
    "relative_goal": False,
    "hold_probability": 0,
    "actor_every": 1,
    "averaging_rate": 1,
    "nearing": 0,
}
TASKS = {
    "push": ("FetchPush-v4", 25_000, [*SWITCHES]),
    "pick": (
        "FetchPickAndPlace-v4",
        40_000,
        ["approach_after", "relative_goal", "hold_probability", "actor_every", "averaging_rate"],
    ),
    "hand": ("HandReach-v3", 30_000, ["relative_goal", "averaging_rate", "nearing"]),
    "maze": ("PointMaze_Large-v3", 12_000, ["relative_goal", "averaging_rate"]),
}
"""An env, its budget, and what is switched off. The later ones take up what makes no clear difference to pushing."""


def success(env: str, **settings: object) -> float:
    run = goalrl.train(env, threads=1, eval_every=None, progress=False, **settings)
    rate = goalrl.evaluate(run.policy, env, episodes=EPISODES, seed=EVALUATION_SEED).success_rate
    print(env, settings, rate, flush=True)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    arguments = parser.parse_args()
    env, steps, names = TASKS[arguments.task]
    cases = {"defaults": {}} | {f"{name}={SWITCHES[name]}": {name: SWITCHES[name]} for name in names}
    calls = (partial(success, env, steps=steps, seed=seed, **case) for case in cases.values() for seed in SEEDS)
    rates = iter(in_processes(calls, arguments.jobs))
    summary = {label: [next(rates) for _ in SEEDS] for label in cases}
    write(f"ablation-{arguments.task}", summary, env=env, steps=steps, seeds=SEEDS)


if __name__ == "__main__":
    main()
