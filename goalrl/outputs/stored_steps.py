"""The steps that a stored run learned from, without its env or its reward function."""

import warnings
from pathlib import Path
from typing import NoReturn

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer, ReplayBuffer
from goalrl.replay.datasets.buffer import DatasetBuffer
from goalrl.run.checkpoints import latest_checkpoint
from goalrl.spec import EnvSpec
from goalrl.stored import storage
from goalrl.training.datasets import open_dataset
from goalrl.training.plan import made_in_python
from goalrl.training.stored import StoredRun


def stored_buffer(logdir: Path, spec: EnvSpec) -> ReplayBuffer | None:
    """None for a dataset, another kind of buffer, an empty one, and the folder of a best policy, which holds none."""
    saved = storage.read_state(latest_checkpoint(logdir) or logdir).get("replay", {})
    fits = saved.get("fits", {})
    if fits.get("kind") == "OnlineHERBuffer":
        buffer: ReplayBuffer = OnlineHERBuffer(
            spec, fits["capacity"], 0, _absent, relabel_fn=_absent, prioritized=fits["prioritized"]
        )
    elif fits.get("kind") == "ReplayBuffer":
        buffer = ReplayBuffer(spec, fits["capacity"], prioritized=fits["prioritized"])
    else:
        return None
    buffer.load(saved)
    return buffer if buffer.n_transitions_stored else None


def _absent(*arguments: object) -> NoReturn:
    """Stands in for the run's functions. Without a `relabel_fn`, a buffer wants both goals to have one form."""
    raise UsageError("A stored buffer can be read, but has no functions by which to relabel its steps.")


def stored_dataset(logdir: Path, spec: EnvSpec) -> DatasetBuffer | None:
    """Checkpoints leave a dataset out, so it is read again if the run has a name for it."""
    record = StoredRun(logdir).record
    if not isinstance(name := record.get("dataset"), str) or (made_in_python(name) and "<path" not in name):
        return None
    try:
        if made_in_python(name):
            raise UsageError(f"It has moved, or lies far from the run, which knows only {name}.")
        return DatasetBuffer.of(open_dataset(name, record.get("columns")), spec, None, replay_k=1)
    except UsageError as error:
        warnings.warn(f"The run's dataset is left out. {error}", stacklevel=3)
        return None
