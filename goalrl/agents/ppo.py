"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation.

The clip range stays fixed, and the value loss is not clipped.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from goalrl.agents.core.base import Metrics
from goalrl.agents.core.on_policy import Data, OnPolicyAgent, OnPolicySettings, per_row, shares
from goalrl.agents.core.settings import MOST_ROWS
from goalrl.maths import Tensor, losses, returns
from goalrl.rows import Batch
from goalrl.settings import setting
from goalrl.trees import map_leaves


@dataclass(frozen=True, kw_only=True)
class PPOSettings(OnPolicySettings):
    epochs: int = setting(10, "Passes over each batch", low=1, high=10_000)
    batch_size: int = setting(
        128, "Steps in each update; whole rollouts if the policy is recurrent", low=1, high=MOST_ROWS
    )
    clip_range: float = setting(0.2, "How far a probability may move, as a share, before it earns no more")
    gae_lambda: float = setting(0.95, "0 trusts the value function, 1 the rewards", high=1)
    normalize_advantages: bool = setting(True, "Give each batch's advantages zero mean and unit deviation")


class PPO(OnPolicyAgent):
    """Takes several passes of small steps over each batch of rollouts."""

    settings: PPOSettings

    def train(self, carry: None, batch: Batch) -> tuple[None, Batch, Metrics]:
        data, seen = self.prepare(batch)
        data |= self._estimate(batch, seen["value"]) | {"behaviour_log_prob": seen["behaviour_log_prob"]}
        history = [self._update(part, self.learning_rates()) for part in self._minibatches(data)]
        self.updates += len(history)
        # Only now, so that the updates saw the inputs that the policy acted on.
        self.observe(batch)
        return carry, {}, {name: np.mean([np.asarray(metrics[name]) for metrics in history]) for name in history[0]}

    def _estimate(self, batch: Batch, value: np.ndarray) -> Data:
        """Each row's `advantage` and value `target`, and whether a step was `taken` from it."""
        settings, is_last = self.settings, batch["is_last"]
        advantage = returns.generalized_advantage(
            self.scaled_rewards(batch), value, is_last, batch["is_terminal"], self.discount, settings.gae_lambda
        )
        advantage, taken = per_row(advantage), per_row(~is_last[:, :-1])
        target = value + advantage
        if settings.normalize_advantages and taken.sum() > 1:
            advantage = (advantage - advantage[taken].mean()) / (advantage[taken].std() + 1e-8)
        return {"advantage": advantage, "target": target, "taken": taken}

    def _minibatches(self, data: Data) -> Iterator[Data]:
        """Shuffled steps, or whole rollouts if the policy has memory, for every epoch."""
        size = self.settings.batch_size
        if self.actor.state_size:
            size = math.ceil(size / self.settings.rollout_length)
        else:
            data = map_leaves(lambda rows: rows[:, :-1].reshape(-1, *rows.shape[2:]), data)
        count = len(data["taken"])
        for _ in range(self.settings.epochs):
            for chosen in np.array_split(self.generator.permutation(count), math.ceil(count / size)):
                part = map_leaves(operator.itemgetter(chosen), data)
                part["weight"] = shares(part.pop("taken"))
                yield part

    def policy_loss(self, data: Data, log_prob: Tensor) -> Tensor:
        # The limit keeps the ratio finite in rows that weigh nothing, such as an episode's last.
        ratio = self.ops.exp(self.ops.clip(log_prob - data["behaviour_log_prob"], -20.0, 20.0))
        return losses.clipped_surrogate(self.ops, ratio, data["advantage"], self.settings.clip_range)
