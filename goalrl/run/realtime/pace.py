"""How well a real-time run keeps time."""

import collections
from typing import NamedTuple

import numpy as np

_LATE_SHARE = 0.25
"""A step is late if its command comes more than this share of the control period after its observation."""


class Timing(NamedTuple):
    """Of one step, in seconds."""

    delay: float
    """From the return of the step before to this one's command."""
    period: float
    """The same, up to this one's return."""
    weight_age: float


class Pace:
    """One thread adds timings, and another sums them up."""

    def __init__(self) -> None:
        self.timings = collections.deque[Timing]()
        self._late = 0

    def metrics(self) -> dict[str, float]:
        """Since the last call, but for the count of late steps."""
        if not (timings := [self.timings.popleft() for _ in range(len(self.timings))]):
            return {}
        delays, periods, ages = np.transpose(timings)
        self._late += int(np.count_nonzero(delays > _LATE_SHARE * np.median(periods)))
        return {
            "realtime/control_rate": 1 / periods.mean(),
            "realtime/late_steps": self._late,
            "realtime/longest_delay": delays.max(),
            "realtime/weight_age": ages.mean(),
        }
