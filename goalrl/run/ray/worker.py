"""What runs in each Ray actor, and the form in which its rows travel."""

import copy
import pickle
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from goalrl.run.local_driver import LocalDriver
from goalrl.run.protocols import Distributable, Exploring, Round
from goalrl.run.stepping import training_seed
from goalrl.seeding import set_seed
from goalrl.spaces.infos import Group, Infos
from goalrl.stepwise import FEWEST_IN_BULK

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
    """Rounds of one worker. They travel pickled, as state does, since Ray would hand their arrays over read-only."""

    rounds: bytes
    exploration: bytes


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
        played = []
        deadline = time.monotonic() + _LONGEST_FRAGMENT_SECONDS
        for _ in range(rounds):
            driver.advance()
            played.append(_for_travel(driver.act(step), self._job.worker))
            if time.monotonic() > deadline:
                break
        exploration = agent.save_exploration() if isinstance(agent, Exploring) else None
        return Fragment(pickle.dumps(played, pickle.HIGHEST_PROTOCOL), pickle.dumps(exploration))

    def close(self) -> None:
        if self._driver is not None:
            self._driver.close()


def _for_travel(round_: Round, worker: int) -> Round:
    """With its infos in the form in which the learner will read them."""
    if len(round_) < FEWEST_IN_BULK:
        infos = Infos.listed(list(map(_snapshot, round_.infos)))
    else:
        infos = Infos(len(round_), [Group(rows, _snapshot(fields)) for rows, fields in round_.infos.groups])
    logs = {key: copy.deepcopy(values) for key, values in round_.logs.items() if _is_data(values)}
    return Round(
        round_.rows, round_.envs, infos, logs, worker, round_.left_out and _for_travel(round_.left_out, worker)
    )


def _snapshot(info: Mapping[str, object]) -> dict[str, object]:
    """A copy of the data in `info`, which the env may reuse. Other objects may not pickle, so they stay."""
    return {
        key: _snapshot(value) if isinstance(value, Mapping) else copy.deepcopy(value)
        for key, value in info.items()
        if isinstance(value, Mapping) or _is_data(value)
    }


def _is_data(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype != object or all(map(_is_data, value.flat))
    if isinstance(value, list | tuple | dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return isinstance(value, _PLAIN_TYPES)
