"""Deep Q-learning from demonstrations (Hester et al., 2018), without the paper's weight decay."""

import copy
import operator
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from goalrl.agents.core.base import Metrics
from goalrl.agents.core.transitions import Data, Transitions
from goalrl.agents.dqn import DQN, DQNSettings
from goalrl.errors import UsageError
from goalrl.maths import choices, losses
from goalrl.networks.compute.adam import Scored
from goalrl.replay import ReplayBuffer
from goalrl.replay.datasets.opening import open_recording
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import Batch, State
from goalrl.settings import checked, setting


@dataclass(frozen=True, kw_only=True)
class DQfDSettings(DQNSettings):
    margin: float = setting(0.8, "By how much a demonstrated action should beat the others")
    margin_weight: float = setting(1.0, "Weight on the margin loss")
    n_step_weight: float = setting(1.0, "Weight on the n-step loss, beside the one-step loss")
    demo_priority: float = setting(1.0, "Added to the priority of a demonstrated transition")
    pretrain_updates: int = 1000
    n_step: int = 5
    embedding_dim: int | None = 16
    warmup_steps: int = 0
    epsilon_start: float = 0.1
    epsilon_end: float = 0.02


class DQfD(DQN, trial=False, splits_goals=False):
    """DQN with one-step and n-step losses, and a margin loss on the transitions that were demonstrated."""

    settings: DQfDSettings

    def build(self) -> None:
        super().build()
        self.demonstrations: list[object] = []
        self._replay: ReplayBuffer | None = None

    def prepare(self, batch: Batch) -> Data:
        """The n-step transition, and the one-step one."""
        is_demo = batch["is_demo"][:, 0] if "is_demo" in batch else np.zeros(len(batch["reward"]))
        near = super().prepare({key: column[:, :2] for key, column in batch.items()})
        return super().prepare(batch) | {"near": near, "is_demo": is_demo}

    def loss(self, batch: Transitions) -> Scored:
        ops, settings, sizes = self.ops, self.settings, self.actions.sizes
        near, far = self.target_value(batch.part("near")), self.target_value(batch)
        values = self.actor(batch.observation)
        value = choices.expected(ops, values, batch.action, sizes)
        errors = losses.huber(ops, value - near) + settings.n_step_weight * losses.huber(ops, value - far)
        margins = batch["is_demo"] * losses.large_margin(ops, values, batch.action, sizes, settings.margin)
        priority = ops.abs(value - near) + settings.demo_priority * batch["is_demo"]
        return errors + settings.margin_weight * margins, {"q": value, "margin_loss": margins, "priority": priority}

    def before_training(self, replay: ReplayBuffer) -> None:
        if not replay.ready(1):
            raise UsageError(
                "dqfd needs demonstrations: pass a list of paths or a Minari dataset. Without any, use dqn."
            )
        super().before_training(replay)

    def observe_demos(self, demonstrations: object) -> None:
        """Keep recorded episodes, of any kind that a buffer takes. `goalrl.train` puts them into its buffer too."""
        given = open_recording(demonstrations).paths(TransitionLayout(self.env_spec))
        paths = [*self.demonstrations, *map(copy.deepcopy, given)]
        steps = sum(operator.length_hint(path.get("terminals")) for path in paths if isinstance(path, Mapping))
        replay = ReplayBuffer(self.env_spec, steps + 1, prioritized=True)
        replay.set_window(self.window)
        replay.add_demonstrations(paths)
        self.demonstrations, self._replay = paths, replay

    def update_from_demos(self, updates: int = 1) -> Metrics:
        """Learn from what `observe_demos` was given, and give the last update's metrics."""
        if self._replay is None:
            raise UsageError("There are no demonstrations yet: call observe_demos first.")
        return self._pretrain(self._replay, checked("updates", updates, int))

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "demonstrations": self.demonstrations, "replay": self._replay}

    def __setstate__(self, pickled: State) -> None:
        super().__setstate__(pickled)
        self.demonstrations, self._replay = pickled["demonstrations"], pickled["replay"]
