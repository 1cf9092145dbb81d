"""`goalrl.sweep`: a run for each seed and each combination of settings."""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import os
import re
import sys
import urllib.parse
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from goalrl.api.processes import Job, Pool, Stopper
from goalrl.api.resolving import resolve
from goalrl.api.studies import TRIAL, as_text
from goalrl.api.training import as_list, train
from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.run import latest_checkpoint, storage
from goalrl.settings import checked, is_sequence

MOST_RUNS = 10_000
_LOG = "output.log"
_LONGEST_NAME = 100
_OWN = {"seed": "Give seeds", "logdir": "Give one for the study", "ray_address": "Give one for the study"}
"""What a sweep sets for each run."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run of a sweep, with the `varied` settings that set it apart. `error` is None if it has finished."""

    logdir: Path
    varied: dict[str, object]
    seed: int
    error: str | None = None


@dataclass(frozen=True)
class _Setting:
    """One combination of the varied values. `keywords` are those of `train`, with `env`."""

    varied: dict[str, object]
    keywords: dict[str, object]
    record: State

    def job(self, trial: Trial) -> Job:
        call = functools.partial(_train_until_stopped, self.keywords | {"seed": trial.seed, "logdir": trial.logdir})
        cores = (self.record.get("threads") or 1) + (self.record.get("workers") or 0)
        devices = self.record.get("devices") or [self.record.get("device") or ""]
        return Job.of(call, trial.logdir / _LOG, cores, sum(device.startswith(("cuda", "gpu")) for device in devices))

    def note(self, trial: Trial, is_finished: bool) -> State:
        """What the run's folder says of it. The digest tells whether a later call asks for the same run."""
        asked = json.dumps([self.record, _plain(self.keywords), trial.seed], sort_keys=True)
        return {"version": 1, "varied": _plain(self.varied), "finished": _digest(asked) if is_finished else None}


def sweep(
    env: object = None,
    *,
    logdir: storage.PathLike,
    seeds: int | Iterable[int] = 3,
    vary: Mapping[str, Iterable[object]] | None = None,
    processes: int | None = None,
    ray_address: str | None = None,
    **settings: object,
) -> list[Trial]:
    """Train with each seed and each combination of the values in `vary`, every run in a process of its own.

    `seeds` is a count or a list. `vary` takes any keyword of `train`, `env`, and `env_kwargs.NAME`; `settings` go to
    every run. `processes` runs go at once, by default as many as the cores hold, here or on the cluster at
    `ray_address`. The same call again finishes what is missing. A run that fails is warned of, and stops no other.
    """
    folder = Path(logdir).expanduser().absolute()
    processes = checked("processes", processes, int | None, low=1, high=1024)
    chosen_seeds = _checked_seeds(seeds, settings.pop("seed", None))
    combinations = _combinations(vary, len(chosen_seeds))
    chosen = [_make_setting({"env": env, **settings}, varied, ray_address) for varied in combinations]
    _refuse_twins(chosen)
    runs = [
        (
            setting,
            Trial(logdir=folder / _folder_name(setting.varied) / f"seed-{seed}", varied=setting.varied, seed=seed),
        )
        for seed in chosen_seeds  # Seed by seed, so that a study that is cut short still compares its settings.
        for setting in chosen
    ]
    missing = [(setting, trial) for setting, trial in runs if not _is_finished(setting, trial)]
    errors = {}
    if missing:
        with Pool(processes, ray_address) as pool:
            for done, (trial, error) in enumerate(_run(pool, missing), len(runs) - len(missing) + 1):
                if error:
                    errors[trial.logdir] = error
                    warnings.warn(f"{trial.logdir} failed, and the others go on. {error}", stacklevel=2)
                elif settings.get("progress", True):
                    with contextlib.suppress(OSError, ValueError):
                        print(f"[{done}/{len(runs)}] Finished {trial.logdir.relative_to(folder)}", file=sys.stderr)
    return [replace(trial, error=errors.get(trial.logdir)) for _, trial in runs]


def _run(pool: Pool, runs: Sequence[tuple[_Setting, Trial]]) -> Iterator[tuple[Trial, str | None]]:
    jobs = [setting.job(trial) for setting, trial in runs]
    distinct = {id(setting): (setting.varied, setting.keywords) for setting, _ in runs}
    rehearsal = Job.of(functools.partial(_rehearse, list(distinct.values())), gpus=max(job.gpus for job in jobs))
    ((_, error),) = pool.run([rehearsal])
    if error:
        raise UsageError(error)
    for setting, trial in runs:
        _write_note(setting, trial, is_finished=False)
    for index, error in pool.run(jobs):
        setting, trial = runs[index]
        if not error:
            _write_note(setting, trial, is_finished=True)
        yield trial, error


def _train(keywords: Mapping[str, Any]) -> None:
    train(keywords["env"], **{name: value for name, value in keywords.items() if name != "env"})


def _train_until_stopped(keywords: dict[str, object]) -> None:
    stopper = Stopper()
    _train(keywords | {"callback": [*as_list(keywords.get("callback")), stopper]})
    if stopper.status:
        sys.exit(stopper.status)


