"""Exported files beside their policies: `python -m benchmarks.exports PART...`. See docs/export.md.

Each part trains a run in `runs/exports`, unless one is there, and plays the same episodes with both.
"""

import argparse
import functools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import goalrl
from benchmarks.camera_envs import Fetcher
from benchmarks.common import EPISODES, EVALUATION_SEED, RESULTS, write
from goalrl.envs.tasks.point_reach import SPEED

QUIET = {"eval_every": None, "progress": False, "threads": 1, "backend": "torch"}


class Carrier(Fetcher):
    """The hand begins on the puck."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self._puck = self._hand.copy()
        return self._observe(), {}


class Exported:
    """A control loop's use of the file."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session, self.seconds = onnxruntime.InferenceSession(path, options), []
        self.shapes = {each.name: each.shape for each in self.session.get_inputs()}
        self.reset()

    def reset(self, do_resets: object = None) -> None:
        self.memory = {"memory": np.zeros((1, self.shapes["memory"][1]), np.float32)} if "memory" in self.shapes else {}

    def get_action(self, observation: dict, deterministic: bool = True) -> tuple[np.ndarray, dict]:
        start = time.process_time()
        inputs = {key: observation[key][None] for key in self.shapes if key != "memory"}
        action, *memory = self.session.run(None, inputs | self.memory)
        self.memory = dict(zip(self.memory, memory, strict=True))
        self.seconds.append(time.process_time() - start)
        return action[0], {}


def train(logdir: Path, env: Any = None, **settings: Any) -> None:
    if not logdir.exists():
        goalrl.train(env, logdir=logdir, **settings, **QUIET)


def compare(logdir: Path, env: Any, **options: Any) -> dict[str, Any]:
    start = time.process_time()
    goalrl.export(logdir, path := logdir / "policy.onnx")
    seconds, policy, exported = time.process_time() - start, goalrl.load_policy(logdir), Exported(path)
    own, file = (
        goalrl.evaluate(each, env, episodes=EPISODES, seed=EVALUATION_SEED, **options).any_success_rate
        for each in (policy, exported)
    )
    return {"stages": policy.stages.names, "policy": own, "file": file, "export_seconds": round(seconds, 1)} | {
        "kilobytes": round(path.stat().st_size / 1000),
        "step_us": round(1e6 * np.median(exported.seconds)),
    }


def maze(logdir: Path) -> dict[str, Any]:
    from benchmarks.mazes import EPISODIC, LARGE, reached

    train(logdir, LARGE, env_kwargs=EPISODIC, terminal_fn=reached, steps=12_000, seed=3)
    return compare(logdir, LARGE, env_kwargs=EPISODIC)


def camera(logdir: Path) -> dict[str, Any]:
    env = functools.partial(Carrier, 24)
    train(logdir, env, privileged_keys=("achieved_goal",), hidden_sizes=(64, 64), batch_size=64, steps=2500, seed=0)
    return compare(logdir, env)


def chunks(logdir: Path) -> dict[str, Any]:
    """From a log of a point that heads for one place after another."""
    generator, places, moves = np.random.default_rng(0), np.zeros((200, 41, 2), np.float32), []
    places[:, 0], goals = generator.uniform(-1, 1, (2, 200, 2))
    for step in range(40):
        goals = generator.uniform(-1, 1, (200, 2)) if step == 20 else goals
        moves.append(((goals - places[:, step]) / SPEED + generator.normal(0, 0.2, (200, 2))).clip(-1, 1))
        places[:, step + 1] = (places[:, step] + SPEED * moves[-1]).clip(-1, 1)
    log = {"observations": places[:, :-1], "actions": np.stack(moves, axis=1).astype(np.float32)}
    train(logdir, dataset=log, algo="guided_bc", hidden_sizes=(64, 64), batch_size=128, updates=1500, seed=0)
    return compare(logdir, "goalrl/PointReach-v0")


def recurrent(logdir: Path) -> dict[str, Any]:
    env = "goalrl/PointReach-v0"
    train(logdir, env, algo="recurrent_td3", hidden_sizes=(32,), batch_size=32, steps=2000, seed=0)
    return compare(logdir, env)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (maze, camera, chunks, recurrent)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--runs", type=Path, default=Path("runs/exports"), help="the folder of the runs")
    arguments, stored = parser.parse_args(), RESULTS / "exports.json"
    summary = json.loads(stored.read_text())["summary"] if stored.exists() else {}
    for name in arguments.parts:
        write("exports", summary := summary | {name: parts[name](arguments.runs / name)})
