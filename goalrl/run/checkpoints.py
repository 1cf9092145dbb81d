"""A run's folder: its record, its lock and its checkpoints."""

import contextlib
import errno
import importlib.metadata
import os
import platform
import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path

from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.run.args import LoopArgs
from goalrl.run.guard import StoppedError
from goalrl.stored import storage
from goalrl.stored.migrations import current, upgrade
from goalrl.stored.storage import DamagedError, PathLike

RECORD = "run.json"
_LOCK = ".lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
_PACKAGES = ("goalrl", "numpy", "gymnasium", "gymnasium-robotics", "mujoco", "torch", "tensorflow", "keras", "ray")


def latest_checkpoint(logdir: PathLike) -> Path | None:
    """The `ckpt-<step>` folder with the highest step, or None if there is none."""
    return next(iter(_newest_first(Path(logdir))), None)


def read_agent(source: PathLike) -> State:
    """The agent's state in a checkpoint, or in a logdir's newest one. The buffer is not read."""
    return read_part(source, "agent")


def is_stored_run(folder: Path) -> bool:
    return os.path.isdir(folder) and bool((folder / storage.INDEX).exists() or _newest_first(folder))  # noqa: PTH112


def read_part(source: PathLike, part: str) -> State:
    source = Path(source).expanduser()
    if (source / storage.INDEX).exists():
        return storage.read_state(source, part)
    if not (checkpoints := _newest_first(source)):
        raise UsageError(f"{source} holds no checkpoint. Give a run's logdir, or one of its ckpt-* folders.")
    try:
        return storage.read_state(checkpoints[0], part)
    except DamagedError as error:
        others = [str(each) for each in (*checkpoints[1:], source / "best") if (each / storage.INDEX).exists()]
        choice = f", or give one of these earlier states in its place: {', '.join(others)}" if others else ""
        raise DamagedError(f"The run's newest checkpoint is damaged. {error} Restore it from a copy{choice}.") from None


def logdir_of(run: PathLike) -> Path:
    """A checkpoint may stand for its run."""
    path = Path(run).expanduser()
    return path.resolve().parent if (path / storage.INDEX).exists() else path


def read_run(logdir: PathLike) -> State:
    """The whole `run.json`, in which `identity` and `record` are dicts. A checkpoint may stand for its logdir."""
    if not (path := logdir_of(logdir) / RECORD).is_file():
        raise UsageError(f"{logdir} holds no run: there is no {RECORD}. Give the logdir of a training run.")
    try:
        run = storage.read_json(path)
        for part in ("identity", "record"):
            if run["version"] <= current("run") and not isinstance(run.get(part), dict):
                raise DamagedError(f"{path} is damaged: it has no {part}.")
    except DamagedError as error:
        raise DamagedError(
            f"{error} Restore it from a copy. Or delete it and repeat the call that made the run, "
            "which resumes from the checkpoints and writes it anew."
        ) from None
    return upgrade("run", run, path)


def read_record(logdir: PathLike) -> State:
    """The `record` that the run in `logdir` was last given."""
    return read_run(logdir)["record"]


