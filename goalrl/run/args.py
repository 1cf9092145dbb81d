"""The loop's settings."""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from goalrl.errors import UsageError
from goalrl.run.state import LoopState
from goalrl.settings import checked, setting

MOST_ENVS = MOST_WORKERS = 10_000
LARGEST_BATCH = 10_000_000


@dataclasses.dataclass(kw_only=True)
class LoopArgs:
    """Settings of `train_loop`. `docs/loop.md` explains each.

    With neither `updates_per_step` nor `train_ratio`, the agent trains whenever the buffer is ready.
    """

    steps: int = setting(dataclasses.MISSING, "The run's total of env steps")  # type: ignore[assignment]
    updates_per_step: float | None = setting(None, "Updates for each step")
    train_ratio: float | None = setting(None, "Rows trained on for each step")
    envs: int = setting(1, "Envs in this process, or in each worker", low=1, high=MOST_ENVS)
    batch_size: int = setting(256, "Windows in a batch", low=1, high=LARGEST_BATCH)
    batch_length: int = setting(2, "Rows in a window", low=1, high=LARGEST_BATCH)
    warmup_steps: int = setting(0, "Steps before the first update")
    seed: int = setting(0, "Seeds the resets and the workers")
    log_every: float | None = setting(2.0, "Seconds between logs")
    log_every_steps: int | None = setting(None, "Steps between logs, in place of log_every", low=1)
    report_every: float | None = setting(60.0, "Seconds between reports")
    save_every: float | None = setting(300.0, "Seconds between checkpoints")
    logdir: str | os.PathLike[str] | None = None
    from_checkpoint: str | os.PathLike[str] | None = None
    keep_checkpoints: int = setting(2, "Checkpoints that are kept", low=1)
    record: Mapping[str, object] | None = None
    identity: Mapping[str, object] | None = None
    callbacks: Sequence[Callable[[LoopState], object]] = ()
    close_envs: bool = True
    workers: int = setting(0, "Ray workers", high=MOST_WORKERS)
    worker_rounds: int = setting(32, "Rounds in a worker's fragment", low=1)
    ray_address: str | None = None
    realtime: bool = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if limits := {name: field.metadata[name] for name in ("low", "high") if name in field.metadata}:
                value = getattr(self, field.name)
                is_never = field.name.endswith("_every") and isinstance(value, float) and value == math.inf
                setattr(self, field.name, None if is_never else checked(field.name, value, field.type, **limits))
        if self.updates_per_step is not None and self.train_ratio is not None:
            raise UsageError("updates_per_step and train_ratio both say how often to train. Give one of them.")
        if self.ray_address and not self.workers:
            raise UsageError("ray_address has no effect without workers. Set workers to 1 or more.")
        if self.realtime and (self.envs > 1 or self.workers):
            raise UsageError("realtime drives one env, in this process. Leave out envs and workers.")
        if not isinstance(self.callbacks, Sequence):
            self.callbacks = list(self.callbacks) if isinstance(self.callbacks, Iterable) else [self.callbacks]
        for callback in self.callbacks:
            if not callable(callback):
                raise UsageError(f"Each of the callbacks must be a function of the loop's state; {callback!r} is not.")
        self.record = _as_json("record", self.record)
        self.identity = _as_json("identity", self.identity)


def as_loop_args(args: object) -> LoopArgs:
    """Checked settings from any object's attributes. Missing ones take their defaults."""
    if not hasattr(args, "steps"):
        raise UsageError("args has no attribute `steps`. Pass goalrl.run.LoopArgs(steps=...).")
    names = [field.name for field in dataclasses.fields(LoopArgs)]
    return LoopArgs(**{name: getattr(args, name) for name in names if hasattr(args, name)})


def _as_json(name: str, value: Mapping[str, object] | None) -> dict[str, object]:
    """The value as it will read back from a file, so that a tuple equals the stored list."""
    try:
        return json.loads(json.dumps(dict(value or {}), default=_as_container))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{name} must be a dict of JSON values: {error}.") from None


def _as_container(value: object) -> object:
    if not isinstance(value, Mapping | Sequence):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return dict(value) if isinstance(value, Mapping) else list(value)
