"""`goalrl.sweep`: a run for each seed and each combination of settings."""

import contextlib
import functools
import json
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from goalrl.errors import UsageError
from goalrl.privacy import SECRET, hidden
from goalrl.rows import State
from goalrl.run import latest_checkpoint
from goalrl.run.checkpoints import RECORD
from goalrl.settings import checked
from goalrl.stored import storage
from goalrl.stored.migrations import current, upgrade
from goalrl.studies.processes import Job, Pool, Stopper
from goalrl.studies.studies import TRIAL
from goalrl.studies.variations import as_json, checked_seeds, combinations, folder_name, label_of, secrets_in, sha256
from goalrl.training.resolving import resolve
from goalrl.training.training import as_list, train

_LOG = "output.log"


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run of a sweep, with the `varied` settings that set it apart. `error` is None if it has finished."""

    logdir: Path
    varied: dict[str, object]
    seed: int
    error: str | None = None


@dataclass(frozen=True)
class _Setting:
    """One combination of the varied values, which may be `shown` to anyone. `keywords` are `train`'s, with `env`."""

    varied: dict[str, object]
    shown: dict[str, object]
    keywords: State
    record: State

    def job(self, trial: Trial) -> Job:
        call = functools.partial(_train_until_stopped, self, trial)
        cores = (self.record.get("threads") or 1) + (self.record.get("workers") or 0)
        devices = self.record.get("devices") or [self.record.get("device") or ""]
        return Job.of(call, trial.logdir / _LOG, cores, sum(device.startswith(("cuda", "gpu")) for device in devices))

    def folder_in(self, study: Path) -> Path:
        """A stored study may have spelt out values that are not shown."""
        spelt_out = study / folder_name(self.varied)
        return spelt_out if spelt_out.is_dir() else study / folder_name(self.shown)

    def digest(self, trial: Trial) -> str:
        """Tells whether a later call asks for the same run."""
        asked = [hidden(each, paths=False) for each in (self.record, as_json(self.keywords))]
        return sha256(json.dumps([*asked, trial.seed], sort_keys=True))

    @functools.cached_property
    def secrets(self) -> list[str]:
        """The longest first, since one may hold another."""
        given = as_json(self.keywords.get("env_kwargs"))
        return sorted(secrets_in(given, hidden(given, paths=False)), key=len, reverse=True)

    def scrubbed(self, text: str) -> str:
        """Without the secrets in these settings, which an env may print or put into an error."""
        for secret in self.secrets:
            text = text.replace(secret, SECRET)
        return text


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
    chosen_seeds = checked_seeds(seeds, settings.pop("seed", None))
    chosen = [
        _make_setting({"env": env, **settings}, *each, ray_address) for each in combinations(vary, len(chosen_seeds))
    ]
    _refuse_twins(chosen)
    runs = [
        (setting, Trial(logdir=setting.folder_in(folder) / f"seed-{seed}", varied=setting.varied, seed=seed))
        for seed in chosen_seeds  # Seed by seed, so that a study that is cut short still compares its settings.
        for setting in chosen
    ]
    missing = [(setting, trial) for setting, trial in runs if not _is_finished(setting, trial)]
    errors = {}
    with Pool(processes, ray_address) as pool:
        _check(pool, {trial.logdir.parent: setting for setting, trial in runs}, runs[0][1])
        for done, (trial, error) in enumerate(_run(pool, missing), len(runs) - len(missing) + 1):
            if error:
                errors[trial.logdir] = error
                warnings.warn(f"{trial.logdir} failed, and the others go on. {error}", stacklevel=2)
            elif settings.get("progress", True):
                with contextlib.suppress(OSError, ValueError):
                    print(f"[{done}/{len(runs)}] Finished {trial.logdir.relative_to(folder)}", file=sys.stderr)
    return [replace(trial, error=errors.get(trial.logdir)) for _, trial in runs]


def _check(pool: Pool, settings: Mapping[Path, _Setting], example: Trial) -> None:
    """`settings` are by their folders."""
    gpus = max(setting.job(example).gpus for setting in settings.values())
    ((_, error),) = pool.run([Job.of(functools.partial(_rehearse, settings), gpus=gpus)])
    if error:
        raise UsageError(functools.reduce(lambda text, setting: setting.scrubbed(text), settings.values(), error))


