"""That each agent learns what it should, and fails where it should. Steps are measured here, and not time."""

import argparse
from functools import partial
from typing import Any

from benchmarks.common import BACKENDS, in_processes, solve, write

_REACH = {"env_id": "FetchReach-v4", "every": 500}
_BITS = {"env_id": "goalrl/BitFlip-v0", "every": 2500, "steps": 15_000, "env_kwargs": {"n_bits": 15}}
_MIRROR = {"env_id": "goalrl/MirrorReach-v0", "every": 1000, "target": 0.8, "steps": 10_000}
_POINT = {"env_id": "goalrl/PointReach-v0", "every": 500, "steps": 10_000}
GROUPS: dict[str, list[dict[str, Any]]] = {
    "reach": [{**_REACH, "steps": 4000, "seed": seed} for seed in range(3)]
    + [{**_REACH, "steps": 5000, "algo": algo} for algo in ("td3", "sac", "tqc")],
    "bits": [_BITS, {**_BITS, "replay_k": 0}],
    "maze": [{"env_id": "PointMaze_UMaze-v3", "every": 2500, "target": 0.8, "any_step": True, "steps": 50_000}],
    "pixels": [{**_POINT, "target": 0.8, "env_kwargs": {"images": True}}],
    "memory": [{**_MIRROR, "algo": "recurrent_td3"}, {**_MIRROR, "algo": "td3"}],
    "precision": [
        {**_POINT, "every": 100, "preset": "small", "precision": precision} for precision in ("float32", "bfloat16")
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--jobs", type=int, default=2, help="runs side by side, one thread each")
    arguments = parser.parse_args()
    for group in arguments.groups:
        cases = [{**case, "backend": backend} for case in GROUPS[group] for backend in BACKENDS]
        runs = in_processes((partial(solve, threads=1, **case) for case in cases), arguments.jobs)
        outcomes = [{**run["settings"], **{key: run[key] for key in ("solved", "success", "steps")}} for run in runs]
        write(f"learning-{group}", {"env": runs[0]["env"], "runs": outcomes}, runs=runs)


if __name__ == "__main__":
    main()
