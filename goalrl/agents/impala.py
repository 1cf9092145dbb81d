"""IMPALA (Espeholt et al., 2018): an actor-critic that corrects, by V-trace, for actors that lag behind it."""

from dataclasses import dataclass

import numpy as np

from goalrl.agents.core.base import Metrics
from goalrl.agents.core.on_policy import Data, OnPolicyAgent, OnPolicySettings, per_row, shares
from goalrl.maths import Tensor, returns
from goalrl.rows import Batch
from goalrl.settings import Schedule, setting
from goalrl.trees import map_leaves


@dataclass(frozen=True, kw_only=True)
class IMPALASettings(OnPolicySettings):
    rho_limit: float = setting(1.0, "Limit on the importance ratio of each error")
    trace_limit: float = setting(1.0, "Limit on the importance ratios along the trace")
    rollouts: int = 2
    entropy_weight: float = 0.003
    learning_rate: Schedule = 2e-3


class IMPALA(OnPolicyAgent):
    """Takes one step on each batch of rollouts. It uses Adam, where the paper has RMSProp."""

    settings: IMPALASettings

    def train(self, carry: None, batch: Batch) -> tuple[None, Batch, Metrics]:
        settings = self.settings
        data, seen = self.prepare(batch)
        log_ratio = (seen["log_prob"] - seen["behaviour_log_prob"])[:, :-1].clip(-20, 20)
        target, advantage = returns.v_trace(
            self.scaled_rewards(batch),
            seen["value"],
            batch["is_last"],
            batch["is_terminal"],
            np.exp(log_ratio),
            self.discount,
            settings.rho_limit,
            settings.trace_limit,
        )
        weight = shares(~batch["is_last"][:, :-1])
        data |= {"advantage": per_row(advantage), "target": per_row(target), "weight": per_row(weight)}
        metrics = map_leaves(np.asarray, self._update(data, self.learning_rates()))
        self.updates += 1
        self.observe(batch)
        return carry, {}, {**metrics, "lag": (weight * np.abs(log_ratio)).sum()}

    def policy_loss(self, data: Data, log_prob: Tensor) -> Tensor:
        return -log_prob * data["advantage"]
