"""Success on FetchPush-v4 at a fixed budget, with each addition to textbook HER switched off in turn."""

import argparse
from functools import partial

import goalrl
from benchmarks.common import EPISODES, EVALUATION_SEED, in_processes, write

ENV, STEPS, SEEDS = "FetchPush-v4", 25_000, (6, 7)
SWITCHES = {
    "foresight": 0,
    "nearing": 0,
    "smooth_critic": False,
    "approach_after": 0,
    "focus": 0,
    "imitation": 0,
    "strategy": "future",
    "relative_goal": False,
    "hold_probability": 0,
    "layer_normalization": False,
    "actor_every": 1,
    "averaging_rate": 1,
}


def success(**settings: object) -> float:
    run = goalrl.train(ENV, steps=STEPS, threads=1, eval_every=None, progress=False, **settings)
    rate = goalrl.evaluate(run.policy, ENV, episodes=EPISODES, seed=EVALUATION_SEED).success_rate
    print(settings, rate, flush=True)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    cases = {"defaults": {}} | {f"{name}={value}": {name: value} for name, value in SWITCHES.items()}
    calls = (partial(success, seed=seed, **settings) for settings in cases.values() for seed in SEEDS)
    rates = iter(in_processes(calls, parser.parse_args().jobs))
    write("ablation", {label: [next(rates) for _ in SEEDS] for label in cases}, steps=STEPS, seeds=SEEDS)


if __name__ == "__main__":
    main()
