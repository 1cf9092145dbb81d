"""What runs in each Ray actor, and the form in which its rows travel."""

import copy
import pickle
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from goalrl.rows import Batch
from goalrl.run.local_driver import LocalDriver
from goalrl.run.protocols import Arrival, Distributable, Exploring
from goalrl.run.stepping import training_seed
from goalrl.seeding import set_seed

_LONGEST_FRAGMENT_SECONDS = 0.5
_PLAIN_TYPES = (bool, int, float, str, bytes, np.generic, type(None))


class Job(NamedTuple):
    """All that a worker needs in order to begin."""

    factories: bytes
    import_paths: list[str]
    worker: int
    workers: int
    envs: int
    seed: int
    step: int
    episodes: dict[int, int]
    exploration: bytes
    env_attributes: dict[str, bytes]


class Fragment(NamedTuple):
    """Rounds of one worker. The rows are stacked, since many small arrays are slow to pickle.

    State travels pickled, here and in a job, since Ray would hand its arrays over read-only.
    """

    columns: Batch
    rounds: list[list[tuple[int, dict[str, object], dict[str, object]]]]
    exploration: bytes

    def unpack(self, worker: int) -> list[list[Arrival]]:
        # Ray's arrays are read-only views that would pin its object store.
        columns = [np.array(column) for column in self.columns.values()]
        rows = (dict(zip(self.columns, values, strict=True)) for values in zip(*columns, strict=True))
        return [[Arrival(next(rows), *details, worker) for details in round_] for round_ in self.rounds]


class Worker:
    """A copy of the agent, acting in envs of its own."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._driver: LocalDriver | None = None
        self._updates = -1

    def prepare(self) -> LocalDriver:
        """Build the agent and the envs. In the constructor, a user's exception would look like a death."""
        if self._driver is None:
            job = self._job
            sys.path.extend(path for path in job.import_paths if path not in sys.path)
            make_agent, make_env = pickle.loads(job.factories)
            seed = training_seed(job.seed, "worker", job.worker, job.step)
            set_seed(seed)
            self._agent = make_agent()
            if isinstance(self._agent, Distributable):
                self._agent.assign(job.worker, job.workers, seed)
            if isinstance(self._agent, Exploring) and (exploration := pickle.loads(job.exploration)) is not None:
                self._agent.load_exploration(exploration)
            driver = LocalDriver(self._agent, make_env, envs=job.envs, seed=job.seed, worker=job.worker)
            for name, value in job.env_attributes.items():
                driver.set_env_attr(name, pickle.loads(value))
            driver.start(job.step, job.episodes)
            self._driver = driver
        return self._driver

    def greet(self) -> None:
        """Answers as soon as the process is up."""

    def ready(self) -> None:
        self.prepare()

    def set_env_attr(self, name: str, value: bytes) -> None:
        self.prepare().set_env_attr(name, pickle.loads(value))

    def collect(self, weights: bytes, updates: int, step: int, rounds: int) -> Fragment:
        """Play `rounds` rounds with the agent as it was after `updates` updates. A slow env plays fewer."""
        driver, agent = self.prepare(), self._agent
        if updates != self._updates:
            (agent.load_actor if isinstance(agent, Distributable) else agent.load)(pickle.loads(weights))
            self._updates = updates
        rows, details = [], []
        deadline = time.monotonic() + _LONGEST_FRAGMENT_SECONDS
        for _ in range(rounds):
            driver.advance()
            arrivals = driver.act(step)
            rows += [arrival.row for arrival in arrivals]
            details.append([(each.env, _snapshot(each.info), _snapshot(each.logs)) for each in arrivals])
            if time.monotonic() > deadline:
                break
        exploration = pickle.dumps(agent.save_exploration() if isinstance(agent, Exploring) else None)
        return Fragment({key: np.array([row[key] for row in rows]) for key in rows[0]}, details, exploration)

    def close(self) -> None:
        if self._driver is not None:
            self._driver.close()


def _snapshot(info: Mapping[str, object]) -> dict[str, object]:
    """A copy of the data in `info`, which the env may reuse. Other objects may not pickle, so they stay."""
    kept: dict[str, object] = {}
    for key, value in info.items():
        if isinstance(value, _PLAIN_TYPES):
            kept[key] = value
        elif isinstance(value, Mapping):
            kept[key] = _snapshot(value)
        elif isinstance(value, np.ndarray | list | tuple):
            kept[key] = copy.deepcopy(value)
    return kept
