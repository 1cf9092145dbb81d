"""A run's folder: its record, its lock and its checkpoints."""

import contextlib
import importlib.metadata
import platform
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.run import storage
from goalrl.run.args import LoopArgs
from goalrl.run.storage import DamagedError, PathLike

RECORD = "run.json"
_PACKAGES = (
    "goalrl",
    "numpy",
    "gymnasium",
    "gymnasium-robotics",
    "mujoco",
    "torch",
    "tensorflow",
    "keras",
    "ray",
)


def latest_checkpoint(logdir: PathLike) -> Path | None:
    """The `ckpt-<step>` folder with the highest step, or None if there is none."""
    return next(iter(_newest_first(Path(logdir))), None)


def read_agent(source: PathLike) -> State:
    """The agent's state in a checkpoint, or in a logdir's newest sound one. The buffer is not read."""
    source = Path(source).expanduser()
    if (source / storage.INDEX).exists():
        return storage.read_state(source, "agent")
    if not (checkpoints := _newest_first(source)):
        raise UsageError(f"{source} holds no checkpoint. Give a run's logdir, or one of its ckpt-* folders.")
    return _read_first_sound(checkpoints, "agent")[1]


def read_record(logdir: PathLike) -> dict[str, Any]:
    """The `record` that the run in `logdir` was last given. One of its checkpoints may stand for it."""
    logdir = Path(logdir).expanduser()
    path = (logdir.resolve().parent if (logdir / storage.INDEX).exists() else logdir) / RECORD
    if not path.is_file():
        raise UsageError(f"{logdir} holds no run: there is no {RECORD}. Give the logdir of a training run.")
    return storage.read_json(path)["record"]


class RunFolder:
    """The logdir of a run. One that belongs to another run is refused before anything is written."""

    def __init__(self, args: LoopArgs) -> None:
        self._path = Path(args.logdir or "").expanduser()
        self._record = args.record
        self._identity = {"seed": args.seed, **(args.identity or {})}
        self._keep = args.keep_checkpoints
        self._damaged: list[Path] = []
        self._check_identity()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock when its holder dies."""
        import filelock

        is_new = not self._path.exists()
        lock = filelock.FileLock(self._path / ".lock")
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UsageError(f"Another run is writing {self._path}. Stop it, or use another logdir.") from None
        except OSError as error:
            raise UsageError(f"Cannot write {self._path} ({error.strerror}). Use another logdir.") from None
        try:
            self._check_identity()  # Another run may have come and gone since the first check.
            yield
        finally:
            if is_new and all(path.name == ".lock" for path in self._path.glob("*")):
                shutil.rmtree(self._path, ignore_errors=True)
            lock.release()

    def resume(self, load: Callable[[State], None]) -> bool:
        """Hand the newest sound checkpoint to `load`. False if the run has none yet."""
        if not (checkpoints := _newest_first(self._path)):
            return False
        position, state = _read_first_sound(checkpoints)
        self._damaged = checkpoints[:position]
        load(state)
        return True

    def accept(self) -> None:
        """Record the run, and clear away what a crash left."""
        run = {
            "version": storage.FORMAT_VERSION,
            "identity": self._identity,
            "record": self._record,
            "packages": _package_versions(),
        }
        storage.write_json(self._path / RECORD, run)
        for leftover in self._path.glob(".ckpt-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        # Under their own names they would count as the newest, and have sound checkpoints pruned.
        for checkpoint in self._damaged:
            target = checkpoint.with_name(f"damaged-{checkpoint.name}")
            shutil.rmtree(target, ignore_errors=True)
            checkpoint.rename(target)

    def save(self, step: int, state: State) -> None:
        storage.write_state(self._path / f"ckpt-{step}", state)
        for old in _newest_first(self._path)[self._keep :]:
            # Renamed first, so that a kill cannot leave half a checkpoint.
            shutil.rmtree(old.rename(old.with_name(f".{old.name}.pruned")), ignore_errors=True)

    def _check_identity(self) -> None:
        if not (self._path / RECORD).is_file():
            return
        stored = storage.read_json(self._path / RECORD).get("identity", {})
        changes = [
            f"{key} was {stored[key]!r} and is now {value!r}"
            for key, value in self._identity.items()
            if stored.get(key, value) != value
        ]
        if changes:
            raise UsageError(
                f"{self._path} holds a different run: {'; '.join(changes)}. "
                "Use the stored settings to resume it, or another logdir."
            )
        self._identity = stored | self._identity


def _newest_first(logdir: Path) -> list[Path]:
    found = [path for path in logdir.expanduser().glob("ckpt-*") if re.fullmatch(r"ckpt-\d+", path.name)]
    return sorted(found, key=lambda path: int(path.name.removeprefix("ckpt-")), reverse=True)


def _read_first_sound(checkpoints: list[Path], part: str | None = None) -> tuple[int, State]:
    """The position and the state of the first checkpoint that is not damaged."""
    faults: list[str] = []
    for position, checkpoint in enumerate(checkpoints):
        try:
            state = storage.read_state(checkpoint, part)
        except DamagedError as error:
            faults.append(str(error))
            continue
        if faults:
            message = f"The newest checkpoint is damaged, so {checkpoint.name} is used. {' '.join(faults)}"
            warnings.warn(message, stacklevel=1)
        return position, state
    raise DamagedError(
        f"Every checkpoint in {checkpoints[0].parent} is damaged. {' '.join(faults)} "
        "Restore one from a copy, or use another logdir."
    )


def _package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
