"""Regenerates the datasets of `benchmarks.datasets`. OGBench's follow the recipes that its authors published."""

import argparse
import functools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import ogbench  # noqa: F401
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

import goalrl
from benchmarks.common import in_processes
from benchmarks.datasets_obstacle import Obstacle
from goalrl.envs import GoalWrapper
from goalrl.envs.instances.making import make_env

MAZES = [f"pointmaze-{size}-{kind}-v0" for size in ("giant", "large", "medium") for kind in ("stitch", "navigate")]
CUBE, CUBES = "cube-single-play-v0", "cube-double-play-v0"
PUSH, ARM, OBSTACLE = "push-mixed", "arm-good", "obstacle-either-side"
_SHARE = 50
Episode = dict[str, np.ndarray]
"""Columns with a row for each observation. The last row's action is never used."""


class Point:
    """OGBench's point, moved as its env moves it. Away from the walls no force acts, so physics is left out there."""

    def __init__(self, size: str) -> None:
        self.env = gymnasium.make(f"pointmaze-{size}-v0", terminate_at_goal=False).unwrapped
        self.walls = self.env.maze_map.astype(bool).tolist()
        self.reach = float(self.env.model.geom("pointbody").size[0]) + 1e-3
        self.route = functools.cache(lambda *cells: self.env.get_oracle_subgoal(*map(self.env.ij_to_xy, cells)))

    def step(self, x: float, y: float, action: list[float]) -> list[float]:
        x, y, reach, data = x + 0.2 * action[0], y + 0.2 * action[1], self.reach, self.env.data
        top, left = self.env.xy_to_ij((x - reach, y - reach))
        bottom, right = self.env.xy_to_ij((x + reach, y + reach))
        if not (
            self.walls[top][left] or self.walls[top][right] or self.walls[bottom][left] or self.walls[bottom][right]
        ):
            return [x, y]
        data.qpos[:], data.qvel[:] = (x, y), 0
        mujoco.mj_step(self.env.model, data, nstep=self.env.frame_skip)
        return data.qpos.tolist()

    def check(self, observations: np.ndarray, actions: np.ndarray) -> None:
        """Hold an episode against the env's own steps."""
        for before, action, after in zip(observations, actions, observations[1:], strict=False):
            self.env.set_xy(before)
            np.testing.assert_allclose(self.env.step(action)[0], after, atol=1e-5)


