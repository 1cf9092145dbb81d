"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

With discrete actions, expectations are exact sums and no samples (Christodoulou, 2019).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from goalrl.agents.actor_critic import ActorCritic, ActorCriticSettings
from goalrl.agents.off_policy import Data
from goalrl.maths import Tensor, choices, distributions
from goalrl.networks.custom import Family
from goalrl.rows import Batch, State
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class SACSettings(ActorCriticSettings):
    initial_temperature: float = setting(0.1, "The first weight on entropy", low=1e-12)
    learn_temperature: bool = setting(True, "Adjust that weight to reach target_entropy")
    target_entropy: float | None = setting(
        None,
        "None for -1 on each continuous axis, or a third of the most for discrete actions",
        low=-math.inf,
    )
    random_actions: float = 0.0
    clip_targets: bool = setting(False, "Off, since soft values also hold entropy, which rewards do not bound")


class SAC(ActorCritic):
    """A stochastic actor maximises the lowest critic's value plus its own entropy."""

    settings_type: ClassVar[Any] = SACSettings

    def family(self) -> Family:
        return distributions.Categorical if self.actions.discrete else distributions.TanhGaussian

    def default_policy(self) -> Any:
        kind = self.backend.CategoricalMLPPolicy if self.actions.discrete else self.backend.TanhGaussianMLPPolicy
        return kind(self.env_spec, **self.network_options())

    def default_critic(self) -> Any:
        if self.actions.discrete:
            return self.backend.DiscreteMLPQFunction(self.env_spec, **self.network_options())
        return super().default_critic()

    def critic_outputs(self) -> int:
        return self.actions.size if self.actions.discrete else 1

    def build(self) -> None:
        usual = sum(map(math.log, self.actions.sizes)) / 3 if self.actions.discrete else -self.actions.size
        self.target_entropy = usual if self.settings.target_entropy is None else self.settings.target_entropy
        self.log_temperature = self.backend.runtime.variable(np.log(self.settings.initial_temperature), self.devices[0])
        self.temperature_optimizer = self.make_optimizer("temperature", {"log_temperature": self.log_temperature})

    def prepare(self, batch: Batch) -> Data:
        data = super().prepare(batch)
        data["noise"], data["next_noise"] = self.generator.standard_normal((2, *data["action"].shape), np.float32)
        return data

    def update(self, data: Data, train_actor: bool) -> dict[str, Tensor]:
        ops, temperature = self.ops, self.ops.exp(self.log_temperature)
        next_action, next_entropy = self.propose(data["next_actor_inputs"], data["next_noise"])
        target = self.soft_target(data, next_action, temperature * next_entropy)

        def actor_loss() -> tuple[Tensor, dict[str, Tensor]]:
            action, entropy = self.propose(data["actor_inputs"], data["noise"])
            gains = self.value(self.critics, data["critic_inputs"], action) + temperature * entropy
            return self.imitation_loss(data, action) - ops.mean(data["weight"] * gains), {"entropy": ops.mean(entropy)}

        loss, metrics = self.critic_optimizer.minimize(lambda: self.critic_loss(data, target))
        metrics |= {"critic_loss": loss, "temperature": temperature}
        if train_actor:
            metrics["actor_loss"], seen = self.actor_optimizer.minimize(actor_loss)
            metrics |= seen
            if self.settings.learn_temperature:
                excess = ops.stop_gradient(seen["entropy"]) - self.target_entropy
                self.temperature_optimizer.minimize(lambda: (self.log_temperature * excess, {}))
        return metrics

    def propose(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A sampled action, or the probabilities of the discrete ones, and an estimate of the entropy."""
        distribution = self.actor.distribution(self.actor(inputs))
        if self.actions.discrete:
            return self.ops.exp(distribution.log_probs), distribution.entropy()
        action, log_prob = distribution.reparameterize(noise)
        return action, -log_prob

    def value(self, critics: Sequence[Any], inputs: Tensor, action: Tensor) -> Tensor:
        """What the most careful of `critics` expects of `action`."""
        if self.actions.discrete:
            values = self.lowest([critic(inputs) for critic in critics])
            return choices.expected(self.ops, values, action, self.actions.sizes)
        return self.lowest([critic(inputs, action) for critic in critics])[:, 0]

    def soft_target(self, data: Data, next_action: Tensor, bonus: Tensor) -> Tensor:
        return self.bootstrap(data, self.value(self.target_critics, data["next_critic_inputs"], next_action) + bonus)

    def critic_loss(self, data: Data, target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        values = [self.value([critic], data["critic_inputs"], data["action"]) for critic in self.critics]
        return self.regress(data, values, target)

    def save(self) -> State:
        return {**super().save(), "log_temperature": self.backend.runtime.read(self.log_temperature)}

    def load(self, state: State) -> None:
        super().load(state)
        self.backend.runtime.write(self.log_temperature, state["log_temperature"])
