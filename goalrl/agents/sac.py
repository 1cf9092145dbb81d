"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

With discrete actions, expectations are exact sums and no samples (Christodoulou, 2019).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from goalrl.agents.core.actor_critic import ActorCriticSettings, imitation, lowest, regression
from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.transitions import Data, Transitions
from goalrl.exploration.actor import Explorer
from goalrl.maths import Tensor, choices
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.networks.critic import Critic
from goalrl.rows import Batch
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


def add_temperature(agent: Algorithm, settings: SACSettings) -> Callable[[], Tensor]:
    """The weight on entropy. It is learned from the `entropy` that the actor's loss gives."""
    actions = agent.actions
    usual = sum(map(math.log, actions.sizes)) / 3 if actions.discrete else -actions.size
    target = usual if settings.target_entropy is None else settings.target_entropy
    logarithm = agent.add_scalar("log_temperature", math.log(settings.initial_temperature))

    def loss(batch: Transitions) -> Tensor:
        return logarithm() * (agent.ops.mean(batch.metrics["entropy"]) - target)

    if settings.learn_temperature:
        agent.add_loss("temperature", loss, trains="log_temperature", every=settings.actor_every)
    return lambda: agent.ops.exp(logarithm())


class SAC(Algorithm, trial=False, splits_goals=False):
    """A stochastic actor maximises the lowest critic's value plus its own entropy."""

    settings: SACSettings

    def build(self) -> None:
        backend, settings, discrete = self.backend, self.settings, self.actions.discrete
        self.add_policy(backend.CategoricalMLPPolicy if discrete else backend.TanhGaussianMLPPolicy)
        self.add_critics(backend.DiscreteMLPQFunction if discrete else backend.ContinuousMLPQFunction, settings.critics)
        self.add_loss("critic", self.critic_loss, trains="critics")
        self.add_loss("actor", self.actor_loss, trains="actor", every=settings.actor_every)
        self.temperature = add_temperature(self, settings)

    def usual_explorers(self) -> list[Explorer]:
        return self.settings.explorers(self.env_spec)

    def prepare(self, batch: Batch) -> Data:
        data = super().prepare(batch)
        return data | {"noise": self.generator.standard_normal((2, *data["action"].shape), np.float32)}

    def critic_loss(self, batch: Transitions) -> Scored:
        after, temperature = batch.next_observation, self.temperature()
        next_action, entropy = self.actor.distribution(self.actor(after)).sample(batch["noise"][1])
        target = batch.bootstrap(self.expected(self.target_critics, after, next_action) + temperature * entropy)
        values = [self.expected([critic], batch.observation, batch.action) for critic in self.critics]
        loss, metrics = regression(self.ops, batch, values, target)
        return loss, metrics | {"temperature": temperature}

    def actor_loss(self, batch: Transitions) -> Scored:
        action, entropy = self.actor.distribution(self.actor(batch.observation)).sample(batch["noise"][0])
        gain = self.expected(self.critics, batch.observation, action) + self.temperature() * entropy
        return self.settings.imitation * imitation(self.ops, batch, action) - gain, {"entropy": entropy}

    def expected(self, critics: Sequence[Critic], observation: Observation, action: Tensor) -> Tensor:
        """What the most careful of `critics` expects of an action, or of the probabilities of discrete ones."""
        if self.actions.discrete:
            values = lowest(self.ops, [critic(observation) for critic in critics])
            return choices.expected(self.ops, values, action, self.actions.sizes)
        return lowest(self.ops, [critic(observation, action) for critic in critics])[:, 0]

    def value(self, observation: Observation) -> Tensor:
        return self.expected(self.critics, observation, self.policy_network.best_action(observation))
