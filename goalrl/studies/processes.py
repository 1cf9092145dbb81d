"""Calling functions each in a fresh process, on this machine's cores or on Ray."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cloudpickle
import psutil

from goalrl.envs.instances.naming import Registry
from goalrl.errors import UsageError, require
from goalrl.run import LoopState
from goalrl.run.guard import STOPPING_SIGNALS
from goalrl.run.ray.driver import ONE_THREAD
from goalrl.run.ray.session import ray_session

_START = "import sys; sys.path[:0] = sys.argv[1:]; from goalrl.studies.processes import serve; serve()"
_SECONDS_TO_SAVE = 30
_SECONDS_BETWEEN_LOOKS = 0.2
_MOST_RAY_TASKS = 256


@dataclass(frozen=True)
class Job:
    """A pickled call. What it prints is added to `log`, or else goes to this process's stderr."""

    call: bytes
    log: Path | None
    cores: int
    gpus: int
    folder: Path
    search_path: tuple[str, ...]

    @classmethod
    def of(cls, call: Callable[[], object], log: Path | None = None, cores: int = 1, gpus: int = 0) -> Self:
        try:
            pickled = cloudpickle.dumps(call)
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
            raise UsageError(
                f"Each run has a process of its own, so the env and the settings must pickle, and that failed: "
                f"{error}. Give an id, or a function that makes the env."
            ) from error
        return cls(pickled, log, cores, gpus, Path.cwd(), (*sys.path, str(Path(__file__).parents[2])))


class Pool:
    """Runs jobs. Leaving its block, as a signal does, stops those that are still running and waits for them."""

    def __init__(self, processes: int | None, ray_address: str | None) -> None:
        self._processes, self._on_ray, self._address = processes, ray_address not in (None, "", "local"), ray_address
        self._stack = contextlib.ExitStack()
        self._stoppers: set[Callable[[], object]] = set()
        self._is_closed = False
        self._registry = Registry()

    def __enter__(self) -> Self:
        if self._on_ray:
            self._ray = require("ray", "ray")
            self._stack.enter_context(ray_session(self._address))
        elif threading.current_thread() is threading.main_thread():
            for number in STOPPING_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    self._stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
        return self

    def _on_signal(self, number: int, frame: object) -> None:
        if not self._is_closed:  # Signals often come twice.
            self._is_closed = True
            raise SystemExit(128 + number)

    def __exit__(self, *details: object) -> None:
        self._is_closed = True
        with self._stack:
            for stop in list(self._stoppers):
                stop()

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[int, str | None]]:
        """The index of each job as it ends, and why it failed, if it did."""
        usual = _MOST_RAY_TASKS if self._on_ray else usable_cores() // max((job.cores for job in jobs), default=1)
        threads = ThreadPoolExecutor(self._processes or max(usual, 1))
        self._stack.callback(threads.shutdown, cancel_futures=True)
        futures = {threads.submit(self._run_one, job): index for index, job in enumerate(jobs)}
        while futures:
            # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
            for future in wait(futures, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED).done:
                yield futures.pop(future), future.result()

    def _run_one(self, job: Job) -> str | None:
        if self._is_closed:
            return "It was not started."
        if not self._on_ray:
            return _in_new_process(job, self._registry, self._stoppable)
        ray = self._ray
        task = ray.remote(_in_new_process).options(num_cpus=job.cores, num_gpus=job.gpus).remote(job, self._registry)
        with self._stoppable(lambda: ray.cancel(task, force=True)):
            try:
                return ray.get(task)
            except ray.exceptions.RayError as error:
                return f"Ray could not run it: {str(error).strip().splitlines()[-1]}"

    @contextlib.contextmanager
    def _stoppable(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stoppers.add(stop)
        try:
            if self._is_closed:
                stop()
            yield
        finally:
            self._stoppers.discard(stop)


def usable_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    cores = len(psutil.Process().cpu_affinity()) if hasattr(psutil.Process, "cpu_affinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, max(quota // period, 1))
    return cores


def _in_new_process(
    job: Job,
    registry: Registry,
    stoppable: Callable[[Callable[[], None]], contextlib.AbstractContextManager] = contextlib.nullcontext,
) -> str | None:
    """Unlike `multiprocessing`, this does not run the user's script again, so that needs no main guard.

    No pipe stays open. The job's own children would hold it, and on Windows a thread that waits on one keeps libraries
    from loading.
    """
    try:
        with (
            job.log.open("ab") if job.log else contextlib.nullcontext() as log,
            tempfile.TemporaryFile() as report,
            subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, *job.search_path],
                stdin=subprocess.PIPE,
                stdout=report,
                stderr=log,
                cwd=job.folder if job.folder.is_dir() else None,
                env={**ONE_THREAD, **os.environ},
            ) as process,
            stoppable(lambda: _stop(process)),
        ):
            process.communicate(pickle.dumps((os.getpid(), registry, job.call)))
            status = process.returncode
            report.seek(0)
            fault = report.read().decode(errors="replace").strip() if status == 1 else ""
    except OSError as error:
        return f"Its process could not start: {error}. On Ray, every node must see the logdir."
    return fault or (f"Its process ended with the status {status}." if status else None)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    deadline = threading.Timer(_SECONDS_TO_SAVE, process.kill)
    deadline.daemon = True
    deadline.start()


def _on_signals(handler: Callable[[int], object]) -> None:
    """`handler` gets the usual exit status."""
    for number in STOPPING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: handler(128 + number))


class Stopper:
    """A callback for a job that trains. From the first round on, a signal ends the run between two episodes.

    A save within an episode would change what the run learns from there on.
    """

    _state: LoopState | None = None
    status = 0

    def __call__(self, state: LoopState) -> None:
        if self._state is None:
            self._state = state
            _on_signals(self._stop)

    def _stop(self, status: int) -> None:
        assert self._state
        self.status = status
        self._state.stop_between_episodes()


def serve() -> None:
    """In the new process: make the call that comes on stdin, and give a fault as one line on stdout."""
    report = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    os.dup2(2, 1)
    _on_signals(os._exit)
    warnings.formatwarning = lambda message, *place, **more: f"goalrl: warning: {message}\n"
    try:
        parent, registry, call = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with, args=(psutil.Process(parent),), daemon=True).start()
        registry.install()
        pickle.loads(call)()
    except Exception as error:
        if not isinstance(error, UsageError):
            traceback.print_exc()
        text = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        print(" ".join(text.split())[:1000], file=report, flush=True)
        sys.exit(1)


def _end_with(parent: psutil.Process) -> None:
    """An orphan would keep the run's folder locked."""
    with contextlib.suppress(psutil.NoSuchProcess):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(2)
