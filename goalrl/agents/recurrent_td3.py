"""TD3 with memory, for tasks that are partly observed (Heess et al., 2015; Ni et al., 2022).

The actor and each critic have a GRU, and learn from every step of a relabelled sequence.
The state starts cleared at the head of a sequence, which is its episode's start if the episode fits.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from goalrl.agents.core.actor_critic import imitation, lowest, regression
from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.settings import MOST_ROWS, MOST_STEPS_AHEAD
from goalrl.agents.core.transitions import Data, Transitions
from goalrl.agents.td3 import DeterministicSettings
from goalrl.exploration.actor import Explorer
from goalrl.maths import Ops, Tensor, returns
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.networks.network import Network
from goalrl.networks.options import MOST_UNITS
from goalrl.rows import Batch
from goalrl.settings import Schedule, setting


@dataclass(frozen=True, kw_only=True)
class RecurrentTD3Settings(DeterministicSettings):
    hidden_sizes: tuple[int, ...] = (64,)
    hidden_dim: int = setting(64, "Units in each GRU", low=1, high=MOST_UNITS)
    sequence_length: int | None = setting(
        None, "Steps in a sequence; None for a whole episode, up to 64", low=1, high=MOST_STEPS_AHEAD
    )
    batch_size: int = setting(64, "Sequences in each update", low=1, high=MOST_ROWS)
    # Stepping through time makes an update dear, so there are few of them, and each goes far.
    updates_per_step: float = 0.25
    learning_rate: Schedule = 3e-3
    critics: int = 1
    n_step: int = setting(1, "Only 1 here", low=1, high=1)
    vision: Literal["separate", "uint8"] = "separate"

    def network_options(self, *, critic: bool = False) -> dict[str, object]:
        return {**super().network_options(critic=critic), "hidden_dim": self.hidden_dim}


class RecurrentTD3(Algorithm, trial=False, splits_goals=False):
    """TD3's losses, on `[B, T]` steps at once."""

    settings: RecurrentTD3Settings
    discrete, recurrent, alternatives = False, True, "PPO with policy_type='gru'"

    @property
    def window(self) -> int:
        return 1 + (self.settings.sequence_length or min(self.env_spec.max_episode_length or 64, 64))

    def build(self) -> None:
        self.add_policy(self.backend.ContinuousGRUPolicy)
        self.add_critics(self.backend.ContinuousGRUQFunction, self.settings.critics)
        self.target_actor = self.add_target(self.actor)
        self.add_loss("critic", self.critic_loss, trains="critics")
        self.add_loss("actor", self.actor_loss, trains="actor", every=self.settings.actor_every)

    def usual_explorers(self) -> list[Explorer]:
        return self.settings.explorers(self.env_spec)

    def prepare(self, batch: Batch) -> Data:
        taken, action = returns.steps_taken(batch["is_last"]), self.actions.encode(batch)[:, :-1]
        return {
            "actor_inputs": self.actor.feed(batch),
            "critic_inputs": self.critics[0].feed(batch),
            "action": action,
            "reward": batch["reward"][:, 1:],
            "discount": self.discount * ~batch["is_terminal"][:, 1:],
            "weight": taken / taken.mean() * (batch["weight"][:, :1] if "weight" in batch else 1.0),
            "taken": taken / taken.sum(axis=1, keepdims=True).clip(1),
            "leads_to_goal": _approach(batch, taken),
            "noise": self.settings.smoothing(action.shape, self.generator),
        }

    def critic_loss(self, batch: Transitions) -> Scored:
        ops, inputs = self.ops, batch["critic_inputs"]
        ahead = ops.tanh(self.target_actor.outputs(*batch["actor_inputs"]))
        ahead = ops.concat([ahead[:, :1], ops.clip(ahead[:, 1:] + batch["noise"], -1.0, 1.0)], axis=1)
        target = batch.bootstrap(
            lowest(ops, [critic.outputs(*inputs, ahead)[:, 1:, 0] for critic in self.target_critics])
        )
        # Every row feeds the memory, but the last has no action to value: any will do there.
        taken = ops.concat([batch.action, batch.action[:, :1]], axis=1)
        loss, metrics = regression(
            ops, batch, [critic.outputs(*inputs, taken)[:, :-1, 0] for critic in self.critics], target
        )
        return loss, metrics | {"priority": ops.sum(metrics["priority"] * batch["taken"], axis=1)}

    def actor_loss(self, batch: Transitions) -> Tensor:
        ops, settings = self.ops, self.settings
        action = ops.tanh(self.actor.outputs(*batch["actor_inputs"]))
        cost = settings.action_penalty * ops.mean(action * action, axis=-1)
        cost = cost - self.critics[0].outputs(*batch["critic_inputs"], action)[..., 0]
        return cost[:, :-1] + settings.imitation * imitation(ops, batch, action[:, :-1])

    def value(self, observation: Observation) -> Tensor:
        """As at an episode's first step."""
        policy, critic = self.policy_network, self.critics[0]
        action = self.ops.tanh(policy.outputs(*_first_step(self.ops, policy, observation)))
        return critic.outputs(*_first_step(self.ops, critic, observation), action)


def _first_step(ops: Ops, network: Network, observation: Observation) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs, with no previous action; a cleared state; and no reset."""
    inputs = observation.read_by(network.inputs)
    memory = 0 * inputs[:, :1] + ops.constant(np.zeros(network.memory_size), like=inputs)
    joined = ops.concat([inputs, memory[:, network.state_size :]])
    return joined[:, None], memory[:, : network.state_size], memory[:, :1]


def _approach(batch: Batch, taken: np.ndarray) -> np.ndarray:
    """The steps `[B, T - 1]` that lead to a hindsight goal. It counts as reached at the first best reward."""
    arrival = np.where(taken, batch["reward"][:, 1:], -np.inf).argmax(axis=1)
    leads = batch["leads_to_goal"][:, :1] if "leads_to_goal" in batch else False
    return leads & (np.arange(taken.shape[1]) <= arrival[:, None])