def maze_episodes(size: str, kind: str) -> Iterator[Episode]:
    """A million steps: a unit vector towards the next cell on the way, plus noise of 0.5.

    `navigate` takes a new goal, never in a corridor, at each success. `stitch` has one goal, four cells away.
    """
    point = Point(size)
    env, walls = point.env, point.walls
    cells = [(int(i), int(j)) for i, j in np.argwhere(env.maze_map == 0)]
    corridors = ([True, True, False, False], [False, False, True, True])
    rooms = [
        (i, j)
        for i, j in cells
        if [walls[i - 1][j], walls[i + 1][j], walls[i][j - 1], walls[i][j + 1]] not in corridors
    ]
    length = 200 if kind == "stitch" else 2000 if size == "giant" else 1000
    for number in range(1_000_000 // length):
        start = cells[np.random.randint(len(cells))]
        ends = [cell for cell in cells if point.route(start, start)[1][cell] == 4] if kind == "stitch" else rooms
        end = ends[np.random.randint(len(ends))] if ends else start
        (x, y), goal = env.add_noise(env.ij_to_xy(start)), env.add_noise(env.ij_to_xy(end))
        observations, actions = [], []
        for noise in np.random.normal(0, 0.5, (length + 1, 2)).tolist():
            across, up = point.route(env.xy_to_ij((x, y)), end)[0].tolist()
            norm = ((across - x) ** 2 + (up - y) ** 2) ** 0.5 + 1e-6
            action = [min(max(way / norm + more, -1), 1) for way, more in zip((across - x, up - y), noise, strict=True)]
            observations.append((x, y))
            actions.append(action)
            x, y = point.step(x, y, action)
            if kind == "navigate" and (x - goal[0]) ** 2 + (y - goal[1]) ** 2 <= 1:
                end = rooms[np.random.randint(len(rooms))]
                goal = env.add_noise(env.ij_to_xy(end))
        episode = {"observations": np.array(observations), "actions": np.array(actions)}
        if number % 200 == 0:
            point.check(**episode)
        yield episode


def cube_episodes(cubes: str, folder: Path, count: int) -> Iterator[Episode]:
    """Episodes of 1,000 steps, in which the package's scripted controller moves a cube to one place after another.

    Simulating them takes long, so every core takes shares of them, and each share is kept once it is done.
    """
    (kept := folder / f"cube-{cubes}-play-v0.shares").mkdir(parents=True, exist_ok=True)
    paths = [kept / f"{first}.npz" for first in range(0, count, _SHARE)]
    due = [functools.partial(_write_share, cubes, path) for path in paths if not path.exists()]
    in_processes(due, jobs=os.cpu_count() or 1)
    for share in (dict(np.load(path)) for path in paths):
        yield from ({key: values[number] for key, values in share.items()} for number in range(_SHARE))


def _write_share(cubes: str, path: Path) -> None:
    env = gymnasium.make(f"cube-{cubes}-v0", terminate_at_goal=False, mode="data_collection").unwrapped
    env.pre_step = lambda: None  # It only notes the state before a step, for the info.
    oracle = CubePlanOracle(env=env, noise=0.1, noise_smoothing=0.5)
    observations, actions = [], []
    for number in range(int(path.stem), int(path.stem) + _SHARE):
        np.random.seed(number)
        observation, info = env.reset(seed=number)
        stacking = 0.0 if cubes == "single" else np.random.uniform(0, 0.25)
        oracle.reset(observation, info)
        for _ in range(1001):
            observations.append(observation)
            actions.append(np.clip(oracle.select_action(observation, info), -1, 1))
            observation, _, _, _, info = env.step(actions[-1])
            if oracle.done:
                oracle.reset(*env.set_new_target(p_stack=stacking))
    observations, actions = (np.array(rows, np.float32).reshape(_SHARE, 1001, -1) for rows in (observations, actions))
    np.savez(unfinished := path.with_suffix(".unfinished.npz"), observations=observations, actions=actions)
    unfinished.rename(path)


def played(env: gymnasium.Env, act: Callable[[dict], np.ndarray], seed: int) -> Episode:
    observations, actions, ended = [env.reset(seed=seed)[0]], [], False
    while not ended:
        actions.append(np.clip(act(observations[-1]), -1, 1))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        observations.append(observation)
        ended = terminated or truncated
    columns = {f"observations/{key}": np.array([each[key] for each in observations]) for key in observations[0]}
    return columns | {"actions": np.array([*actions, actions[-1]])}


def push_episodes() -> Iterator[Episode]:
    """Of 2,000 episodes, a tenth come from a trained policy with noise of 0.2, and the rest are random."""
    run = goalrl.train("FetchPush-v4", steps=100_000, target_success=0.9, eval_every=10_000, seed=1000, threads=1)
    env = make_env("FetchPush-v4")

    def skilled(observation: dict) -> np.ndarray:
        return run.policy.get_action(observation, deterministic=True)[0] + np.random.normal(0, 0.2, 4)

    for number in range(2000):
        yield played(env, (lambda _: np.random.uniform(-1, 1, 4)) if number % 10 else skilled, 2**31 + number)


def make_arm() -> gymnasium.Env:
    """Reacher, whose actions are torques. It succeeds if its tip ends within 2 cm of the target."""
    return GoalWrapper(
        "Reacher-v5",
        observation=[0, 1, 2, 3, 6, 7],
        achieved_goal=lambda seen: seen[4:6] + seen[8:10],
        desired_goal=slice(4, 6),
        tolerance=0.02,
    )


def arm_episodes() -> Iterator[Episode]:
    """100 episodes of a PD controller on the joint angles that reach the target, with noise of 0.05."""

    def control(observation: dict) -> np.ndarray:
        seen, (x, y) = observation["observation"], observation["desired_goal"]
        elbow = np.arccos(np.clip((x * x + y * y - 0.1**2 - 0.11**2) / (2 * 0.1 * 0.11), -0.98, 1))
        shoulder = np.arctan2(y, x) - np.arctan2(0.11 * np.sin(elbow), 0.1 + 0.11 * np.cos(elbow))
        error = np.array([shoulder, elbow]) - np.arctan2(seen[2:4], seen[:2])
        error[0] = (error[0] + np.pi) % (2 * np.pi) - np.pi
        return 0.5 * error - 0.09 * seen[4:] + np.random.normal(0, 0.05, 2)

    env = make_arm()
    return (played(env, control, 2**31 + number) for number in range(100))


def obstacle_episodes() -> Iterator[Episode]:
    """200 demonstrations with noise of 0.1. Each passes on the side that a coin chose, wherever it starts and ends."""
    env = Obstacle()
    for number in range(200):
        side, margin = np.random.choice([-1, 1]), np.random.uniform(0.15, 0.3)
        yield played(env, functools.partial(env.demonstrate, side * (env.HALF_WIDTH + margin)), 2**31 + number)


def regenerate(name: str, folder: Path) -> Path:
    """A dataset's file, which is made if it is not there."""
    path = folder / f"{name}.npz"
    if not path.exists():
        began = time.perf_counter()
        np.random.seed(0)  # The envs and controllers draw on NumPy's global generator.
        recipes = {PUSH: push_episodes, ARM: arm_episodes, OBSTACLE: obstacle_episodes}
        recipes |= {cube: functools.partial(cube_episodes, cube.split("-")[1], folder, 1000) for cube in (CUBE, CUBES)}
        episodes = list(recipes[name]() if name in recipes else maze_episodes(*name.split("-")[1:3]))
        columns = {key: np.concatenate([each[key] for each in episodes], dtype=np.float32) for key in episodes[0]}
        terminals = np.concatenate([np.arange(len(each["actions"]))[::-1] == 0 for each in episodes])
        folder.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **columns, terminals=terminals)
        print(f"{name}: {len(terminals):,} rows in {time.perf_counter() - began:.0f} s", flush=True)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*MAZES, OBSTACLE, ARM, PUSH, CUBE, CUBES])
    arguments = parser.parse_args()
    for name in arguments.names:
        regenerate(name, arguments.folder)


if __name__ == "__main__":
    main()
