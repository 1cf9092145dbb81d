"""Reading many runs: finding them, taking one metric from each, and joining those with equal settings."""

import array
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from goalrl.envs.instances.traces import agree
from goalrl.errors import UsageError, unknown
from goalrl.rows import State
from goalrl.run.checkpoints import RECORD, latest_checkpoint, step_of
from goalrl.run.logging.loggers import METRICS
from goalrl.settings import Role
from goalrl.stored import storage
from goalrl.stored.migrations import upgrade
from goalrl.training.fingerprints import ARGUMENTS, FINGERPRINT
from goalrl.training.plan import names_with
from goalrl.training.scheduled_evaluation import RETEST

Runs = storage.PathLike | Iterable[storage.PathLike]

TRIAL = "trial.json"
"""In which a sweep notes what it varied for a run, and how that ended."""
STEP, SECONDS = "step", "time/seconds"
_SUCCESS = "eval/success_rate"
USUAL_METRICS = {
    _SUCCESS: "Success rate",
    "episode/success": "Success rate in training",
    "eval/mean_return": "Return",
    "episode/return": "Return in training",
}
"""In order of preference."""
_INCIDENTAL = {*names_with(Role.INCIDENTAL)}
_OF_SPEED = {"backend", *names_with(Role.SPEED)}
"""These set runs apart only on an axis of time."""
_OF_THE_TASK = ("max_episode_length", "the env's spaces (a digest)", "the dataset", "the demonstrations")
"""Keys of a run's identity that its record may not tell."""
_SELF_EVIDENT = ("env", "algo", "folder")
_MOST_SETTINGS_IN_A_LABEL = 3


@dataclass(frozen=True)
class LoggedRun:
    """`curves` has `[2, points]` for each metric that was asked for and found. A run that never began has no record."""

    folder: Path
    record: State
    identity: State
    note: State
    """Empty, unless a sweep made the run."""
    curves: dict[str, np.ndarray]
    last_step: float
    """Of those at which one of the metrics was logged."""
    was_stopped: bool
    """By a callback."""

    @property
    def varied(self) -> State:
        return self.note.get("varied", {})

    def outcome(self, metric: str) -> str:
        """`"finished"`, `"failed"` or `"unfinished"`."""
        if self.note.get("failed"):
            return "failed"
        return "finished" if metric in self.curves and self._has_ended() else "unfinished"

    def final(self, metric: str) -> float:
        """The last value, or its retest."""
        (x, value), retest = self.curves[metric][:, -1], self.curves.get(RETEST)
        return retest[1, -1] if metric == _SUCCESS and retest is not None and retest[0, -1] == x else value

    def _has_ended(self) -> bool:
        if self.note.get("finished") or self.was_stopped:
            return True
        steps, target = self.record.get("steps", self.record.get("updates")), self.record.get("target_success")
        saved = latest_checkpoint(self.folder)
        if not isinstance(steps, int) or max(self.last_step, step_of(saved) if saved else 0) >= steps:
            return True
        return isinstance(target, float) and _SUCCESS in self.curves and self.curves[_SUCCESS][1, -1] >= target


@dataclass(frozen=True)
class Group:
    """Runs with equal settings, on one task. `names` are the settings that tell them from the others."""

    names: Mapping[str, object]
    runs: list[LoggedRun]

    @property
    def label(self) -> str:
        return ", ".join(f"{key}=" * (key not in _SELF_EVIDENT) + as_text(value) for key, value in self.names.items())

    def count(self, outcome: str, metric: str) -> int:
        return sum(run.outcome(metric) == outcome for run in self.runs)


def as_text(value: object) -> str:
    """A setting's value as the command line takes it."""
    if isinstance(value, str):
        return value
    return "none" if value is None else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def find_runs(runs: Runs, marks: Sequence[str] = (RECORD,)) -> list[Path]:
    """Each logdir with one of these files, once. A folder stands for those under it, `seed-2` before `seed-10`."""
    found: dict[Path, Path] = {}
    for folder in (Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)):
        is_run = any((folder / name).is_file() for name in (*marks, storage.INDEX))
        marked = [folder] if is_run else [path.parent for mark in marks for path in folder.rglob(mark)]
        inside = sorted(marked, key=_natural_order)
        if not inside:
            raise UsageError(f"{folder} holds no run. Give the logdir of a training run, or a folder of them.")
        found |= {path.resolve(): path for path in inside}
    if not found:
        raise UsageError("No run was given. Give the logdir of a training run, or a folder of them.")
    return list(found.values())


def _natural_order(path: Path) -> list[str | float]:
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", str(path)))]


def read_study(runs: Runs, x_key: str, metric: str | None) -> tuple[str, list[Group]]:
    """`metric`, or else the best of the usual ones that the most runs have, and all the runs, in groups."""
    candidates = [metric] if metric else list(USUAL_METRICS)
    found = [_read_run(folder, x_key, {*candidates, _SUCCESS, RETEST}) for folder in find_runs(runs, (RECORD, TRIAL))]
    chosen = max(candidates, key=lambda key: sum(key in run.curves for run in found))
    if not any(chosen in run.curves for run in found):
        logged = {key for run in found for line in logged_lines(run.folder) for key in line if _is_number(line[key])}
        if metric and (others := logged - {metric}):
            raise unknown("metric", metric, others)
        raise UsageError(
            f"There is nothing to draw or list: {found[0].folder} has logged no episode. Train for longer."
        )
    ignored = _INCIDENTAL if x_key == SECONDS else _INCIDENTAL | _OF_SPEED
    joined: dict[str, tuple[State, list[LoggedRun]]] = {}
    siblings = {run.folder.parent: run for run in found if run.note and run.record}
    for run in found:
        like = run if run.record else siblings.get(run.folder.parent, run)  # One that never began is like its fellows.
        settings = {key: _without_folders(value) for key, value in like.record.items() if key not in ignored}
        arguments = {f"env_kwargs.{name}": value for name, value in like.identity.get(ARGUMENTS, {}).items()}
        settings = like.varied | settings | arguments
        task = [like.identity.get(key) for key in _OF_THE_TASK]
        joined.setdefault(json.dumps([settings, task], sort_keys=True), (settings, []))[1].append(run)
    return chosen, _name_groups([(settings, part) for settings, alike in joined.values() for part in _by_play(alike)])


