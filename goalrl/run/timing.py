"""When the loop logs and saves."""

import math
import time

from goalrl.run.logging.metrics import EpisodeTracker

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
    length = episodes.lone_length
    return length is None or episodes.ends_unseen or length >= _ENDLESS_STEPS or overdue >= _LONGEST_WAIT_SECONDS
