"""Collects rows in Ray actors while the learner trains."""

import collections
import contextlib
import dataclasses
import pickle
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from goalrl.errors import UsageError, require
from goalrl.run.args import LoopArgs
from goalrl.run.protocols import Agent, Arrival, Distributable, Scheduled
from goalrl.run.ray_session import ray_session
from goalrl.run.ray_worker import Job, Worker

# With two requests open, a worker fills one parcel while the learner empties the other.
_OPEN_REQUESTS = 2
_MOST_DEATHS_IN_A_ROW = 3
_POLL_SECONDS = 0.1
_CLOSING_SECONDS = 5.0
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


@dataclasses.dataclass
class _Post:
    """A worker's place in the run, which outlasts the actors that fill it."""

    worker: int
    actor: Any = None
    node: str | None = None
    deaths: int = 0
    requests: collections.deque[Any] = dataclasses.field(default_factory=collections.deque)


class RayDriver:
    """Hands the loop its workers' rows, a round at a time.

    A worker is asked for another parcel, with the latest weights, only when the loop has used one up. That
    bounds both the rows that wait and their age, and makes workers wait for a slow learner.
    """

    def __init__(
        self, agent: Agent, make_agent: Callable[[], Agent], make_env: Callable[[int], Any], args: LoopArgs
    ) -> None:
        self._ray: Any = require("ray", "ray")
        self._args = args
        self._save = agent.save_actor if isinstance(agent, Distributable) else agent.save
        self._set_step = agent.set_step if isinstance(agent, Scheduled) else None
        self._factories = _pickle_factories(make_agent, make_env)
        self._posts = [_Post(worker) for worker in range(args.workers)]
        self._rounds: collections.deque[list[Arrival]] = collections.deque()
        self._published: tuple[Any, int] = (None, -1)
        self._stack = contextlib.ExitStack()

    def start(self, step: int, episodes: Mapping[int, int]) -> None:
        self._episodes = episodes
        self._variables = dict.fromkeys(_THREAD_VARIABLES, "1")
        self._variables |= self._stack.enter_context(ray_session(self._args.ray_address))
        self._stack.callback(self._dismiss_all)
        self._actor_class = self._ray.remote(Worker)
        for post in self._posts:
            self._hire(post, step)
        # Waiting here keeps start-up out of the training time, and shows a faulty env before any writing.
        for request in [post.actor.ready.remote() for post in self._posts]:
            self._receive(request)

    def act(self, step: int, updates: int) -> list[Arrival]:
        """The next round, or none if no worker has answered yet."""
        if self._set_step:
            self._set_step(step)
        if not self._rounds:
            self._request(step, updates)
            self._take_parcel(step)
        return self._rounds.popleft() if self._rounds else []

    def advance(self) -> None:
        """The workers step by themselves."""

    def close(self) -> None:
        self._stack.close()

    def _request(self, step: int, updates: int) -> None:
        for post in self._posts:
            while len(post.requests) < _OPEN_REQUESTS:
                if self._published[1] != updates:
                    self._published = (self._ray.put(pickle.dumps(self._save())), updates)
                request = post.actor.collect.remote(*self._published, step, self._args.worker_rounds)
                post.requests.append(request)

    def _take_parcel(self, step: int) -> None:
        """Serve the worker that has waited longest among those with an answer."""
        oldest = [post.requests[0] for post in self._posts]
        if not self._ray.wait(oldest, timeout=_POLL_SECONDS)[0]:
            return
        answered = set(self._ray.wait(oldest, num_returns=len(oldest), timeout=0)[0])
        post = next((post for post in self._posts if post.requests[0] in answered), None)
        if post is None:
            return
        self._posts.remove(post)
        self._posts.append(post)
        parcel = self._receive(post.requests.popleft())
        if isinstance(parcel, Exception):
            self._replace(post, step, parcel)
        else:
            post.deaths = 0
            self._rounds.extend(parcel.unpack(post.worker))

    def _receive(self, request: Any) -> Any:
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

    def _replace(self, post: _Post, step: int, error: Exception) -> None:
        """The newcomer's first rows have `is_first`, which closes the open episodes as truncated."""
        post.deaths += 1
        if post.deaths >= _MOST_DEATHS_IN_A_ROW:
            raise RuntimeError(
                f"Worker {post.worker} died {post.deaths} times in a row without sending a row. The env or "
                "the agent probably crashes its process or runs out of memory. Try it without workers."
            ) from error
        warnings.warn(f"Worker {post.worker} died and is being replaced.", stacklevel=1)
        self._ray.kill(post.actor)
        post.requests.clear()
        self._hire(post, step)

    def _hire(self, post: _Post, step: int) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        args = self._args
        paths = [str(Path(path).absolute()) for path in sys.path]
        episodes = dict(self._episodes)
        job = Job(self._factories, paths, post.worker, args.workers, args.envs, args.seed, step, episodes)
        post.node = None
        post.node = self._least_busy_node()
        # Reserving no CPU lets workers outnumber cores, as they should where a simulator mostly waits.
        # Ray puts an actor that reserves nothing on a random node, unless its affinity is hard.
        post.actor = self._actor_class.options(
            num_cpus=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(post.node, soft=False),
            runtime_env={"env_vars": self._variables},
        ).remote(job)

    def _least_busy_node(self) -> str:
        """The node with the fewest workers for each core. Nodes that offer no cores come last."""
        taken = collections.Counter(post.node for post in self._posts)
        cores = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in self._ray.nodes() if node["Alive"]}
        return min(cores, key=lambda node: (not cores[node], taken[node] / (cores[node] or 1)))

    def _dismiss_all(self) -> None:
        actors = [post.actor for post in self._posts if post.actor is not None]
        try:
            closings = [actor.close.remote() for actor in actors]
            self._ray.wait(closings, num_returns=len(closings), timeout=_CLOSING_SECONDS)
            # Ray prints the errors in answers that nobody has read.
            for request in [*closings, *(request for post in self._posts for request in post.requests)]:
                with contextlib.suppress(Exception):
                    self._ray.get(request, timeout=0)
        finally:
            for actor in actors:
                self._ray.kill(actor)
            self._posts.clear()
            self._published = (None, -1)


def _pickle_factories(make_agent: Callable[[], Agent], make_env: Callable[[int], Any]) -> bytes:
    # In a spawned process the user's script goes by a name under which no worker could import it.
    if (script := sys.modules["__main__"]).__name__ == "__mp_main__":
        cloudpickle.register_pickle_by_value(script)
    try:
        return cloudpickle.dumps((make_agent, make_env))
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
        raise UsageError(
            f"Workers need make_agent and make_env pickled, and that failed: {error}. "
            "Build locks, files and simulators inside these functions, not outside them."
        ) from error
