"""Gathers figures between two writes to the logger."""

import collections

import numpy as np

from goalrl.goals.fields import DESIRED
from goalrl.goals.success import Outcomes, success_sign, success_signs
from goalrl.run.protocols import Logs, Metrics, Round
from goalrl.stepwise import FEWEST_IN_BULK, Flags, Indices, Numbers, count, listed, pick, size, total, with_room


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

    def add_logs(self, logs: Logs) -> None:
        for key, values in logs.items():
            if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.ndim == 1:
                self.add_each(key, values)
            else:
                for value in values[-1:] if getattr(values, "ndim", 1) > 1 else values:
                    self.add({key: value})

    def add_each(self, key: str, values: Numbers | Flags) -> None:
        self._sums[key] += total(values)
        self._counts[key] += size(values)

    def pop(self) -> dict[str, object]:
        """The figures since the last call."""
        result = {key: total / self._counts[key] for key, total in self._sums.items()} | self._latest
        for part in (self._sums, self._counts, self._latest):
            part.clear()
        return result


class EpisodeTracker:
    """Follows each env's rows: counts its episodes, and adds the figures of finished ones to `averages`."""

    def __init__(self, averages: Averages) -> None:
        self.begun: collections.Counter[int] = collections.Counter()
        self.worker_steps: collections.Counter[int] = collections.Counter()
        self.ends_unseen = False
        """Whether an episode has ended without a last row."""
        self._returns, self._is_open, self._outcomes = np.zeros(0), np.zeros(0, bool), Outcomes()
        self._goal_keys: list[str] | None = None
        self._averages = averages

    @property
    def lone_length(self) -> int | None:
        """The steps of the open episode so far, if the run has one env alone and is within an episode."""
        is_alone = len(self.begun) == 1 and self._is_open.any()
        return int(self._outcomes.lengths[self._is_open.argmax()]) if is_alone else None

    def add(self, round_: Round) -> int:
        """Gives the round's number of steps."""
        if round_.logs:
            self._averages.add_logs(round_.logs)
        if round_.left_out is not None:
            self.ends_unseen = True
            self._follow(round_.left_out, round_.worker)
        steps = self._follow(round_, round_.worker)
        if round_.worker is not None and steps:
            self.worker_steps[round_.worker] += steps
        return steps

    def _follow(self, round_: Round, worker: int | None) -> int:
        rows, is_first = round_.rows, round_.rows["is_first"]
        if self._goal_keys is None:
            self._goal_keys = [key for key in rows if key.partition("/")[0] == DESIRED]
        if len(is_first) < FEWEST_IN_BULK:
            for row, env in enumerate(round_.envs.tolist()):
                if is_first.item(row):
                    self._begin(round_, row, env)
                else:
                    self._step(round_, row, env, success_sign(round_.infos[row]), worker)
            return is_first.tolist().count(False)
        if firsts := count(is_first):
            self._begin(round_, is_first, round_.envs[is_first])
        if firsts < len(is_first):
            steps = np.flatnonzero(~is_first) if firsts else slice(None)
            self._step(round_, steps, round_.envs[steps], success_signs(round_.infos)[steps], worker)
        return len(is_first) - firsts

    def _begin(self, round_: Round, rows: Indices, envs: Indices) -> None:
        self.begun.update(indices := listed(envs))
        self._returns, self._is_open = (with_room(part, max(indices) + 1) for part in (self._returns, self._is_open))
        self._returns[envs], self._is_open[envs] = 0, True
        self._outcomes.begin(envs, self._goals(round_, rows))

    def _step(self, round_: Round, rows: Indices | slice, envs: Indices, signs: Indices, worker: int | None) -> None:
        self._returns[envs] += round_.rows["reward"][rows]
        self._outcomes.add(envs, self._goals(round_, rows), signs)
        if count(is_last := round_.rows["is_last"][rows]):
            self._finish(pick(envs, is_last), pick(round_.rows["is_terminal"][rows], is_last), worker)

    def _finish(self, envs: Indices, terminated: Flags, worker: int | None) -> None:
        self._is_open[envs] = False
        figures = {"return": self._returns[envs], "length": self._outcomes.lengths[envs]}
        is_flagged, success, any_success = self._outcomes.of(envs, terminated)
        if count(is_flagged):
            figures |= {"success": pick(success, is_flagged), "any_success": pick(any_success, is_flagged)}
        for prefix in ["episode/"] if worker is None else ["episode/", f"worker/{worker}/"]:
            for name, values in figures.items():
                self._averages.add_each(prefix + name, values)

    def _goals(self, round_: Round, rows: Indices | slice) -> list[np.ndarray]:
        return [round_.rows[key][rows] for key in self._goal_keys or ()]
