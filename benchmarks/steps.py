"""The rate of whole SAC+HER steps on FetchPush-v4 at equal networks, batch and updates, and how far the limit is."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import SAC

import goalrl
from benchmarks import peer
from benchmarks.common import BACKENDS, in_processes, seconds_per_call, write

ENV, WIDTH, BATCH, STEPS, WARMUP = "FetchPush-v4", 256, 256, 500, 300
EQUAL = {
    "algo": "sac",
    "hidden_sizes": (WIDTH,) * 3,
    "batch_size": BATCH,
    "updates_per_step": 1,
    "actor_every": 1,
    "target_every": 1,
    "layer_normalization": False,
    "relative_goal": False,
    "averaging_rate": 1.0,
    "imitation": 0.0,
    "focus": 0.0,
    "approach_after": 0,
    "replay_k": 4,
    "strategy": "future",
}
"""As the peer has it: two critics, and the actor, the temperature and the targets updated in every step."""


def ours(backend: str, precision: str) -> dict[str, float]:
    seconds = {}
    settled = WARMUP + 50

    def note(state: Any) -> None:
        seconds[state.steps] = state.seconds

    options = {"steps": settled + STEPS, "warmup_steps": WARMUP, "eval_every": None, "progress": False}
    run = goalrl.train(ENV, backend=backend, precision=precision, callback=note, **options, **EQUAL)
    batch = run.replay.sample(BATCH)
    update = seconds_per_call(lambda: run.agent.train(None, batch), 20)
    return {"step_ms": 1000 * (seconds[run.steps] - seconds[settled]) / STEPS, "update_ms": 1000 * update}


def products_ms() -> float:
    """The 256x256 products of one update alone, at the best rate that NumPy's BLAS reaches on one of them.

    Each network has two. They run 8 times forwards (the actor twice, the critics twice, their targets once), 5
    times backwards for the inputs (the actor once, the critics twice) and 3 times for the weights.
    """
    inputs, weights = np.ones((BATCH, WIDTH), np.float32), np.ones((WIDTH, WIDTH), np.float32)
    return 1000 * 2 * (8 + 5 + 3) * seconds_per_call(lambda: inputs @ weights, 200)


def main() -> None:
    settings = {"batch_size": BATCH, "policy_kwargs": {"net_arch": [WIDTH] * 3}}
    peer_seconds, threads = peer.fastest_threads(SAC, ENV, settings, steps=STEPS // 2)
    limit = products_ms()
    summary: dict[str, Any] = {"peer": {"step_ms": round(1000 * peer_seconds, 2), "threads": threads}}
    summary["products_alone_ms"] = round(limit, 2)
    cases = [(backend, precision) for backend in BACKENDS for precision in ("float32", "auto")]
    for case, times in zip(cases, in_processes(partial(ours, *case) for case in cases), strict=True):
        times["times_the_peers_rate"] = 1000 * peer_seconds / times["step_ms"]
        times["share_of_update_in_float32_products"] = limit / times["update_ms"]
        summary[" ".join(case)] = {name: round(value, 2) for name, value in times.items()}
    write("steps", summary)


if __name__ == "__main__":
    main()
