"""Truncated quantile critics (Kuznetsov et al., 2020): SAC whose critics learn the return's distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from goalrl.agents.off_policy import Data
from goalrl.agents.sac import SAC, SACSettings
from goalrl.errors import UsageError
from goalrl.maths import Tensor, losses
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class TQCSettings(SACSettings):
    quantiles: int = setting(25, "Quantiles that each critic gives", low=1)
    dropped_quantiles: int = setting(2, "The highest of the pooled quantiles to drop, for each critic")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.quantiles:
            raise UsageError(
                f"dropped_quantiles ({self.dropped_quantiles}) must be under quantiles ({self.quantiles})."
            )


class TQC(SAC):
    """Dropping the highest quantiles from the target takes the place of SAC's lowest critic."""

    settings_type = TQCSettings
    discrete, instead = False, "DQN or SAC"

    def default_critic(self) -> Any:
        quantiles = self.settings.quantiles
        return self.backend.ContinuousMLPQFunction(self.env_spec, quantiles=quantiles, **self.network_options())

    def critic_outputs(self) -> int:
        return self.settings.quantiles

    def pooled(self, critics: Sequence[Any], inputs: Tensor, action: Tensor) -> Tensor:
        """`[B, critics * quantiles]`."""
        return self.ops.concat([critic(inputs, action) for critic in critics])

    def value(self, critics: Sequence[Any], inputs: Tensor, action: Tensor) -> Tensor:
        return self.ops.mean(self.pooled(critics, inputs, action), axis=-1)

    def soft_target(self, data: Data, next_action: Tensor, bonus: Tensor) -> Tensor:
        kept = len(self.critics) * (self.settings.quantiles - self.settings.dropped_quantiles)
        quantiles = self.ops.sort(self.pooled(self.target_critics, data["next_critic_inputs"], next_action))[:, :kept]
        columns = {**data, "reward": data["reward"][:, None], "discount": data["discount"][:, None]}
        return self.bootstrap(columns, quantiles + bonus[:, None])

    def critic_loss(self, data: Data, target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        ops, count = self.ops, self.settings.quantiles
        quantiles = self.pooled(self.critics, data["critic_inputs"], data["action"])
        levels = ops.constant(np.tile((np.arange(count) + 0.5) / count, len(self.critics)), like=quantiles)
        errors = losses.quantile_huber(ops, quantiles, target, levels)
        return ops.mean(data["weight"] * errors), {"q": ops.mean(quantiles), "priority": errors}
