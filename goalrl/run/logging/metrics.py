"""Gathers figures between two writes to the logger."""

import collections

import numpy as np

from goalrl.goals.fields import Info
from goalrl.goals.success import EpisodeSuccess
from goalrl.rows import Row
from goalrl.run.protocols import Arrival, Metrics
from goalrl.run.stepping import LEFT_OUT
from goalrl.spaces.reading import EnvResult


def is_scalar(value: object) -> bool:
    return isinstance(value, float | int) or ((array := np.asarray(value)).ndim == 0 and array.dtype.kind in "biuf")


def number(value: object) -> float:
    """A scalar as a float. Python's own numbers skip NumPy, since every update brings several."""
    return float(value if isinstance(value, float | int) else np.asarray(value))


def as_frames(array: np.ndarray) -> np.ndarray | None:
    """An image or a video as uint8 `[T, H, W, C]`, or None if the array is neither. Floats run from 0 to 1."""
    has_channels = array.ndim in (3, 4) and array.shape[-1] in (1, 3, 4)
    if array.dtype.kind not in "biuf" or not array.size or not (array.ndim == 2 or has_channels):
        return None
    if array.dtype != np.uint8:
        scale = 1.0 if array.dtype.kind in "iu" else 255.0
        array = np.clip(np.nan_to_num(array * scale), 0, 255).astype(np.uint8)
    return array if array.ndim == 4 else np.atleast_3d(array)[None]


def prefixed(prefix: str, metrics: Metrics) -> dict[str, object]:
    return {prefix + key: value for key, value in metrics.items()}


class Averages:
    """The mean of each scalar, and the latest of everything else."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._counts: dict[str, int] = collections.defaultdict(int)
        self._latest: dict[str, object] = {}

    def add(self, metrics: Metrics, prefix: str = "") -> None:
        for name, value in metrics.items():
            key = prefix + name
            if is_scalar(value):
                self._sums[key] += number(value)
                self._counts[key] += 1
            else:
                self._latest[key] = value

    def pop(self) -> dict[str, object]:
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
        self.ends_unseen = False
        """Whether an episode has ended without a last row."""
        self._outcomes: dict[int, EpisodeSuccess] = {}
        self._averages = averages

    def add(self, arrival: Arrival) -> None:
        row, env, info, logs, worker = arrival
        if logs:
            self._averages.add(logs)
        if row["is_first"]:
            if isinstance(last := info.get(LEFT_OUT), EnvResult) and env in self.open:
                self.ends_unseen = True
                self._step(env, None, last.reward, last.info, last.terminated)
                self._finish(env, worker)
            self.begun[env] = self.begun.get(env, 0) + 1
            self.open[env], self._outcomes[env] = {"return": 0.0, "length": 0}, EpisodeSuccess(row)
            return
        self._step(env, row, float(row["reward"]), info, bool(row["is_terminal"]))
        if worker is not None:
            self.worker_steps[worker] += 1
        if row["is_last"]:
            self._finish(env, worker)

    def _step(self, env: int, row: Row | None, reward: float, info: Info, terminated: bool) -> None:
        self.open[env]["return"] += float(reward)
        self.open[env]["length"] += 1
        self._outcomes[env].add(row, info, terminated)

    def _finish(self, env: int, worker: int | None) -> None:
        episode, outcome = self.open.pop(env), self._outcomes.pop(env)
        if outcome.success is not None:
            episode |= {"success": outcome.success, "any_success": bool(outcome.any_success)}
        self._averages.add(episode, "episode/")
        if worker is not None:
            self._averages.add(episode, f"worker/{worker}/")
