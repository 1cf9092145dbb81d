"""Gathers figures between two writes to the logger."""

import collections
from typing import Any

import numpy as np

from goalrl.goals.fields import read_success
from goalrl.run.protocols import Arrival, Metrics


def is_scalar(value: Any) -> bool:
    return isinstance(value, float | int) or (np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf")


def prefixed(prefix: str, metrics: Metrics) -> dict[str, Any]:
    return {prefix + key: value for key, value in metrics.items()}


class Averages:
    """The mean of each scalar, and the latest of everything else."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._counts: dict[str, int] = collections.defaultdict(int)
        self._latest: dict[str, Any] = {}

    def add(self, metrics: Metrics, prefix: str = "") -> None:
        for name, value in metrics.items():
            key = prefix + name
            if is_scalar(value):
                self._sums[key] += float(value)
                self._counts[key] += 1
            else:
                self._latest[key] = value

    def pop(self) -> dict[str, Any]:
        """The figures since the last call."""
        result = {key: total / self._counts[key] for key, total in self._sums.items()} | self._latest
        for part in (self._sums, self._counts, self._latest):
            part.clear()
        return result


class EpisodeTracker:
    """Follows each env's rows: counts its episodes, and adds the figures of finished ones to `averages`."""

    def __init__(self, averages: Averages) -> None:
        self.begun: dict[int, int] = {}
        self.open: dict[int, dict[str, float]] = {}
        self.worker_steps: collections.Counter[int] = collections.Counter()
        self._averages = averages

    def add(self, arrival: Arrival) -> None:
        row, env, info, logs, worker = arrival
        if logs:
            self._averages.add(logs)
        if row["is_first"]:
            self.begun[env] = self.begun.get(env, 0) + 1
            self.open[env] = {"return": 0.0, "length": 0}
            return
        episode = self.open[env]
        episode["return"] += float(row["reward"])
        episode["length"] += 1
        success = read_success(info)
        if success is not None or "success" in episode:
            episode["success"] = bool(success)
            episode["any_success"] = bool(success or episode.get("any_success"))
        if worker is not None:
            self.worker_steps[worker] += 1
        if row["is_last"]:
            self._averages.add(self.open.pop(env), "episode/")
            if worker is not None:
                self._averages.add(episode, f"worker/{worker}/")
