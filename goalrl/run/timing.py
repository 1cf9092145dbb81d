"""When the loop logs, saves and stops."""

import contextlib
import math
import os
import signal
import threading
import time
from types import FrameType

from goalrl.run.metrics import EpisodeTracker

_ENDLESS_STEPS = 10_000
_LONGEST_WAIT_SECONDS = 600.0


class Timer:
    """Falls due `every` seconds after it was last restarted, or never if that is None."""

    def __init__(self, every: float | None) -> None:
        self._every = math.inf if every is None else every
        self.restart()

    def restart(self) -> None:
        self.due = time.perf_counter() + self._every


def is_time_to_save(overdue: float, episodes: EpisodeTracker) -> bool:
    """Whether a save that fell due `overdue` seconds ago should be made now.

    Envs are not saved, so only a save between episodes resumes exactly. That is worth waiting for with one
    env, unless its episode seems endless. Several envs may never end together.
    """
    if overdue < 0:
        return False
    if len(episodes.open) != 1 or len(episodes.begun) > 1:
        return True
    (episode,) = episodes.open.values()
    return episode["length"] >= _ENDLESS_STEPS or overdue >= _LONGEST_WAIT_SECONDS


class Interrupts:
    """Holds back the first Ctrl-C until the block ends, so that the loop can finish its round and save.

    A second one is raised at once. A handler that the user has installed is left alone.
    """

    def __init__(self) -> None:
        self.count = 0
        self._installed = False

    def __enter__(self) -> "Interrupts":
        in_main_thread = threading.current_thread() is threading.main_thread()
        self._installed = in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._installed:
            signal.signal(signal.SIGINT, self._on_signal)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.count and kind is None:
            raise KeyboardInterrupt

    def absorb(self, error: BaseException) -> bool:
        """Whether `error` is only the first Ctrl-C, arriving by another way. If so, it is held back too.

        A terminal also interrupts the processes of an async vector env, which pass it on or hang up.
        """
        hung_up = self.count == 1 and isinstance(error, EOFError | ConnectionError)
        if hung_up or (self.count < 2 and isinstance(error, KeyboardInterrupt)):
            self.count = 1
            return True
        return False

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.count += 1
        if self.count > 1:
            raise KeyboardInterrupt
        # Not print(), which the signal may have interrupted.
        with contextlib.suppress(OSError):
            os.write(2, b"\nStopping after this round. Press Ctrl-C again to abort without saving.\n")
