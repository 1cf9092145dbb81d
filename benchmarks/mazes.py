"""Far goals with the defaults: `python -m benchmarks.mazes PART...`. See docs/planning.md.

Each run has one thread, and times are CPU seconds. Seeds 3 and 4 run on PyTorch, and seed 5 on TensorFlow.
"""

import argparse
import time
from typing import Any

import numpy as np
from gymnasium_robotics.envs.maze.maps import LARGE_MAZE

import goalrl
from benchmarks.common import EPISODES, EVALUATION_SEED, RESULTS, Judge, write
from goalrl.envs.instances.making import make_env
from goalrl.outputs.mapping import draw_map

SEEDS = {3: "torch", 4: "torch", 5: "tf"}
LARGE, EPISODIC = "PointMaze_Large-v3", {"continuing_task": False}
CORNERS = {(7, 1): "r", (7, 10): "g"}
"""A corner, and the cell that is furthest from it."""
CORNER_MAP = [[CORNERS.get((y, x), cell) for x, cell in enumerate(row)] for y, row in enumerate(LARGE_MAZE)]
POINT_TASKS = {
    "large, episodic": (LARGE, EPISODIC, 0.95, 30_000),
    "large, continuing": (LARGE, {}, 0.95, 30_000),
    "medium, episodic": ("PointMaze_Medium-v3", EPISODIC, 0.95, 30_000),
    "medium, continuing": ("PointMaze_Medium-v3", {}, 0.95, 30_000),
    "large, from a corner": (LARGE, EPISODIC | {"maze_map": CORNER_MAP}, 0.9, 60_000),
}
QUIET = {"eval_every": None, "progress": False, "threads": 1}


def reached(achieved: np.ndarray, desired: np.ndarray, info: object) -> np.ndarray:
    """The episodic mazes' own `compute_terminated`, but for batches too. It saves time, and changes no result."""
    return np.linalg.norm(achieved - desired, axis=-1) <= 0.45


def solve(env: str, env_kwargs: dict, target: float, steps: int, seed: int, every: int = 5000, **more: Any) -> dict:
    """Train until `target` of 100 episodes succeed at some step."""
    judge, start = Judge(env, every, target, True, **env_kwargs), time.process_time()

    def callback(state: Any) -> bool:
        nonlocal start
        paused = time.process_time()
        is_done = judge(state.agent.policy_network, state.steps, paused - start)
        start += time.process_time() - paused
        return is_done

    more |= {"terminal_fn": reached} if env_kwargs.get("continuing_task") is False else {}
    settings = {"env_kwargs": env_kwargs, "steps": steps, "seed": seed, "backend": SEEDS[seed], **QUIET, **more}
    run = goalrl.train(env, callback=callback, **settings)
    result = {"seed": seed, "backend": SEEDS[seed], **run.agent.run_outcome(), **judge.result()}
    print(env, {key: value for key, value in result.items() if key != "curve"}, flush=True)
    return result


def summary(runs: dict[str, list[dict]]) -> dict:
    return {name: [[run["steps"], run["success"]] for run in each] for name, each in runs.items()}


def point() -> None:
    runs: dict[str, list[dict]] = {}
    for seed in SEEDS:
        for name, task in POINT_TASKS.items():
            runs.setdefault(name, []).append(solve(*task, seed))
            write("mazes-point", summary(runs), runs=runs)


def grid() -> None:
    runs = {"auto": [solve("goalrl/Maze-v0", {}, 0.9, 30_000, seed) for seed in SEEDS]}
    steps = max(run["steps"] for run in runs["auto"])
    # With a target of 0, the judge plays all its episodes.
    runs["off"] = [solve("goalrl/Maze-v0", {}, 0, steps, seed, steps, planning=False) for seed in SEEDS]
    write("mazes-grid", summary(runs), runs=runs)


def push() -> None:
    """Where "auto" stays off, the run is the one that `planning=False` gives."""
    runs = []
    for seed, backend in SEEDS.items():
        settings = {"steps": 1200, "seed": seed, "backend": backend, **QUIET}
        auto, off = (goalrl.train("FetchPush-v4", planning=planning, **settings) for planning in ("auto", False))
        np.testing.assert_equal(auto.agent.save()["networks"], off.agent.save()["networks"])
        runs.append({"seed": seed, "backend": backend, "planning": auto.agent.planning, "same_weights": True})
    write("mazes-push", {"steps": 1200, "runs": runs})


def ant() -> None:
    runs: dict[str, list[dict]] = {"umaze": []}
    for seed in (3, 5):
        runs["umaze"].append(solve("AntMaze_UMaze-v5", {}, 0.8, 200_000, seed, 20_000))
        write("mazes-ant", summary(runs), runs=runs)


def peer() -> None:
    """SAC with HER on the large maze, continuing, at our budget and with networks of our size."""
    import torch
    from stable_baselines3 import SAC

    from benchmarks.peer import HER, Policy

    torch.set_num_threads(1)
    settings = {"learning_rate": 1e-3, "learning_starts": 1000, "batch_size": 256, "gamma": 0.99}
    settings |= {"policy_kwargs": {"net_arch": [128, 128, 128]}}
    start = time.process_time()
    model = SAC("MultiInputPolicy", make_env(LARGE), seed=0, **HER, **settings).learn(30_000)
    seconds = round(time.process_time() - start)
    result = goalrl.evaluate(Policy(model), LARGE, episodes=EPISODES, seed=EVALUATION_SEED)
    write("mazes-peer", {"steps": 30_000, "seconds": seconds, "success": result.any_success_rate}, settings=settings)


def cost() -> None:
    """The share of a step that goes to the planner, early in a run and ten times later. Also draws the run's map."""
    import tempfile

    from goalrl.exploration.planner import Planner

    spent, marks = [0.0], {}

    class Timed(Planner):
        pass

    def timed(method: Any) -> Any:
        def call(*arguments: Any) -> Any:
            start = time.process_time()
            result = method(*arguments)
            spent[0] += time.process_time() - start
            return result

        return call

    for name in ("read", "equip", "show", "adjust", "_soon", "_beside"):
        setattr(Timed, name, timed(getattr(Planner, name)))

    def mark(state: Any) -> None:
        if state.steps in (2000, 4000, 20_000, 40_000):
            marks[state.steps] = np.array([time.process_time(), spent[0]])

    with tempfile.TemporaryDirectory() as logdir:
        settings = {"steps": 40_000, "logdir": logdir, "save_every": None, **QUIET}
        goalrl.train(LARGE, explorers=lambda usual: [*usual, Timed(is_forced=False)], callback=mark, **settings)
        draw_map(logdir, RESULTS / "maze.png", start=[-4.5, -3], goal=[4.5, -3])
    spans = {f"{step} to {2 * step}": (marks[2 * step] - marks[step]) / step * 1e6 for step in (2000, 20_000)}
    write("mazes-cost", {name: {"step_us": round(a), "planner_us": round(b)} for name, (a, b) in spans.items()})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (point, grid, push, ant, peer, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
