"""Reading many runs: finding them, taking one metric from each, and joining those with equal settings."""

import array
import json
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from goalrl.errors import UsageError, unknown
from goalrl.rows import State
from goalrl.run import storage
from goalrl.run.checkpoints import RECORD
from goalrl.run.loggers import METRICS

Runs = storage.PathLike | Iterable[storage.PathLike]

TRIAL = "trial.json"
"""In which a sweep notes what it varied for a run."""
STEP, SECONDS = "step", "time/seconds"
USUAL_METRICS = {
    "eval/success_rate": "Success rate",
    "episode/success": "Success rate in training",
    "eval/mean_return": "Return",
    "episode/return": "Return in training",
}
"""In order of preference."""
_INCIDENTAL = {"seed", "steps", "eval_every", "eval_episodes", "target_success", "save_every", "progress", "check"}
_INCIDENTAL |= {"updates", "log_every_steps"}
_OF_SPEED = {"backend", "device", "devices", "threads", "overlap", "ray_address"}
"""These set runs apart only on an axis of time."""
_SELF_EVIDENT = ("env", "algo", "folder")
_MOST_SETTINGS_IN_A_LABEL = 3


@dataclass(frozen=True)
class LoggedRun:
    """`curves` has `[2, points]` for each metric that was asked for and found."""

    folder: Path
    record: State
    varied: State
    curves: dict[str, np.ndarray]


@dataclass(frozen=True)
class Group:
    """Runs with equal settings. `names` are the settings that tell them from the others."""

    names: Mapping[str, object]
    runs: list[LoggedRun]

    @property
    def label(self) -> str:
        return ", ".join(f"{key}=" * (key not in _SELF_EVIDENT) + as_text(value) for key, value in self.names.items())


def as_text(value: object) -> str:
    """A setting's value as the command line takes it."""
    if isinstance(value, str):
        return value
    return "none" if value is None else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def find_runs(runs: Runs) -> list[Path]:
    """Each logdir once. A folder stands for the runs under it, with `seed-2` before `seed-10`."""
    found: dict[Path, Path] = {}
    for folder in (Path(run).expanduser() for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)):
        is_run = (folder / RECORD).is_file() or (folder / storage.INDEX).is_file()
        inside = [folder] if is_run else sorted((path.parent for path in folder.rglob(RECORD)), key=_natural_order)
        if not inside:
            raise UsageError(f"{folder} holds no run. Give the logdir of a training run, or a folder of them.")
        found |= {path.resolve(): path for path in inside}
    if not found:
        raise UsageError("No run was given. Give the logdir of a training run, or a folder of them.")
    return list(found.values())


def _natural_order(path: Path) -> list[str | float]:
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", str(path)))]


def read_study(runs: Runs, x_key: str, metric: str | None) -> tuple[str, list[Group]]:
    """`metric`, or else the best of the usual ones that the most runs have, and the runs that have it."""
    candidates = [metric] if metric else list(USUAL_METRICS)
    found = [_read_run(folder, x_key, candidates) for folder in find_runs(runs)]
    chosen = max(candidates, key=lambda key: sum(key in run.curves for run in found))
    if not any(chosen in run.curves for run in found):
        logged = {key for run in found for line in _lines(run.folder) for key in line if _is_number(line[key])}
        if metric and (others := logged - {metric}):
            raise unknown("metric", metric, others)
        raise UsageError(
            f"There is nothing to draw or list: {found[0].folder} has logged no episode. Train for longer."
        )
    ignored = _INCIDENTAL if x_key == SECONDS else _INCIDENTAL | _OF_SPEED
    joined: dict[str, tuple[State, list[LoggedRun]]] = {}
    for run in found:
        if chosen in run.curves:
            settings = {key: value for key, value in run.record.items() if key not in ignored}
            settings = run.varied | settings
            joined.setdefault(json.dumps(settings, sort_keys=True), (settings, []))[1].append(run)
        else:
            warnings.warn(f"{run.folder} is left out: it has logged no {chosen}.", stacklevel=3)
    return chosen, _name_groups(list(joined.values()))


def _read_run(folder: Path, x_key: str, y_keys: Sequence[str]) -> LoggedRun:
    try:
        stored = storage.read_json(folder / RECORD)
        note = storage.read_json(folder / TRIAL) if (folder / TRIAL).is_file() else {}
    except storage.DamagedError as error:
        raise UsageError(f"{error} Restore it, or leave that run out.") from None
    record, identity, varied = stored.get("record", {}), stored.get("identity", {}), note.get("varied", {})
    if not all(isinstance(part, dict) for part in (record, identity, varied)):
        raise UsageError(f"{folder / RECORD} or its {TRIAL} is damaged. Restore it, or leave that run out.")
    # Packed as they are read, so that the files are never held whole.
    points = {key: array.array("d") for key in y_keys}
    for line in _lines(folder):
        for key in y_keys:
            if _is_number(line.get(key)) and _is_number(line.get(x_key)):
                points[key].extend((line[x_key], line[key]))
    curves = {key: np.frombuffer(pairs).reshape(-1, 2).T for key, pairs in points.items() if pairs}
    env = record.get("dataset") if "updates" in record else record.get("env")
    return LoggedRun(folder, record | {"env": env or identity.get("env")}, varied, curves)


def _lines(folder: Path) -> Iterator[State]:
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
    named = ("env", "algo") if any(other["env"] != everyone[0]["env"] for other in everyone) else ("algo",)
    groups: list[Group] = []
    for own, runs in joined:
        peers = [other for other in everyone if all(other.get(key) == own.get(key) for key in named)]
        details = {key: own.get(key) for peer in peers for key in peer if peer[key] != own.get(key)}
        if len(details) > _MOST_SETTINGS_IN_A_LABEL:  # As between presets. The folders' names then say more.
            details = {"folder": _shared_name(runs)}
        names = {key: own[key] for key in named if own.get(key)} | details or {"folder": _shared_name(runs)}
        is_taken = any(group.names == names for group in groups)
        groups.append(Group(names | {"group": len(groups) + 1} if is_taken else names, runs))
    return groups


def _shared_name(runs: Sequence[LoggedRun]) -> str:
    """`paper` for the folders `paper-0` and `paper-1`, or for `paper/seed-0` and `paper/seed-1`."""
    prefix = os.path.commonprefix([str(run.folder.absolute()) for run in runs])  # noqa: RUF071
    return Path(re.sub(r"[-_. ]*(seed)?[-_. ]*$", "", prefix) if len(runs) > 1 else prefix).name
