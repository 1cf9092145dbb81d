"""Contrastive RL (Eysenbach et al., 2022), with OGBench's actor (Park et al., 2025).

The critic learns to tell a goal that followed a state and action from the other goals of the batch. Its logit is then
the logarithm of how much likelier that goal has become, which serves as a value. It needs no rewards.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.transitions import Transitions
from goalrl.agents.gcbc import add_cloning_policy, cloning
from goalrl.goals.strategies import Strategy, geometric
from goalrl.maths import Tensor
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class CRLSettings(AlgorithmSettings):
    code_size: int = setting(64, "Numbers in the codes whose product is the contrastive critic", low=1, high=10_000)
    cloning: float = setting(0.1, "Weight on repeating the recorded actions, beside climbing the critics")


class CRL(Algorithm, trial=False, splits_goals=False):
    settings: CRLSettings

    def build(self) -> None:
        add_cloning_policy(self)
        self.start = self.add_mlp("start", self.state_size + self.actions.size, self.settings.code_size)
        self.end = self.add_mlp("end", max(self.goal_size, 1), self.settings.code_size)
        self.add_loss("critic", self.critic_loss, trains=["start", "end"])
        self.add_loss("actor", self.actor_loss, trains="actor")

    def goals(self) -> Mapping[str, Strategy]:
        return {"later": geometric(self.discount)}

    def codes(self, observation: Observation, action: Tensor) -> tuple[Tensor, Tensor]:
        start = self.start(observation.state, self.actions.as_taken(self.ops, action))
        return start / math.sqrt(self.settings.code_size), self.end(observation.goal)

    def q(self, observation: Observation, action: Tensor) -> Tensor:
        start, end = self.codes(observation, action)
        return self.ops.sum(start * end, axis=-1)

    def critic_loss(self, batch: Transitions) -> Scored:
        """Binary cross-entropy over every pair of a transition and a goal, of which each one's own is the true one."""
        ops, batch = self.ops, batch.under("later")
        start, end = self.codes(batch.observation, batch.action)
        logits, own = start @ ops.transpose(end, (1, 0)), ops.sum(start * end, axis=-1)
        return ops.mean(ops.softplus(logits), axis=-1) - own / logits.shape[1], {"q": own}

    def actor_loss(self, batch: Transitions) -> Scored:
        ops, batch = self.ops, batch.under("later")
        action, error = cloning(self, batch)
        q = self.q(batch.observation, action)
        scale = ops.stop_gradient(ops.mean(ops.abs(q))) + 1e-6
        return self.settings.cloning * error - q / scale, {"cloning_error": error}

    def value(self, observation: Observation) -> Tensor:
        return self.q(observation, self.policy_network.best_action(observation))
