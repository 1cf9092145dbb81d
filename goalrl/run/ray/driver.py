"""Collects rows in Ray actors while the learner trains."""

import collections
import contextlib
import dataclasses
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from goalrl.errors import UsageError, require
from goalrl.rows import State
from goalrl.run.args import LoopArgs
from goalrl.run.guard import StoppedError
from goalrl.run.protocols import NO_ROUND, Agent, Distributable, EnvMaker, Round, Scheduled
from goalrl.run.ray.session import ray_session
from goalrl.run.ray.worker import Fragment, Job, Worker

# With two requests open, a worker fills one fragment while the learner empties the other.
_OPEN_REQUESTS = 2
_MOST_DEATHS_IN_A_ROW = 3
_POLL_SECONDS = 0.1
_CLOSING_SECONDS = 5.0
_PROCESS_SECONDS = 60.0
_BUILDING_SECONDS = 1800.0
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_WORKER_VARIABLES = ONE_THREAD | {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}


@dataclasses.dataclass
class _Seat:
    """A worker's place in the run, which outlasts the actors that fill it."""

    worker: int
    actor: Any = None
    node: str | None = None
    deaths: int = 0
    requests: collections.deque[object] = dataclasses.field(default_factory=collections.deque)
    awaited: list[tuple[object, float, str]] = dataclasses.field(default_factory=list)
    """The stages of its start that are still to come: a request, the seconds allowed, and why it may be late."""