class RunFolder:
    """The logdir of a run. One that belongs to another run is refused before anything is written."""

    def __init__(self, args: LoopArgs) -> None:
        self._path = Path(args.logdir or "").expanduser().absolute()
        self._record, self._notes = args.record, dict[str, object](outcome={})
        self._identity = {"seed": args.seed, **(args.identity or {})}
        self._keep = args.keep_checkpoints
        self._damaged: list[Path] = []
        self._held = contextlib.ExitStack()
        self._check_identity()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock when its holder dies."""
        is_new = not self._path.exists()
        with self._held:
            self._claim()
            try:
                yield
            finally:
                if is_new and all(path.name == _LOCK for path in self._path.glob("*")):
                    shutil.rmtree(self._path, ignore_errors=True)

    def check_place(self) -> None:
        """Stop the run if its folder has been moved or deleted. Saves then go to where the message says.

        Loggers and callbacks know the folder only by its old name, so going on would split the run.
        """
        import psutil

        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._anchor), (self._path / _LOCK).stat()):
                return
        # The system knows where an open file is now.
        places = [Path(file.path).parent for file in psutil.Process().open_files() if file.fd == self._anchor]
        if places and places[0] != self._path.resolve():
            event, self._path = f"{self._path} was moved during the run", places[0]
        elif not os.path.lexists(self._path):
            event = f"{self._path} was deleted, or moved to another disk, during the run"
            self._held.close()
            self._claim()
            self.accept()
        else:
            return
        raise StoppedError(f"{event}. The run is saved in {self._path}. Give that as logdir to go on.")

    def latest(self) -> Path | None:
        return latest_checkpoint(self._path)

    def holds(self, step: int) -> bool:
        return (self._path / f"ckpt-{step}").exists()

    def resume(self, steps: int) -> State | None:
        """The newest sound checkpoint's state, or None if the run has none.

        A damaged one is passed over only by a run that, at a total of `steps`, will take the lost steps again.
        """
        faults = ""
        for checkpoint in _newest_first(self._path):
            try:
                state = storage.read_state(checkpoint)
            except DamagedError as error:
                self._damaged.append(checkpoint)
                faults += f"{error} "
                continue
            if faults and steps < (lost := step_of(self._damaged[0])):
                raise DamagedError(
                    f"{faults}Restore it from a copy. Or go on from {checkpoint.name}: ask for {lost} steps or more, "
                    f"or delete {self._damaged[0]}."
                )
            if faults:
                warnings.warn(
                    f"{faults}So {checkpoint.name} is used, and the lost steps are taken again.", stacklevel=1
                )
            return state
        if faults:
            raise DamagedError(
                f"Every checkpoint in {self._path} is damaged. {faults}Restore one from a copy, or use another logdir."
            )
        return None

    def accept(self) -> None:
        """Record the run, and clear away what a crash left."""
        self._write_run()
        for leftover in self._path.glob(".ckpt-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        # Under their own names they would count as the newest, and have sound checkpoints pruned.
        for checkpoint in self._damaged:
            target = checkpoint.with_name(f"damaged-{checkpoint.name}")
            shutil.rmtree(target, ignore_errors=True)
            storage.rename_patiently(checkpoint.rename, target)
        self._damaged = []

    def note(self, **notes: object) -> None:
        """Record how the run goes."""
        if self._notes | notes != self._notes:
            self._notes |= notes
            self._write_run()

    def _write_run(self) -> None:
        run = {"version": current("run"), "identity": self._identity, "record": self._record}
        storage.write_json(self._path / RECORD, run | self._notes | {"packages": _package_versions()})

    def save(self, step: int, state: State) -> None:
        storage.write_state(self._path / f"ckpt-{step}", state)
        for old in _newest_first(self._path)[self._keep :]:
            # Renamed first, so that a kill cannot leave half a checkpoint. One in use waits for the next save.
            with contextlib.suppress(OSError):
                shutil.rmtree(old.rename(old.with_name(f".{old.name}.pruned")), ignore_errors=True)

    def _claim(self) -> None:
        import filelock

        path = self._path / _LOCK
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            try:
                self._held.enter_context(filelock.FileLock(path).acquire(timeout=0))
            except (NotImplementedError, OSError) as error:
                if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                    raise
                warnings.warn(
                    f"{self._path} cannot be locked, so take care to start no second run in it.", stacklevel=1
                )
            self._anchor = self._held.enter_context(path.open("ab")).fileno()
        except filelock.Timeout:
            raise UsageError(
                f"Another run is writing {self._path}. Stop it, or use another logdir. If none is, delete {path}."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write {self._path} ({error.strerror}). Use another logdir.") from None
        self._check_identity()  # Another run may have come and gone since the first check.

    def _check_identity(self) -> None:
        if not (self._path / RECORD).is_file():
            return
        stored = read_run(self._path)["identity"]
        changes = [
            f"{key} was {stored[key]!r} and is now {value!r}"
            for key, value in self._identity.items()
            if stored.get(key, value) != value
        ]
        if changes:
            raise UsageError(
                f"{self._path} holds a different run: {'; '.join(changes)}. "
                "Use the stored settings to resume it. For a warm start, give it as from_checkpoint, "
                "with another logdir."
            )
        self._identity = stored | self._identity


def _newest_first(logdir: Path) -> list[Path]:
    found = [path for path in logdir.expanduser().glob("ckpt-*") if re.fullmatch(r"ckpt-\d+", path.name)]
    return sorted(found, key=step_of, reverse=True)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("ckpt-"))


def _package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
