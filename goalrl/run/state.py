"""What a run has done so far."""

import dataclasses

from goalrl.run.protocols import Agent, Logger, Metrics, Replay
from goalrl.run.timing import Interrupts


@dataclasses.dataclass(kw_only=True)
class LoopState:
    """What callbacks are given, and what `train_loop` returns.

    The counts cover all resumes of the run. `seconds` leaves out the time spent in callbacks.
    """

    agent: Agent
    replay: Replay
    steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    _logger: Logger | None = dataclasses.field(default=None, init=False, repr=False)
    _interrupts: Interrupts = dataclasses.field(default_factory=Interrupts, init=False, repr=False, compare=False)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C is waiting for this round to end. A slow callback can then give up early."""
        return self._interrupts.count > 0

    def log(self, metrics: Metrics) -> None:
        """Write metrics at once, at the current step. Does nothing once the run is over."""
        if self._logger is not None:
            self._logger.write(self.steps, metrics)
