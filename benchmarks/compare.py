"""Do two commits learn the same? `python -m benchmarks.compare [COMMIT [COMMIT]]`

Makes short seeded runs with each, and compares the weights and the actions bit for bit. The first commit is HEAD unless
you name one, and the second is the work tree. The status is 1 if anything differs.
"""

import argparse
import hashlib
import importlib.metadata
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commits import ROOT, call_at, git

_POINT = {"env": "goalrl/PointReach-v0", "steps": 200, "warmup_steps": 100, "batch_size": 32}
RUNS: dict[str, dict[str, Any]] = {
    "ddpg": _POINT | {"algo": "ddpg"},
    "sac": _POINT | {"algo": "sac", "prioritized": True, "n_step": 3},
    "envs": _POINT | {"algo": "td3", "envs": 4},
    "images": _POINT | {"algo": "ddpg", "env_kwargs": {"images": True}, "steps": 110},
    "recurrent": _POINT | {"algo": "recurrent_td3", "hidden_dim": 8, "steps": 120},
    "dqn": _POINT | {"env": "goalrl/BitFlip-v0", "env_kwargs": {"n_bits": 4}},
    "planning": _POINT | {"env": "goalrl/Maze-v0", "planning": True, "warmup_steps": 300, "steps": 500},
    "ppo": {"env": _POINT["env"], "algo": "ppo", "steps": 128, "rollouts": 2, "rollout_length": 32, "batch_size": 32},
    "dataset": {"dataset": "log.npz", "updates": 50, "batch_size": 32},
}


def write_digests(output: str, backend: str, *names: str) -> None:
    """Runs in a process of its own, on the library of one commit, so it uses public names only."""
    import goalrl

    warnings.simplefilter("ignore")
    moves = np.random.default_rng(0).uniform(-1, 1, (20, 30, 2)).astype(np.float32)
    places, ends = 0.1 * (moves.cumsum(axis=1) - moves), np.tile(np.arange(30) == 29, 20)
    np.savez("log.npz", observations=places.reshape(-1, 2), actions=moves.reshape(-1, 2), terminals=ends)
    digests = {}
    for name in names:
        run = goalrl.train(**RUNS[name], backend=backend, hidden_sizes=(16, 16), eval_every=None, progress=False)
        digests[name] = {"weights": _digest(run.agent.get_weights()), "actions": _digest(_actions(run.policy))}
    Path(output).write_text(json.dumps(digests))


def _actions(policy: Any) -> np.ndarray:
    space = policy.env_spec.observation_space
    space.seed(0)
    policy.reset()
    return np.array([policy.get_action(space.sample(), deterministic=True)[0] for _ in range(20)])


def _digest(tree: object) -> str:
    """Of the arrays alone, in any order, so that renaming a weight changes nothing."""
    return hashlib.sha256(b"".join(sorted(np.asarray(leaf).tobytes() for leaf in _leaves(tree)))).hexdigest()[:12]


def _leaves(tree: object) -> Iterator[object]:
    if isinstance(tree, Mapping | list | tuple):
        for part in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _leaves(part)
    elif tree is not None:
        yield tree


def digests_at(commit: str | None, backend: str, names: list[str]) -> dict[str, dict[str, str]]:
    """Those of a commit are kept, by its library's contents, this file's, and the packages' versions."""
    packages = sorted(f"{each.name} {each.version}" for each in importlib.metadata.distributions())
    library = git("rev-parse", f"{commit}:goalrl") if commit else None
    key = hashlib.sha256(repr((library, backend, packages, Path(__file__).read_text())).encode()).hexdigest()[:16]
    cache = ROOT / git("rev-parse", "--git-common-dir").decode().strip() / "goalrl-compare" / f"{key}.json"
    found = json.loads(cache.read_text()) if cache.exists() else {}
    if missing := [name for name in names if name not in found]:
        with tempfile.TemporaryDirectory() as folder:
            call_at(commit, "benchmarks.compare:write_digests", output := Path(folder, "digests"), backend, *missing)
            found |= json.loads(output.read_text())
        if commit:
            cache.parent.mkdir(exist_ok=True)
            cache.write_text(json.dumps(found))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", nargs="?", default="HEAD")
    parser.add_argument("after", nargs="?")
    parser.add_argument("--backend", choices=("torch", "tf"), default="torch")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    args = parser.parse_args()
    before, after = (digests_at(commit, args.backend, args.runs) for commit in (args.before, args.after))
    changes = {name: [part for part in before[name] if before[name][part] != after[name][part]] for name in args.runs}
    for name, parts in changes.items():
        print(f"{name:10} {' and '.join(parts) + ' differ' if parts else 'equal'}")
    return int(any(changes.values()))


if __name__ == "__main__":
    sys.exit(main())
