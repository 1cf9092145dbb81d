"""Deep Q-learning from demonstrations (Hester et al., 2018), without the paper's weight decay."""

import copy
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from goalrl.agents.dqn import DQN, DQNSettings
from goalrl.agents.off_policy import Data
from goalrl.errors import UsageError
from goalrl.maths import Tensor, losses
from goalrl.replay import ReplayBuffer
from goalrl.replay.checks import whole_number
from goalrl.replay.paths import demonstration_paths
from goalrl.rows import Batch, State
from goalrl.settings import setting
from goalrl.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class DQfDSettings(DQNSettings):
    margin: float = setting(0.8, "By how much a demonstrated action should beat the others")
    margin_weight: float = setting(1.0, "Weight on the margin loss")
    n_step_weight: float = setting(1.0, "Weight on the n-step loss, beside the one-step loss")
    demo_priority: float = setting(1.0, "Added to the priority of a demonstrated transition")
    pretrain_updates: int = setting(1000, "Updates on the demonstrations before the first env step")
    n_step: int = 5
    embedding_dim: int | None = 16
    warmup_steps: int = 0
    epsilon_start: float = 0.1
    epsilon_end: float = 0.02


class DQfD(DQN):
    """DQN with one-step and n-step losses, and a margin loss on the transitions that were demonstrated."""

    settings_type = DQfDSettings

    def __init__(
        self, env_spec: EnvSpec, policy: Any = None, qf: Any = None, *, backend: str | None = None, **settings: Any
    ) -> None:
        super().__init__(env_spec, policy, qf, backend=backend, **settings)
        self.demonstrations: list[Any] = []
        self._replay: ReplayBuffer | None = None

    def observe_demos(self, demonstrations: Any) -> None:
        """Keep a list of paths or a Minari dataset. `goalrl.train` puts them into its buffer too."""
        paths = [*self.demonstrations, *map(copy.deepcopy, demonstration_paths(demonstrations))]
        steps = sum(operator.length_hint(path.get("terminals")) for path in paths if isinstance(path, Mapping))
        replay = ReplayBuffer(self.env_spec, steps + 1, prioritized=True)
        replay.set_window(self.window)
        replay.add_demonstrations(paths)
        self.demonstrations, self._replay = paths, replay

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "demonstrations": self.demonstrations, "replay": self._replay}

    def __setstate__(self, pickled: State) -> None:
        super().__setstate__(pickled)
        self.demonstrations, self._replay = pickled["demonstrations"], pickled["replay"]

    def update_from_demos(self, updates: int = 1) -> dict[str, Any]:
        """Learn from what `observe_demos` was given, and give the last update's metrics."""
        if self._replay is None:
            raise UsageError("There are no demonstrations yet: call observe_demos first.")
        return self.pretrain(self._replay, whole_number("updates", updates, least=0))

    def pretrain(self, replay: Any, updates: int) -> dict[str, Any]:
        """Learn from a buffer without acting."""
        metrics: dict[str, Any] = {}
        for _ in range(updates):
            batch = replay.sample(self.settings.batch_size)
            _, outs, metrics = self.train(None, batch)
            replay.update(batch["stepid"], outs["priority"])
        return metrics

    def prepare(self, batch: Batch) -> Data:
        """The one-step transition, with the n-step one under `far`."""
        data = super().prepare({key: column[:, :2] for key, column in batch.items()})
        far = super().prepare(batch)
        is_demo = batch["is_demo"][:, 0] if "is_demo" in batch else np.zeros(len(data["weight"]))
        far_keys = ("reward", "discount", "next_actor_inputs", "lowest", "highest")
        return {**data, "far": {key: far[key] for key in far_keys}, "is_demo": is_demo}

    def update(self, data: Data, train_actor: bool) -> dict[str, Tensor]:
        ops, settings = self.ops, self.settings
        near, far = (self.bootstrap(part, self.best_value(part["next_actor_inputs"])) for part in (data, data["far"]))

        def loss() -> tuple[Tensor, dict[str, Tensor]]:
            values = self.actor(data["actor_inputs"])
            value = self.value(values, data["action"])
            errors = losses.huber(ops, value - near) + settings.n_step_weight * losses.huber(ops, value - far)
            margins = losses.large_margin(ops, values, data["action"], self.actions.sizes, settings.margin)
            margins = data["is_demo"] * margins
            return ops.mean(data["weight"] * (errors + settings.margin_weight * margins)), {
                "q": ops.mean(value),
                "margin_loss": ops.mean(margins),
                "priority": ops.abs(value - near) + settings.demo_priority * data["is_demo"],
            }

        total, metrics = self.optimizer.minimize(loss)
        return {**metrics, "critic_loss": total}