def _run(pool: Pool, runs: Sequence[tuple[_Setting, Trial]]) -> Iterator[tuple[Trial, str | None]]:
    jobs = [setting.job(trial) for setting, trial in runs]
    for setting, trial in runs:
        try:
            _write_note(setting, trial)
        except OSError as error:
            raise UsageError(f"Cannot write {trial.logdir} ({error.strerror}). Use another logdir.") from None
    for index, fault in pool.run(jobs):
        setting, trial = runs[index]
        with contextlib.suppress(OSError):  # Without the note, the next sweep only opens the run to find it complete.
            _write_note(setting, trial, finished=None if fault else setting.digest(trial), failed=bool(fault))
        yield trial, fault and setting.scrubbed(fault)


def _train_until_stopped(setting: _Setting, trial: Trial) -> None:
    sys.stdout, sys.stderr = (_Scrubbing(stream, setting) for stream in (sys.stdout, sys.stderr))
    stopper = Stopper()
    callbacks = [*as_list(setting.keywords.get("callback")), stopper]
    own: State = {"seed": trial.seed, "logdir": trial.logdir, "callback": callbacks}
    train(**setting.keywords | own)
    if stopper.status:
        sys.exit(stopper.status)


class _Scrubbing:
    """A stream that keeps a setting's secrets out of the run's log."""

    def __init__(self, stream: TextIO, setting: _Setting) -> None:
        self._stream, self._setting = stream, setting

    def write(self, text: str) -> int:
        return self._stream.write(self._setting.scrubbed(text))

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def _rehearse(settings: Mapping[Path, _Setting]) -> None:
    """Build each setting's agent, which alone can tell that it fits the env and the machine.

    Where the setting has a run already, a copy of that is resumed, which is refused if the env or the data has changed.
    """
    for folder, setting in settings.items():
        length = "steps" if setting.keywords["env"] is not None else "updates"
        keywords: State = setting.keywords | {length: 0, "progress": False, "callback": None, "logger": None}
        checkpoints = (latest_checkpoint(path.parent) for path in folder.glob(f"seed-*[0-9]/{RECORD}"))
        with _naming(setting.shown):
            if stored := next(filter(None, checkpoints), None):
                _resume_copy(stored, keywords)
            else:
                train(**keywords)


def _resume_copy(checkpoint: Path, keywords: State) -> None:
    run = checkpoint.parent
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, warnings.catch_warnings(action="ignore"):
        shutil.copy(run / RECORD, folder)
        shutil.copytree(checkpoint, Path(folder, checkpoint.name))
        own: State = {"seed": int(run.name.removeprefix("seed-")), "logdir": folder}
        try:
            train(**keywords | own)
        except storage.DamagedError:  # That is this one run's trouble.
            train(**keywords)
        except UsageError as error:
            raise UsageError(str(error).replace(folder, str(run))) from None


@contextlib.contextmanager
def _naming(varied: Mapping[str, object]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"With {label_of(varied, ', ')}: {error}" if varied else str(error)) from None


def _make_setting(
    common: Mapping[str, object], varied: dict[str, object], shown: dict[str, object], ray_address: str | None
) -> _Setting:
    keywords = dict(common)
    for name, value in varied.items():
        if name.startswith("env_kwargs."):
            others = checked("env_kwargs", keywords.get("env_kwargs"), Mapping | None) or {}
            keywords["env_kwargs"] = {**others, name.removeprefix("env_kwargs."): value}
        else:
            keywords[name] = value
    if built := [name for name in ("agent", "replay") if keywords.get(name) is not None]:
        raise UsageError(f"A sweep builds each run's {built[0]} from its seed. Pass settings in place of {built[0]}.")
    with _naming(shown):
        record = resolve(keywords["env"], keywords)
    if record.get("threads", 1) is None:
        keywords["threads"] = record["threads"] = 1
    if record.get("workers") and ray_address:
        keywords["ray_address"] = ray_address
    return _Setting(varied, shown, keywords, record)


def _refuse_twins(settings: Sequence[_Setting]) -> None:
    names: set[str] = set()
    for setting in settings:
        if (name := folder_name(setting.shown)) in names:
            raise UsageError(
                f"{label_of(setting.shown, ', ')} comes twice. Give each value once, and each function its own name."
            )
        names.add(name)


def _is_finished(setting: _Setting, trial: Trial) -> bool:
    with contextlib.suppress(storage.DamagedError):
        stored = upgrade("trial", storage.read_json(trial.logdir / TRIAL), trial.logdir / TRIAL).get("finished")
        return stored == setting.digest(trial) and latest_checkpoint(trial.logdir) is not None
    return False


def _write_note(setting: _Setting, trial: Trial, finished: str | None = None, failed: bool = False) -> None:
    trial.logdir.mkdir(parents=True, exist_ok=True)
    note = {"version": current("trial"), "varied": as_json(setting.shown), "finished": finished}
    storage.write_json(trial.logdir / TRIAL, note | ({"failed": True} if failed else {}))