def _without_folders(value: object) -> object:
    """A record gives a file's place as seen from the run, which differs between runs at other depths."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    return re.sub(r"^\{logdir\}/(\.\./)*", "", value) if isinstance(value, str) else value


def _by_play(runs: list[LoggedRun]) -> list[list[LoggedRun]]:
    """Apart, where the same seed and actions gave other steps in their envs.

    An env that does not repeat does so every time. That is assumed where no two runs agree, each has its own seed,
    and their folders differ only in numbers.
    """
    parts: list[list[LoggedRun]] = []
    for run in runs:
        if (part := next((part for part in parts if _play_alike(part[0], run)), None)) is None:
            parts.append(part := [])
        part.append(run)
    is_one_setting = len({run.folder.parent for run in runs}) == 1 and all(run.note for run in runs)
    seeds = {run.record.get("seed") for run in runs}
    places = {re.sub(r"[\da-f]{6,}|\d+", "", str(run.folder.absolute())) for run in runs}
    return [runs] if is_one_setting or (len(parts) == len(runs) == len(seeds) and len(places) == 1) else parts


def _play_alike(*runs: LoggedRun) -> bool:
    traces = [run.identity.get(FINGERPRINT) for run in runs]
    return None in traces or agree(*map(np.array, traces))


def _read_run(folder: Path, x_key: str, y_keys: Iterable[str]) -> LoggedRun:
    try:
        note = upgrade("trial", storage.read_json(folder / TRIAL), folder / TRIAL) if (folder / TRIAL).is_file() else {}
        stored = {} if note and not (folder / RECORD).is_file() else storage.read_json(folder / RECORD)
    except storage.DamagedError as error:
        raise UsageError(f"{error} Restore it, or leave that run out.") from None
    stored = {"record": {}, "identity": {}} | stored
    if not all(isinstance(part, dict) for part in (stored["record"], stored["identity"], note.get("varied", {}))):
        raise UsageError(f"{folder / RECORD} or its {TRIAL} is damaged. Restore it, or leave that run out.")
    stored = upgrade("run", stored, folder / RECORD)
    record, identity, last_step = stored["record"], stored["identity"], 0
    # Packed as they are read, so that the files are never held whole.
    points = {key: array.array("d") for key in y_keys}
    for line in logged_lines(folder):
        for key in y_keys:
            if _is_number(line.get(key)) and _is_number(line.get(x_key)):
                points[key].extend((line[x_key], line[key]))
                last_step = line[STEP] if _is_number(line.get(STEP)) else last_step
    curves = {key: np.frombuffer(pairs).reshape(-1, 2).T for key, pairs in points.items() if pairs}
    env = record.get("dataset") if "updates" in record else record.get("env")
    named = record and record | {"env": env or identity.get("env")}
    return LoggedRun(folder, named, identity, note, curves, last_step, bool(stored.get("stopped")))


def logged_lines(folder: Path) -> Iterator[State]:
    if (folder / METRICS).is_file():
        with (folder / METRICS).open("rb") as file:
            for text in file:
                try:
                    yield dict(json.loads(text))
                except (ValueError, TypeError, RecursionError):  # A live or killed run may end in half a line.
                    continue


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def _name_groups(joined: Sequence[tuple[State, list[LoggedRun]]]) -> list[Group]:
    """By what a sweep varied, if that tells them apart. Else by the env, the algorithm and what else differs."""
    swept = [Group(runs[0].varied, runs) for _, runs in joined]
    if all(group.names for group in swept) and len({group.label for group in swept}) == len(swept):
        return swept
    everyone = [settings for settings, _ in joined]
    named = ("env", "algo") if len({str(other["env"]) for other in everyone if "env" in other}) > 1 else ("algo",)
    groups: list[Group] = []
    for own, runs in joined:
        peers = [other for other in everyone if all(other.get(key) == own.get(key) for key in named)]
        details = {key: own.get(key) for peer in peers for key in peer if peer[key] != own.get(key)}
        if len(details) > _MOST_SETTINGS_IN_A_LABEL:  # As between presets. The folders' names then say more.
            details = {"folder": _shared_name(runs)}
        names = {key: own[key] for key in named if own.get(key)} | details or {"folder": _shared_name(runs)}
        groups.append(Group(names, runs))
    for last_resort in ("folder", "group"):
        labels = [group.label for group in groups]
        for number, group in enumerate(groups):
            if labels.count(group.label) > 1:
                name = _shared_name(group.runs) if last_resort == "folder" else number + 1
                groups[number] = Group({**group.names, last_resort: name}, group.runs)
    return groups


def _shared_name(runs: Sequence[LoggedRun]) -> str:
    """`paper` for the folders `paper-0` and `paper-1`, or for `paper/seed-0` and `paper/seed-1`."""
    prefix = os.path.commonprefix([str(run.folder.absolute()) for run in runs])  # noqa: RUF071
    return Path(re.sub(r"[-_. ]*(seed)?[-_. ]*$", "", prefix) if len(runs) > 1 else prefix).name
