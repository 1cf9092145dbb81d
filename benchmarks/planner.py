"""The planner with many envs: `python -m benchmarks.planner PART...`. See docs/planning.md. Times are CPU time."""

import argparse
import collections
import time
from typing import Any

import numpy as np

import goalrl
from benchmarks.batched import Points
from benchmarks.common import write
from goalrl.exploration.planner import Planner

QUIET = {"eval_every": None, "progress": False, "threads": 1, "backend": "torch"}


class Field(Points):
    """An open square, which takes 40 steps to cross."""

    max_episode_steps, stride = 100, 0.05

    def draw(self) -> None:
        self.point, self.goal = self.uniform(1), self.uniform(1)


class FromTheMiddle(Field):
    def draw(self) -> None:
        self.point, self.goal = self.uniform(0), self.uniform(1)


class Rooms(Field):
    """Two walls, with gaps at opposite ends, part the square."""

    def is_wall(self, points: np.ndarray) -> np.ndarray:
        x, y = points.T
        return (np.abs(np.abs(x) - 0.35) < 0.1) & (y * np.sign(x) < 0.5)

    def draw(self) -> None:
        super().draw()
        for points in (self.point, self.goal):
            points[self.is_wall(points), 0] = 0

    def move(self, strides: np.ndarray) -> None:
        before = self.point
        super().move(strides)
        self.point = np.where(self.is_wall(self.point)[:, None], before, self.point)


def verdicts() -> None:
    """Whether "auto" begins to plan, within 16,000 steps and at least 80 of each env. Later it may pause or stop."""
    found = {}
    for kind in (Field, FromTheMiddle, Rooms):
        for envs in (16, 64, 128, 1024):
            settings = {"steps": max(80 * envs, 16_000), "updates_per_step": 0.1 / envs, "hidden_sizes": (16,)}
            run = goalrl.train(kind(envs), callback=lambda state: state.agent.planning is True, **settings, **QUIET)
            found[f"{kind.__name__}({envs})"] = run.agent.planning
    write("planner-verdicts", found)


def intake() -> None:
    """With a 3x128 policy, and one update for every ten rounds."""
    spent: dict[str, float] = collections.defaultdict(float)

    def timed(name: str, method: Any) -> Any:
        def call(*arguments: Any) -> Any:
            start = time.process_time()
            result = method(*arguments)
            spent[name] += time.process_time() - start
            return result

        return call

    for name in ("read", "show"):
        setattr(Planner, name, timed(name, getattr(Planner, name)))
    summary = {}
    for envs, rounds, planning in ((1024, (100, 400), "auto"), (1024, (100, 400), False), (1, (1500, 3000), True)):
        marks: list[dict[str, float]] = []
        steps = [envs * each for each in rounds]

        def mark(state: Any, marks: list = marks, steps: list = steps) -> None:
            if len(marks) < 2 and state.steps >= steps[len(marks)]:
                marks.append({"round": time.process_time(), "read": spent["read"], "show": spent["show"]})

        settings = {"updates_per_step": 0.1 / envs, "batch_size": 256, "hidden_sizes": (128,) * 3, **QUIET}
        run = goalrl.train(Rooms(envs), steps=envs * (rounds[1] + 1), planning=planning, callback=mark, **settings)
        ms = {key: 1000 * (marks[1][key] - marks[0][key]) / (rounds[1] - rounds[0]) for key in marks[0]}
        summary[f"envs={envs}, planning={run.agent.planning}"] = {
            "steps_per_second": round(1000 * envs / ms["round"]),
            "landmarks": len(run.policy.stages["SubgoalPlanner"].graph) if run.agent.planning else 0,
            **{f"{key}_ms": round(value, 2) for key, value in ms.items()},
        }
    write("planner-intake", summary)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (verdicts, intake)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
