"""The half of a real-time run that stays on the caller's thread, with the env."""

import gc
import queue
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from goalrl.rows import State
from goalrl.run.guard import Faults, Interrupts
from goalrl.run.local_driver import LocalDriver
from goalrl.run.protocols import Round
from goalrl.run.realtime.pace import Pace, Timing
from goalrl.run.realtime.protocols import LiveActor
from goalrl.spaces.infos import Infos
from goalrl.spaces.reading import copied
from goalrl.stored.infos import shareable
from goalrl.stored.journal import Entry, EpisodeWriter

UNWRITTEN = "Could not write a step", "Training goes on, but a kill would lose the steps since the last checkpoint."


class Ending(NamedTuple):
    """What the learner's thread is to finish when an episode is over."""

    file: EpisodeWriter | None
    exploration: State


class Acting:
    """Steps the env without a pause. Each row goes to the disk, and then into `outbox`."""

    def __init__(self, actor: LiveActor, driver: LocalDriver, logdir: Path | None) -> None:
        self._actor, self._driver, self._logdir = actor, driver, logdir
        self._file: EpisodeWriter | None = None
        self.faults, self.pace = Faults(OSError), Pace()
        self.outbox = queue.SimpleQueue[Round | Ending | None]()
        self._requests = queue.SimpleQueue[tuple[Future[None], str, object] | None]()

    def set_env_attr(self, name: str, value: object) -> None:
        """Called on the learner's thread. It waits until this one has done it, between two steps."""
        self._requests.put((done := Future[None](), name, value))
        done.result()

    def wait_for(self, learning: Future[None]) -> None:
        """Tell the learner that acting is over, and serve it until it has ended."""
        self.outbox.put(None)
        learning.add_done_callback(lambda _: self._requests.put(None))
        while request := self._requests.get():
            self._serve(*request)
        learning.result()

    def play(
        self, step: int, episodes: Mapping[int, int], interrupts: Interrupts, is_over: Callable[[int], bool]
    ) -> None:
        """Until `is_over(steps)`. Every reset begins an episode, and every step that returns is passed on."""
        self._open(step)
        try:
            self._driver.start(step, episodes)
            returned = None
            while True:
                row = self._choose(step)
                step += not row["is_first"]
                if is_over(step):
                    return
                while not self._requests.empty() and (request := self._requests.get()):
                    self._serve(*request)
                if row["is_last"]:
                    self._end_episode()
                    gc.collect()
                    self._open(step)
                commanded = time.perf_counter()
                interrupts.is_in_env = True
                self._driver.advance()
                interrupts.is_in_env = bool(row["is_last"])  # Then the reset is still to come.
                before, returned = returned, time.perf_counter()
                if before and not (row["is_first"] or row["is_last"]):
                    age = commanded - self._actor.weights_time
                    self.pace.timings.append(Timing(commanded - before, returned - before, age))
        finally:
            interrupts.is_in_env = False
            self._end_episode()

    def _serve(self, done: Future[None], name: str, value: object) -> None:
        try:
            self._driver.set_env_attr(name, value)
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    def _choose(self, step: int) -> Mapping[str, object]:
        round_ = self._driver.act(step)
        row, info = {key: column[0] for key, column in round_.rows.items()}, copied(round_.infos[0])
        round_.infos, round_.logs = Infos.listed([info]), {key: [copied(own[0])] for key, own in round_.logs.items()}
        if self._file:  # One that has failed gets no more rows, since they must follow each other.
            with self.faults.survived(*UNWRITTEN):
                file, self._file = self._file, None
                file.write(Entry(row, shareable(info)))
                self._file = file
        self.outbox.put(round_)
        return row

    def _open(self, step: int) -> None:
        if self._logdir:
            with self.faults.survived(*UNWRITTEN):
                self._file = EpisodeWriter(self._logdir, step)

    def _end_episode(self) -> None:
        file, self._file = self._file, None
        if file:
            with self.faults.survived(*UNWRITTEN):
                file.close()
        self.outbox.put(Ending(file, self._actor.save_exploration()))