def _rehearse(settings: Sequence[tuple[Mapping[str, object], dict[str, object]]]) -> None:
    """Build each setting's agent, which alone can tell that it fits the env and the machine."""
    for varied, keywords in settings:
        with _naming(varied):
            length = "steps" if keywords["env"] is not None else "updates"
            _train(keywords | {length: 0, "progress": False, "callback": None, "logger": None})


@contextlib.contextmanager
def _naming(varied: Mapping[str, object]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"With {_label(varied, ', ')}: {error}" if varied else str(error)) from None


def _checked_seeds(seeds: object, first: object) -> list[int]:
    """`seed` is the first of a count."""
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        start = checked("seed", 0 if first is None else first, int)
        seeds = range(start, start + checked("seeds", seeds, int, low=1, high=MOST_RUNS))
    elif first is not None:
        raise UsageError("seed has no effect beside a list of seeds. Leave it out.")
    listed = [checked("seeds", seed, int, high=2**32 - 1) for seed in itertools.islice(seeds, MOST_RUNS + 1)]
    if not listed or len(set(listed)) < len(listed):
        raise UsageError(f"seeds must be a count, or a list of different seeds, not {listed!r:.80}.")
    return listed


def _combinations(vary: object, seeds: int) -> list[dict[str, object]]:
    if not isinstance(vary, Mapping | None):
        raise UsageError(f"vary must be a dict such as {{'replay_k': [0, 4]}}, not {vary!r:.80}.")
    choices = {}
    for name, values in (vary or {}).items():
        if name in _OWN:
            raise UsageError(f"{name} cannot be varied. {_OWN[name]} instead.")
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise UsageError(f"The values of {name} to vary must be a list, not {values!r:.80}.")
        choices[str(name)] = list(itertools.islice(values, MOST_RUNS + 1))
    if not 0 < (count := seeds * math.prod(map(len, choices.values()))) <= MOST_RUNS:
        raise UsageError(f"A sweep takes from 1 to {MOST_RUNS:,} runs, and these seeds and values make {count:,}.")
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def _make_setting(common: Mapping[str, object], varied: dict[str, object], ray_address: str | None) -> _Setting:
    keywords = dict(common)
    for name, value in varied.items():
        if name.startswith("env_kwargs."):
            others = checked("env_kwargs", keywords.get("env_kwargs"), Mapping | None) or {}
            keywords["env_kwargs"] = {**others, name.removeprefix("env_kwargs."): value}
        else:
            keywords[name] = value
    if built := [name for name in ("agent", "replay") if keywords.get(name) is not None]:
        raise UsageError(f"A sweep builds each run's {built[0]} from its seed. Pass settings in place of {built[0]}.")
    with _naming(varied):
        record = resolve(keywords["env"], keywords)
    if record.get("threads", 1) is None:
        keywords["threads"] = record["threads"] = 1
    if record.get("workers") and ray_address:
        keywords["ray_address"] = ray_address
    return _Setting(varied, keywords, record)


def _refuse_twins(settings: Sequence[_Setting]) -> None:
    names: set[str] = set()
    for setting in settings:
        if (name := _folder_name(setting.varied)) in names:
            raise UsageError(
                f"{_label(setting.varied, ', ')} comes twice. Give each value once, and each function its own name."
            )
        names.add(name)


def _label(varied: Mapping[str, object], separator: str) -> str:
    return separator.join(f"{name}={as_text(_plain(varied[name]))}" for name in sorted(varied))


def _folder_name(varied: Mapping[str, object]) -> str:
    """One part of a path on any system. A digest keeps apart names that differ only in type, case or their end."""
    label = _label(varied, ",")
    name = urllib.parse.quote(label, safe="=,", errors="backslashreplace")
    is_plain = all(re.match("(?!(none|true|false)$)[a-z]", text) for text in varied.values() if isinstance(text, str))
    if is_plain and len(name) <= _LONGEST_NAME and label == label.lower() and not name.endswith("."):
        return name
    return f"{name[:_LONGEST_NAME]}~{_digest(json.dumps(_plain(varied), sort_keys=True))[:8]}"


def _plain(value: object) -> object:
    """As JSON, with 4.0 as 4, and anything made in Python by its name."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_sequence(value):
        return [_plain(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float | None) else getattr(value, "__name__", type(value).__name__)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _is_finished(setting: _Setting, trial: Trial) -> bool:
    with contextlib.suppress(storage.DamagedError):
        stored = storage.read_json(trial.logdir / TRIAL).get("finished")
        return stored == setting.note(trial, True)["finished"] and latest_checkpoint(trial.logdir) is not None
    return False


def _write_note(setting: _Setting, trial: Trial, is_finished: bool) -> None:
    try:
        trial.logdir.mkdir(parents=True, exist_ok=True)
        storage.write_json(trial.logdir / TRIAL, setting.note(trial, is_finished))
    except OSError as error:
        if not is_finished:  # Without the later note, the next sweep only opens the run to find it complete.
            raise UsageError(f"Cannot write {trial.logdir} ({error.strerror}). Use another logdir.") from None