class RayDriver:
    """Hands the loop its workers' rows, a round at a time.

    A worker is asked for another fragment, with the latest weights, only when the loop has used one up. That
    bounds both the rows that wait and their age, and makes workers wait for a slow learner.
    `exploration` is kept up to date with each worker's latest state, and read whenever one starts.
    """

    def __init__(
        self,
        agent: Agent,
        make_agent: Callable[[], Agent],
        make_env: EnvMaker,
        args: LoopArgs,
        exploration: dict[int, State],
    ) -> None:
        self._ray = require("ray", "ray")
        self._exploration = exploration
        self._env_attributes: dict[str, bytes] = {}
        self._args = args
        self._save = agent.save_actor if isinstance(agent, Distributable) else agent.save
        self._set_step = agent.set_step if isinstance(agent, Scheduled) else None
        self._factories = _pickle_factories(make_agent, make_env)
        self._seats = [_Seat(worker) for worker in range(args.workers)]
        self._rounds: collections.deque[Round] = collections.deque()
        self._published: tuple[object, int] = (None, -1)
        self._stack = contextlib.ExitStack()

    def start(self, step: int, episodes: Mapping[int, int]) -> None:
        self._episodes = episodes
        self._variables = _WORKER_VARIABLES | self._stack.enter_context(ray_session(self._args.ray_address))
        self._stack.callback(self._dismiss_all)
        self._actor_class = self._ray.remote(Worker)
        for seat in self._seats:
            self._hire(seat, step)
        # Waiting here keeps start-up out of the training time, and shows a faulty env before any writing.
        while awaited := [seat.awaited[0][0] for seat in self._seats if seat.awaited]:
            self._ray.wait(awaited, timeout=_POLL_SECONDS)
            self._follow_starts()

    def act(self, step: int, updates: int) -> Round:
        """The next round, or none if no worker has answered yet."""
        if self._set_step:
            self._set_step(step)
        if not self._rounds:
            self._follow_starts()
            self._request(step, updates)
            self._take_fragment(step)
        return self._rounds.popleft() if self._rounds else NO_ROUND

    def advance(self) -> None:
        """The workers step by themselves."""

    def set_env_attr(self, name: str, value: object) -> None:
        """Each worker first finishes the fragments that it has been asked for."""
        pickled = _pickle(value, f"the value of {name}", "Give plain data.")
        requests = [seat.actor.set_env_attr.remote(name, pickled) for seat in self._seats]
        # One that is still starting is not waited for: it takes its requests in order.
        for seat, request in zip(self._seats, requests, strict=True):
            if not seat.awaited:
                self._receive(request)
        self._env_attributes[name] = pickled

    def close(self) -> None:
        self._stack.close()

    def _follow_starts(self) -> None:
        """Ray retries for ever. The time counts from any worker's last progress, since many start slowly together."""
        for seat in self._seats:
            while seat.awaited and self._ray.wait([seat.awaited[0][0]], timeout=0)[0]:
                self._receive(seat.awaited.pop(0)[0])
                self._progressed_at = time.monotonic()
        for seat in self._seats:
            for _, seconds, cause in seat.awaited[:1]:
                if time.monotonic() - self._progressed_at > seconds:
                    raise StoppedError(f"Worker {seat.worker} has not started after {seconds:g} seconds: {cause}")

    def _request(self, step: int, updates: int) -> None:
        for seat in self._seats:
            while len(seat.requests) < _OPEN_REQUESTS:
                if self._published[1] != updates:
                    self._published = (self._ray.put(pickle.dumps(self._save())), updates)
                request = seat.actor.collect.remote(*self._published, step, self._args.worker_rounds)
                seat.requests.append(request)

    def _take_fragment(self, step: int) -> None:
        """Serve the worker that has waited longest among those with an answer."""
        oldest = [seat.requests[0] for seat in self._seats]
        if not self._ray.wait(oldest, timeout=_POLL_SECONDS)[0]:
            return
        answered = set(self._ray.wait(oldest, num_returns=len(oldest), timeout=0)[0])
        seat = next((seat for seat in self._seats if seat.requests[0] in answered), None)
        if seat is None:
            return
        self._seats.remove(seat)
        self._seats.append(seat)
        fragment = self._receive(seat.requests.popleft())
        if not isinstance(fragment, Fragment):
            self._replace(seat, step, fragment)
            return
        seat.deaths = 0
        self._rounds.extend(pickle.loads(fragment.rounds))
        if (exploration := pickle.loads(fragment.exploration)) is not None:
            self._exploration[seat.worker] = exploration

    def _receive(self, request: object) -> Fragment | Exception | None:
        """A worker's answer, or the error that tells of its death. A user's exception is raised."""
        errors = self._ray.exceptions
        deaths = (errors.RayActorError, errors.ActorUnschedulableError, errors.ObjectLostError, errors.OutOfMemoryError)
        try:
            return self._ray.get(request)
        except errors.RayTaskError as error:
            if isinstance(error.cause, UsageError):
                raise UsageError(str(error.cause)) from error
            raise
        except deaths as error:
            return error

    def _replace(self, seat: _Seat, step: int, error: Exception | None) -> None:
        """The newcomer's first rows have `is_first`, which closes the open episodes as truncated."""
        seat.deaths += 1
        if seat.deaths >= _MOST_DEATHS_IN_A_ROW:
            raise StoppedError(
                f"Worker {seat.worker} died {seat.deaths} times in a row without sending a row. The env or "
                "the agent probably crashes its process or runs out of memory. Try it without workers. "
                f"Ray says: {error}"
            ) from error
        warnings.warn(f"Worker {seat.worker} died and is being replaced.", stacklevel=1)
        self._ray.kill(seat.actor)
        seat.requests.clear()
        self._hire(seat, step)

    def _hire(self, seat: _Seat, step: int) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        args = self._args
        paths = [str(Path(path).absolute()) for path in sys.path]
        carried = (dict(self._episodes), pickle.dumps(self._exploration.get(seat.worker)), self._env_attributes)
        job = Job(self._factories, paths, seat.worker, args.workers, args.envs, args.seed, step, *carried)
        seat.node = None
        seat.node = self._least_busy_node()
        # Reserving no CPU lets workers outnumber cores, as they should where a simulator mostly waits.
        # Ray puts an actor that reserves nothing on a random node, unless its affinity is hard.
        seat.actor = self._actor_class.options(
            num_cpus=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(seat.node, soft=False),
            runtime_env={"env_vars": self._variables},
        ).remote(job)
        no_process = (
            "Ray could not bring up its process. Its node probably has too little memory, or another Python "
            "environment than this one. Ray's reason is in raylet.err, in its folder session_latest/logs."
        )
        no_envs = "building its agent and envs, or their first reset, hangs. Try it without workers."
        seat.awaited = [
            (seat.actor.greet.remote(), _PROCESS_SECONDS, no_process),
            (seat.actor.ready.remote(), _BUILDING_SECONDS, no_envs),
        ]
        self._progressed_at = time.monotonic()

    def _least_busy_node(self) -> str:
        """The node with the fewest workers for each core. Nodes that offer no cores come last."""
        taken = collections.Counter(seat.node for seat in self._seats)
        cores = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in self._ray.nodes() if node["Alive"]}
        return min(cores, key=lambda node: (not cores[node], taken[node] / (cores[node] or 1)))

    def _dismiss_all(self) -> None:
        actors = [seat.actor for seat in self._seats if seat.actor is not None]
        try:
            closings = [actor.close.remote() for actor in actors]
            self._ray.wait(closings, num_returns=len(closings), timeout=_CLOSING_SECONDS)
            # Ray prints the errors in answers that nobody has read.
            for request in [*closings, *(request for seat in self._seats for request in seat.requests)]:
                with contextlib.suppress(Exception):
                    self._ray.get(request, timeout=0)
        finally:
            for actor in actors:
                self._ray.kill(actor)
            self._seats.clear()
            self._published = (None, -1)


def _pickle_factories(make_agent: Callable[[], Agent], make_env: EnvMaker) -> bytes:
    # In a spawned process the user's script goes by a name under which no worker could import it.
    if (script := sys.modules["__main__"]).__name__ == "__mp_main__":
        cloudpickle.register_pickle_by_value(script)
    advice = "Build locks, files and simulators inside these functions, not outside them."
    return _pickle((make_agent, make_env), "make_agent and make_env", advice)


def _pickle(value: object, what: str, advice: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
        raise UsageError(f"Workers need {what} pickled, and that failed: {error}. {advice}") from error
