"""What the running average of the policy gives. Training never reads it, so one run measures both policies."""

import statistics
from typing import Any

import goalrl
from benchmarks.common import EPISODES, EVALUATION_SEED, write

SEEDS = (6, 7)
TASKS = {
    "FetchPush-v4": range(22_000, 40_001, 2000),
    "HandReach-v3": range(22_000, 40_001, 2000),
}
"""The steps at which both are played, on the same episodes."""


def compare(env: str, marks: range, seed: int) -> dict[str, Any]:
    rates: dict[str, list[float]] = {"averaged": [], "trained": []}

    def play(state: Any) -> None:
        if state.steps in marks:
            episodes = {"episodes": EPISODES, "seed": EVALUATION_SEED + state.steps}
            for name, policy in (("averaged", state.agent.policy_network), ("trained", state.agent.actor)):
                rates[name].append(goalrl.evaluate(policy, env, **episodes).success_rate)

    goalrl.train(env, steps=marks[-1], seed=seed, threads=1, eval_every=None, progress=False, callback=play)
    result = {"env": env, "seed": seed, "steps": list(marks), **rates}
    print(result, flush=True)
    return result


def main() -> None:
    runs = [compare(env, marks, seed) for seed in SEEDS for env, marks in TASKS.items()]
    summary = {
        f"{run['env']}, seed {run['seed']}": {
            name: round(statistics.mean(run[name]), 3) for name in ("averaged", "trained")
        }
        for run in runs
    }
    write("averaging", summary, runs=runs)


if __name__ == "__main__":
    main()
