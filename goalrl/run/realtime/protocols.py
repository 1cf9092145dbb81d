"""What a real-time run needs of an agent, besides what every run does."""

from typing import Protocol, runtime_checkable

from goalrl.rows import State
from goalrl.run.protocols import Scheduled


class LiveActor(Protocol):
    """Acts as an agent does, on one thread, while the agent learns on another."""

    weights_time: float
    """When the weights that last acted were the learner's, by `time.perf_counter`."""

    def offer_weights(self) -> None:
        """Called on the learner's thread, between updates."""

    def save_exploration(self) -> State: ...


@runtime_checkable
class Concurrent(Scheduled, Protocol):
    def live_actor(self) -> LiveActor: ...

    def load_exploration(self, state: State) -> None: ...
