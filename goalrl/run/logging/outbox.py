"""Sends metrics from a thread, so that a tracker that is slow or down costs no training."""

import collections
import contextlib
import threading
import time
import warnings
from pathlib import Path
from typing import NamedTuple, Protocol

from goalrl.stored import storage
from goalrl.stored.migrations import current, upgrade

_FIRST_ANSWER_SECONDS = 1.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_MOST_ENTRIES = 100_000


class Entry(NamedTuple):
    step: int
    time: float
    values: dict[str, object]


class Connection(Protocol):
    """A run in a tracker. Any call may block or raise, and is then repeated."""

    entries_in_a_call: int
    patience: float
    """The seconds without progress after which a run that is over waits no longer."""

    def connect(self) -> None: ...

    def send(self, entries: list[Entry]) -> None: ...

    def finish(self) -> None: ...


class Outbox:
    """Keeps entries in order until the tracker has taken them. Those left at the end wait in the file `unsent`."""

    def __init__(self, connection: Connection, unsent: Path | None) -> None:
        self._connection, self._unsent, self._name = connection, unsent, type(connection).__name__
        self._entries: collections.deque[Entry] = collections.deque()
        if unsent:
            with contextlib.suppress(storage.DamagedError):
                stored = upgrade("unsent", storage.read_json(unsent), unsent)
                self._entries.extend(Entry(*entry) for entry in stored["entries"])
        self._fault: Exception | None = None
        self._is_connected = self._has_warned = False
        self._answered, self._news, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="goalrl-tracker", daemon=True)

    def open(self) -> None:
        """Waits a moment, so that a wrong key or address is told before the run begins."""
        self._thread.start()
        self._answered.wait(_FIRST_ANSWER_SECONDS)
        self._tell_fault()

    def put(self, step: int, values: dict[str, object]) -> None:
        if len(self._entries) < _MOST_ENTRIES:
            self._entries.append(Entry(int(step), time.time(), values))
        self._news.set()
        self._tell_fault()

    def close(self) -> None:
        self._closing.set()
        self._news.set()
        try:
            waiting = None
            while self._thread.is_alive() and waiting != (waiting := len(self._entries)):
                self._thread.join(self._connection.patience)
        finally:
            if left := list(self._entries.copy()):
                self._keep(left)

    def _work(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            self._news.clear()
            is_last = self._closing.is_set()
            try:
                self._deliver()
                if is_last:
                    self._connection.finish()
            except Exception as error:
                self._fault = error
                self._answered.set()
                self._closing.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                pause = _SHORTEST_PAUSE
                if not is_last:
                    self._news.wait()
            if is_last:
                return

    def _deliver(self) -> None:
        connection, entries = self._connection, self._entries
        if not self._is_connected:
            connection.connect()
            self._is_connected = True
            self._answered.set()
        while count := min(len(entries), connection.entries_in_a_call):
            connection.send([entries[index] for index in range(count)])
            for _ in range(count):
                entries.popleft()
        if self._unsent:
            self._unsent.unlink(missing_ok=True)

    def _tell_fault(self) -> None:
        if (fault := self._fault) and not self._has_warned:
            self._has_warned = True
            outcome = "Training goes on, and logging catches up once it works again."
            warnings.warn(f"{self._name} failed ({type(fault).__name__}: {fault}). {outcome}", stacklevel=1)

    def _keep(self, left: list[Entry]) -> None:
        outcome = "Without a logdir, they are dropped."
        if self._unsent:
            plain = [
                [step, when, {key: value for key, value in values.items() if isinstance(value, str | float)}]
                for step, when, values in left
            ]
            storage.write_json(self._unsent, {"version": current("unsent"), "entries": plain})
            outcome = f"They wait in {self._unsent}. Repeat the call to send them."
        cause = self._fault or "it does not answer"
        warnings.warn(f"{self._name} could not send {len(left):,} entries ({cause}). {outcome}", stacklevel=1)
