"""Truncated quantile critics (Kuznetsov et al., 2020): SAC whose critics learn the return's distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from goalrl.agents.core.transitions import Data, Transitions
from goalrl.agents.sac import SAC, SACSettings, add_temperature
from goalrl.errors import UsageError
from goalrl.maths import Tensor, losses
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.networks.critic import Critic
from goalrl.rows import Batch
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class TQCSettings(SACSettings):
    quantiles: int = setting(25, "Quantiles that each critic gives", low=1, high=1000)
    dropped_quantiles: int = setting(2, "The highest of the pooled quantiles to drop, for each critic")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.quantiles:
            raise UsageError(
                f"dropped_quantiles ({self.dropped_quantiles}) must be under quantiles ({self.quantiles})."
            )


class TQC(SAC, trial=False, splits_goals=False):
    """Dropping the highest quantiles from the target takes the place of SAC's lowest critic."""

    settings: TQCSettings
    discrete, alternatives = False, "DQN or SAC"

    def build(self) -> None:
        settings = self.settings
        self.add_policy(self.backend.TanhGaussianMLPPolicy)
        self.add_critics(self.backend.ContinuousMLPQFunction, settings.critics, quantiles=settings.quantiles)
        self.add_loss("critic", self.critic_loss, trains="critics")
        self.add_loss("actor", self.actor_loss, trains="actor", every=settings.actor_every)
        self.temperature = add_temperature(self, settings)

    def prepare(self, batch: Batch) -> Data:
        count = self.settings.quantiles
        return super().prepare(batch) | {"levels": np.tile((np.arange(count) + 0.5) / count, len(self.critics))}

    def critic_loss(self, batch: Transitions) -> Scored:
        settings, after, temperature = self.settings, batch.next_observation, self.temperature()
        next_action, entropy = self.actor.distribution(self.actor(after)).sample(batch["noise"][1])
        kept = settings.critics * (settings.quantiles - settings.dropped_quantiles)
        ahead = self.ops.sort(self.pooled(self.target_critics, after, next_action))[:, :kept]
        target = batch.bootstrap(ahead + temperature * entropy[:, None])
        quantiles = self.pooled(self.critics, batch.observation, batch.action)
        errors = losses.quantile_huber(self.ops, quantiles, target, batch["levels"])
        return errors, {"q": quantiles, "priority": errors, "temperature": temperature}

    def expected(self, critics: Sequence[Critic], observation: Observation, action: Tensor) -> Tensor:
        return self.ops.mean(self.pooled(critics, observation, action), axis=-1)

    def pooled(self, critics: Sequence[Critic], observation: Observation, action: Tensor) -> Tensor:
        """`[B, critics * quantiles]`."""
        return self.ops.concat([critic(observation, action) for critic in critics])
