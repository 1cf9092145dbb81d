"""The rate of whole steps on FetchPush-v4: SAC with HER beside the peers', and the defaults beside a commit's."""

import argparse
import operator
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.commits import ROOT, extract
from benchmarks.common import BACKENDS, write
from benchmarks.turns import take_turns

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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", default="d4fd62e")
    parser.add_argument("--turns", type=int, default=20)
    args = parser.parse_args()
    theirs = {"batch_size": BATCH, "policy_kwargs": {"net_arch": [WIDTH] * 3}}
    peers = {name: (ROOT, theirs | {"peer": name}) for name in ("SB3", "SBX")}
    ours = {backend: (ROOT, EQUAL | {"backend": backend}) for backend in BACKENDS}
    ours["torch, bfloat16"] = ROOT, EQUAL | {"precision": "bfloat16"}
    with tempfile.TemporaryDirectory() as earlier:
        extract(args.against, Path(earlier), "goalrl")
        defaults = {"defaults": (ROOT, {}), args.against: (Path(earlier), {})}
        times = take_turns(peers | ours | defaults, args.turns)
    summary = {name: {"step_ms": round(median(each), 2)} for name, each in times.items()}
    for own, other in [*((own, name) for own in ours for name in peers), tuple(defaults)]:
        summary[own][f"times {other}"] = round(median(map(operator.truediv, times[other], times[own])), 2)
    write("steps", summary, turns=times)


if __name__ == "__main__":
    main()
