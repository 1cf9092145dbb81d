"""Keeps the outside world from costing steps: signals, broken terminals and loggers that fail."""

import contextlib
import functools
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Self, TextIO

from goalrl.errors import UsageError
from goalrl.run.protocols import Logger, Metrics, Resumable, Tracker

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")
STOPPING_SIGNALS = tuple(getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name))
"""What terminals and job schedulers send before they kill. Each system has only some of them."""
_Handler = Callable[[int, FrameType | None], object]


class StoppedError(UsageError, RuntimeError):
    """The run cannot go on, for a cause outside its agent."""


class Interrupts:
    """From `hold` on, puts off a request to stop until the block ends, so that the loop can save a whole step.

    A handler of the user's runs at once, and only its exit is put off. An ignored signal stays ignored. Only a second
    Ctrl-C aborts: other signals often come twice.
    """

    def __init__(self) -> None:
        self.pending: BaseException | None = None
        self.is_in_env = False
        """Envs are not saved and may hang, so there the exit of a user's handler is not put off."""
        self._presses = 0
        self._process = os.getpid()
        self._replaced: dict[int, tuple[_Handler, _Handler | int]] = {}
        """By signal: our handler, and the one that it stands for."""

    @property
    def is_aborted(self) -> bool:
        return self._presses > 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._release()
        if self.pending and kind is None:
            raise self.pending

    def hold(self) -> None:
        """Call it again to take in handlers that were set since."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in signal.valid_signals():
            found = signal.getsignal(number)
            if found is None or (number in self._replaced and found is self._replaced[number][0]):
                continue
            ours: _Handler
            if number in STOPPING_SIGNALS and found in (signal.SIG_DFL, signal.default_int_handler):
                ours = self._on_signal
            elif callable(found):
                ours = functools.partial(self._on_handled_signal, found)
            else:
                continue
            signal.signal(number, ours)
            self._replaced[number] = ours, found

    def _release(self) -> None:
        while self._replaced:
            number, (ours, found) = self._replaced.popitem()
            if signal.getsignal(number) is ours:
                signal.signal(number, found)

    def _on_handled_signal(self, handler: _Handler, number: int, frame: FrameType | None) -> None:
        # An alarm's TimeoutError is meant for the code that it interrupts.
        exits = BaseException if number in STOPPING_SIGNALS else (SystemExit, KeyboardInterrupt)
        try:
            handler(number, frame)
        except exits as error:
            self._presses += number == signal.SIGINT
            self.pending = self.pending or error
            if self.is_in_env or self.is_aborted or os.getpid() != self._process or not self._replaced:
                raise

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # A forked child inherits the handler, and has nothing to save.
            self._release()
            signal.raise_signal(number)
            return
        is_press = number == signal.SIGINT
        self._presses += is_press
        if is_press and self.is_aborted:
            raise KeyboardInterrupt
        self.pending = self.pending or (KeyboardInterrupt() if is_press else SystemExit(128 + number))
        note = "Press Ctrl-C again to abort without saving." if is_press else f"Got {signal.Signals(number).name}."
        # Not print(), which the signal may have interrupted. Without a stderr, its number may be some other file's.
        with contextlib.suppress(OSError, ValueError):
            if sys.__stderr__:
                os.write(sys.__stderr__.fileno(), f"\nStopping after this round. {note}\n".encode())


class ForgivingStream:
    """Stands for a stream that may be missing, closed, full or hung up, and drops what that cannot take."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        # What the encoding lacks is escaped, where it would otherwise cost the whole text.
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        self._try("write", text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        self._try("flush")

    def isatty(self) -> bool:
        return bool(self._try("isatty"))

    def _try(self, method: str, *arguments: str) -> object:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return getattr(self._stream, method)(*arguments)
        return None


@contextlib.contextmanager
def forgiving_streams() -> Iterator[None]:
    """No print or warning raises in this block, be it the loop's, an env's or a callback's."""
    with (
        contextlib.redirect_stdout(ForgivingStream(sys.stdout)),
        contextlib.redirect_stderr(ForgivingStream(sys.stderr)),
    ):
        yield


class Faults:
    """Turns exceptions into warnings, one for each cause."""

    def __init__(self, *caught: type[Exception]) -> None:
        self._caught = caught
        self._told: set[object] = set()

    @contextlib.contextmanager
    def survived(self, what: str, outcome: str) -> Iterator[None]:
        try:
            yield
        except self._caught as error:
            # A full disk is one cause, however many writers meet it.
            cause = getattr(error, "errno", None) or what
            if cause not in self._told:
                self._told.add(cause)
                warnings.warn(f"{what} ({type(error).__name__}: {error}). {outcome}", stacklevel=1)


class JoinedLogger:
    """Passes everything on to several loggers. One that fails stops neither the others nor the run."""

    def __init__(self, loggers: Iterable[Logger]) -> None:
        self._loggers = list(loggers)
        self._faults = Faults(Exception)
        for logger in self._loggers:
            if not (hasattr(logger, "write") and hasattr(logger, "close")):
                raise UsageError(f"A logger needs the methods write(step, metrics) and close(); {logger!r} lacks one.")

    def set_run(self, logdir: Path | None, settings: Mapping[str, object]) -> None:
        self._call([logger for logger in self._loggers if isinstance(logger, Tracker)], "set_run", logdir, settings)

    def start(self, step: int) -> None:
        self._call([logger for logger in self._loggers if isinstance(logger, Resumable)], "start", step)

    def write(self, step: int, metrics: Metrics) -> None:
        self._call(self._loggers, "write", step, metrics)

    def close(self) -> None:
        self._call(reversed(self._loggers), "close")

    def _call(self, loggers: Iterable[object], method: str, *arguments: object) -> None:
        for logger in loggers:
            outcome = "Training goes on, and so does logging once it works again."
            with self._faults.survived(f"{type(logger).__name__} failed", outcome):
                getattr(logger, method)(*arguments)
