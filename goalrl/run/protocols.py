"""All that the loop knows of agents, buffers, loggers and drivers. Everything crosses as NumPy."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv

from goalrl.rows import Batch, Row, State
from goalrl.spaces.infos import Infos

Carry = object
EnvMaker = Callable[[int], Env | VectorEnv]
Metrics = Mapping[str, object]
Logs = dict[str, Sequence[object] | np.ndarray]
"""For each key, the values of the rows that have it."""


class Agent(Protocol):
    """Acts and learns. A carry is whatever the agent wants handed back on its next call."""

    def init_policy(self, batch_size: int) -> Carry: ...

    def init_train(self, batch_size: int) -> Carry: ...

    def init_report(self, batch_size: int) -> Carry: ...

    def policy(self, carry: Carry, obs: Batch, mode: str = "train") -> tuple[Carry, Batch, Batch]:
        """Act on `[envs, ...]` columns: gives the carry, the actions, and extras to store in the rows."""

    def train(self, carry: Carry, batch: Batch) -> tuple[Carry, Batch, Metrics]:
        """Learn from `[B, T, ...]` columns: gives the carry, outs (`priority`, `[B]`, if any) and metrics."""

    def report(self, carry: Carry, batch: Batch) -> tuple[Carry, Metrics]:
        """Describe a batch with scalars, vectors, images or video, and change nothing."""

    def save(self) -> State: ...

    def load(self, state: State) -> None: ...


@runtime_checkable
class Scheduled(Protocol):
    """An agent whose behaviour depends on how far the run is."""

    def set_step(self, step: int) -> None:
        """Told before each round of acting, in the learner and in every worker."""


@runtime_checkable
class Split(Protocol):
    """An agent whose `train` comes in two halves, so that it can run beside the rest of the loop."""

    @property
    def can_split_training(self) -> bool: ...

    def prepare_update(self, batch: Batch) -> object:
        """Touches no weights, since the update before may be running."""

    def start_update(self, prepared: object) -> Callable[[], tuple[Batch, Metrics]]:
        """Gives a function that waits for the update, and gives its outs and scalar metrics."""


@runtime_checkable
class Correctable(Protocol):
    """An agent whose carry holds its last actions."""

    def correct(self, carry: Carry, env: int, action: Row) -> Carry:
        """Told before `policy`, where somebody else's action was carried out in place of the agent's."""


@runtime_checkable
class Pausing(Protocol):
    """A `Split` agent whose update can begin before it acts, since it first only reads the weights."""

    @property
    def can_pause_updates(self) -> bool: ...

    def start_paused(self, prepared: object) -> tuple[Callable[[], None], Callable[[], tuple[Batch, Metrics]]]:
        """Gives a function that lets the update change weights, and the one that `start_update` gives."""


@runtime_checkable
class Distributable(Protocol):
    """An agent whose copies in workers need less than `save()` gives."""

    def assign(self, worker: int, workers: int, seed: int) -> None:
        """Make this copy worker number `worker`, with random numbers of its own."""

    def save_actor(self) -> State:
        """What a copy needs in order to act as this agent does."""

    def load_actor(self, state: State) -> None: ...


@runtime_checkable
class Exploring(Protocol):
    """An agent whose copies in workers gather state of their own, which a resume or a replacement takes up."""

    def save_exploration(self) -> State:
        """Asked of a worker's copy after each fragment."""

    def load_exploration(self, state: State) -> None:
        """Told after `assign`, and before the first `load_actor`."""


class Replay(Protocol):
    """Takes rows and gives batches.

    If its class has `add_round(rows, envs, infos)`, that gets the columns of a `Round` in place of calls of `add`.
    """

    def add(self, row: Row, worker: int = 0, info: Mapping[str, object] | None = None) -> None:
        """Store the next row of one env, with the `info` of the step that arrived there.

        A row with `is_first` closes that env's open episode as truncated.
        """

    def ready(self, batch_size: int) -> bool: ...

    def sample(self, batch_size: int) -> Batch: ...

    def update(self, stepids: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities `[B]` of the windows whose `stepid` column `[B, T]` is given."""

    def save(self) -> State: ...

    def load(self, state: State) -> None: ...


@runtime_checkable
class Measured(Protocol):
    """A buffer that has figures to log."""

    def metrics(self) -> Metrics:
        """Figures about the samples drawn since the last call. Changes no later sample."""


class Logger(Protocol):
    """Receives metrics: scalars, vectors, `[H, W, C]` images and `[T, H, W, C]` video."""

    def write(self, step: int, metrics: Metrics) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Resumable(Protocol):
    """A logger that needs to know where the run begins."""

    def start(self, step: int) -> None:
        """Told once, before any write. What an earlier run logged past `step` is about to happen again."""


@runtime_checkable
class Tracker(Protocol):
    """A logger that needs to know which run it logs."""

    def set_run(self, logdir: Path | None, settings: Mapping[str, object]) -> None:
        """Told once, before `start`."""


class EnvOwner(Protocol):
    """A driver, or a callback with envs of its own."""

    def set_env_attr(self, name: str, value: object) -> None: ...


@dataclasses.dataclass(slots=True)
class Round:
    """At most one row of each env, as columns `[n, ...]`, and what travels beside them from a driver to the loop."""

    rows: Batch
    envs: np.ndarray
    infos: Infos
    logs: Logs = dataclasses.field(default_factory=dict)
    worker: int | None = None
    left_out: "Round | None" = None
    """Endings just before these rows that cannot be stored, since a reset has replaced their observations."""

    def __len__(self) -> int:
        return len(self.envs)

    @property
    def ends_episode(self) -> bool:
        return bool(len(self.envs) and np.count_nonzero(self.rows["is_last"]))


NO_ROUND = Round({}, np.zeros(0, np.intp), Infos.listed([]))


class Driver(EnvOwner, Protocol):
    """Turns envs and an agent into rows, a round at a time."""

    def start(self, step: int, episodes: Mapping[int, int]) -> None:
        """Begin new episodes. `episodes` is the loop's running count of those that each env has begun."""

    def act(self, step: int, updates: int) -> Round:
        """The next rows, which may be none. Nothing writes to their arrays afterwards."""

    def advance(self) -> None:
        """Move the envs on. Does not touch the agent, whose update may be running meanwhile."""

    def close(self) -> None: ...
