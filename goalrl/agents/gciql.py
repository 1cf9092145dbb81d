"""Goal-conditioned implicit Q-learning (Kostrikov et al., 2022), after OGBench's (Park et al., 2025).

The values are learned from recorded actions alone. The actor climbs them and clones, as OGBench's does; ours weighs
what it clones by its advantage, so that one setting serves good episodes and mostly random ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from goalrl.agents.core.actor_critic import lowest, regression
from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.transitions import Transitions
from goalrl.agents.gcbc import add_cloning_policy, cloning
from goalrl.goals.strategies import Strategy, geometric
from goalrl.maths import Tensor, choices
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.networks.critic import Critic
from goalrl.settings import setting

_LARGEST_EXPONENT = 3.0


@dataclass(frozen=True, kw_only=True)
class GCIQLSettings(AlgorithmSettings):
    critics: int = setting(2, "Q-functions; the lowest value counts", low=1, high=100)
    actor_every: int = setting(1, "Updates of the critics for each one of the actor", low=1)
    expectile: float = setting(
        0.9, "Which of the recorded actions set a state's value: 0.5 for all, 1 the best", high=1
    )
    cloning: float = setting(0.1, "Weight on repeating the recorded actions, beside climbing the critics")
    advantage_weight: float = setting(0.2, "A cloned action counts e to this times its advantage; 0 for all alike")


class GCIQL(Algorithm, trial=False, splits_goals=False):
    settings: GCIQLSettings

    def build(self) -> None:
        backend, settings = self.backend, self.settings
        add_cloning_policy(self)
        kind = backend.DiscreteMLPQFunction if self.actions.discrete else backend.ContinuousMLPQFunction
        self.add_critics(kind, settings.critics)
        self.state_value = self.add_network(
            "value", backend.ValueFunction(self.env_spec, **settings.network_options(critic=True))
        )
        self.add_loss("value", self.value_loss, trains="value")
        self.add_loss("critic", self.critic_loss, trains="critics")
        self.add_loss("actor", self.actor_loss, trains="actor", every=settings.actor_every)

    def goals(self) -> Mapping[str, Strategy]:
        return {"actor": geometric(self.discount)}

    def q(self, critics: Sequence[Critic], observation: Observation, action: Tensor) -> Tensor:
        """The lowest of the critics' values of an action, or of the probabilities of discrete ones."""
        if self.actions.discrete:
            values = lowest(self.ops, [critic(observation) for critic in critics])
            return choices.expected(self.ops, values, action, self.actions.sizes)
        return lowest(self.ops, [critic(observation, action)[:, 0] for critic in critics])

    def value_loss(self, batch: Transitions) -> Tensor:
        target = self.ops.stop_gradient(self.q(self.target_critics, batch.observation, batch.action))
        error = target - self.value(batch.observation)[:, 0]
        return self.ops.abs(self.settings.expectile - self.ops.to_float(error < 0)) * error**2

    def critic_loss(self, batch: Transitions) -> Scored:
        target = batch.bootstrap(self.value(batch.next_observation)[:, 0])
        return regression(
            self.ops, batch, [self.q([each], batch.observation, batch.action) for each in self.critics], target
        )

    def actor_loss(self, batch: Transitions) -> Scored:
        ops, settings, batch = self.ops, self.settings, batch.under("actor")
        action, error = cloning(self, batch)
        q = self.q(self.critics[:1], batch.observation, action)
        advantage = batch.bootstrap(self.value(batch.next_observation)[:, 0]) - self.value(batch.observation)[:, 0]
        weight = ops.stop_gradient(ops.exp(ops.clip(settings.advantage_weight * advantage, -20.0, _LARGEST_EXPONENT)))
        scale = ops.stop_gradient(ops.mean(ops.abs(q))) + 1e-6
        cloned = settings.cloning * weight * error / (ops.stop_gradient(ops.mean(weight * error)) + 1e-6)
        return cloned - q / scale, {"cloning_error": error}

    def value(self, observation: Observation) -> Tensor:
        return self.state_value(observation)
