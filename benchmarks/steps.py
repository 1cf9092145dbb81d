"""The rate of whole SAC+HER steps on FetchPush-v4, with networks, batches and updates equal to the peers'."""

from functools import partial

from benchmarks import peer
from benchmarks.common import BACKENDS, write
from benchmarks.cost import ROUNDS, medians, timed_run

WIDTH, BATCH = 256, 256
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
    "precision": "float32",
}
"""As the peers have it: two critics, and the actor, the temperature and the targets updated in every step."""


def main() -> None:
    settings = {"batch_size": BATCH, "policy_kwargs": {"net_arch": [WIDTH] * 3}}
    cases = {name: partial(peer.cost_of_a_step, name, "SAC", "FetchPush-v4", settings, 300) for name in peer.NAMES}
    ours = {backend: EQUAL | {"backend": backend} for backend in BACKENDS}
    ours |= {f"{name}, bfloat16": each | {"precision": "bfloat16"} for name, each in ours.items()}
    cases |= {name: partial(timed_run, steps=1500, **each) for name, each in ours.items()}
    rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]
    summary = {name: medians([each[name] for each in rounds]) for name in cases}
    for own in ours:
        for name in peer.NAMES:
            summary[own][f"times {name}"] = round(summary[name]["step_ms"] / summary[own]["step_ms"], 2)
    write("steps", summary, rounds=rounds)


if __name__ == "__main__":
    main()
