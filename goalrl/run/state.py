"""What a run has done so far."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.run.guard import Interrupts
from goalrl.run.protocols import Agent, EnvOwner, Logger, Metrics, Replay
from goalrl.run.soundness import WeightCheck


@dataclasses.dataclass(kw_only=True)
class LoopState:
    """What callbacks are given, and what `train_loop` returns.

    The counts cover all resumes of the run. `seconds` leaves out the time spent in callbacks. `evaluation` is the
    latest one that a callback has put there, as that of `goalrl.train` does.
    """

    agent: Agent
    replay: Replay
    steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    evaluation: Any = None
    _logger: Logger | None = dataclasses.field(default=None, init=False, repr=False)
    _overshoot: int = dataclasses.field(default=0, init=False, repr=False)
    _is_leaving: bool = dataclasses.field(default=False, init=False, repr=False)
    _env_owners: Sequence[EnvOwner] = dataclasses.field(default=(), init=False, repr=False)
    _interrupts: Interrupts = dataclasses.field(default_factory=Interrupts, init=False, repr=False, compare=False)
    _weights: WeightCheck = dataclasses.field(default_factory=WeightCheck, init=False, repr=False, compare=False)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C or another signal is waiting for this round to end. A slow callback can then give up early."""
        return self._interrupts.pending is not None

    def stop_between_episodes(self) -> None:
        """End the run where a scheduled save would be made, so that it resumes as exactly."""
        self._is_leaving = True

    def save_agent(self) -> State:
        """What the agent's `save` gives. Raises if its weights are not finite."""
        saved = self.agent.save()
        self._weights.check(self.agent, saved, self.steps)
        return saved

    def log(self, metrics: Metrics) -> None:
        """Write metrics at once, at the current step. Does nothing once the run is over."""
        if self._logger is not None:
            self._logger.write(self.steps - self._overshoot, metrics)

    def set_env_attr(self, name: str, value: object) -> None:
        """Set an attribute on every env of the run: here, in workers, and in callbacks such as the evaluation."""
        if not self._env_owners:
            raise UsageError("set_env_attr works only while the run has its envs. Call it from a callback.")
        for owner in self._env_owners:
            owner.set_env_attr(name, value)
