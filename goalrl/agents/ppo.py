"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from goalrl.agents.on_policy import Data, OnPolicyAgent, OnPolicySettings, per_row, shares
from goalrl.maths import Tensor, losses, returns
from goalrl.rows import Batch
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class PPOSettings(OnPolicySettings):
    epochs: int = setting(10, "Passes over each batch", low=1)
    batch_size: int = setting(128, "Steps in each update; whole rollouts if the policy is recurrent", low=1)
    clip_range: float = setting(0.2, "How far a probability may move, as a share, before it earns no more")
    gae_lambda: float = setting(0.95, "0 trusts the value function, 1 the rewards", high=1)
    normalize_advantages: bool = setting(True, "Give each batch's advantages zero mean and unit deviation")


class PPO(OnPolicyAgent):
    """Takes several passes of small steps over each batch of rollouts."""

    settings_type = PPOSettings

    def train(self, carry: None, batch: Batch) -> tuple[None, Batch, dict[str, Any]]:
        settings = self.settings
        data, seen = self.prepare(batch)
        taken = per_row(~batch["is_last"][:, :-1])
        advantage = per_row(
            returns.generalized_advantage(
                batch["reward"],
                seen["value"],
                batch["is_last"],
                batch["is_terminal"],
                settings.discount,
                settings.gae_lambda,
            )
        )
        target = seen["value"] + advantage
        if settings.normalize_advantages and taken.sum() > 1:
            advantage = (advantage - advantage[taken].mean()) / (advantage[taken].std() + 1e-8)
        data |= {
            "advantage": advantage,
            "target": target,
            "behaviour_log_prob": seen["behaviour_log_prob"],
            "weight": taken,
        }

        count, size = len(taken), math.ceil(settings.batch_size / settings.rollout_length)
        if not self.actor.state_size:
            data = _map(lambda rows: rows[:, :-1].reshape(-1, *rows.shape[2:]), data)
            count, size = len(data["weight"]), settings.batch_size
        history = []
        for _ in range(settings.epochs):
            for chosen in np.array_split(self.generator.permutation(count), math.ceil(count / size)):
                part = _map(lambda rows: rows[chosen], data)  # noqa: B023
                history.append(self._update({**part, "weight": shares(part["weight"])}))
        self.updates += len(history)
        self.observe(batch)
        return carry, {}, {name: np.mean([metrics[name] for metrics in history]) for name in history[0]}

    def policy_loss(self, data: Data, log_prob: Tensor) -> Tensor:
        # The limit keeps the ratio finite in rows that weigh nothing, such as an episode's last.
        ratio = self.ops.exp(self.ops.clip(log_prob - data["behaviour_log_prob"], -20.0, 20.0))
        return losses.clipped_surrogate(self.ops, ratio, data["advantage"], self.settings.clip_range)


def _map(function: Any, data: Data) -> Data:
    return {
        key: tuple(map(function, value)) if isinstance(value, tuple) else function(value) for key, value in data.items()
    }
