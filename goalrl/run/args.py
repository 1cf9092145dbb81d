"""The loop's settings."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

from goalrl.errors import UsageError
from goalrl.settings import checked

_LEAST_COUNTS = {
    "steps": 0,
    "envs": 1,
    "batch_size": 1,
    "batch_length": 1,
    "warmup_steps": 0,
    "seed": 0,
    "keep_checkpoints": 1,
    "workers": 0,
    "worker_rounds": 1,
}


@dataclasses.dataclass(kw_only=True)
class LoopArgs:
    """Settings of `train_loop`. `docs/loop.md` explains each.

    `steps` is the run's total of env steps. `train_ratio` is the rows trained on for each step, or None to
    train whenever the buffer is ready. The three `*_every` are seconds, or None for only at the end.
    """

    steps: int
    train_ratio: float | None = None
    envs: int = 1
    batch_size: int = 256
    batch_length: int = 2
    warmup_steps: int = 0
    seed: int = 0
    log_every: float | None = 2.0
    report_every: float | None = 60.0
    save_every: float | None = 300.0
    logdir: str | os.PathLike[str] | None = None
    from_checkpoint: str | os.PathLike[str] | None = None
    keep_checkpoints: int = 2
    record: Mapping[str, Any] | None = None
    identity: Mapping[str, Any] | None = None
    callbacks: Sequence[Callable[[Any], object]] = ()
    overlap: bool = False
    close_envs: bool = True
    workers: int = 0
    worker_rounds: int = 32
    ray_address: str | None = None

    def __post_init__(self) -> None:
        for name, least in _LEAST_COUNTS.items():
            setattr(self, name, checked(name, getattr(self, name), int, low=least))
        for name in ("train_ratio", "log_every", "report_every", "save_every"):
            value = getattr(self, name)
            if value is not None and not (_is_number(value) and value >= 0):
                raise UsageError(f"{name} must be a number of at least 0, or None, not {value!r}.")
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise UsageError(f"callbacks must be a list of functions, not {self.callbacks!r}.")
        if self.ray_address and not self.workers:
            raise UsageError("ray_address has no effect without workers. Set workers to 1 or more.")
        self.record = _as_json("record", self.record)
        self.identity = _as_json("identity", self.identity)


def as_loop_args(args: Any) -> LoopArgs:
    """Checked settings from any object's attributes. Missing ones take their defaults."""
    if not hasattr(args, "steps"):
        raise UsageError("args has no attribute `steps`. Pass goalrl.run.LoopArgs(steps=...).")
    names = [field.name for field in dataclasses.fields(LoopArgs)]
    return LoopArgs(**{name: getattr(args, name) for name in names if hasattr(args, name)})


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _as_json(name: str, value: Mapping[str, Any] | None) -> dict[str, Any]:
    """The value as it will read back from a file, so that a tuple equals the stored list."""
    try:
        return json.loads(json.dumps(dict(value or {})))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be a dict of JSON values: {error}.") from None
