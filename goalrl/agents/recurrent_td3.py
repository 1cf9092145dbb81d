"""TD3 with memory, for tasks that are partly observed (Heess et al., 2015; Ni et al., 2022).

The actor and each critic have a GRU, and learn from every step of a relabelled sequence.
The state starts cleared at the head of a sequence, which is its episode's start if the episode fits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from goalrl.agents.off_policy import Data
from goalrl.agents.td3 import TD3, TD3Settings
from goalrl.maths import Tensor, returns
from goalrl.rows import Batch
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class RecurrentTD3Settings(TD3Settings):
    hidden_sizes: tuple[int, ...] = (64,)
    hidden_dim: int = setting(64, "Units in each GRU", low=1)
    sequence_length: int | None = setting(None, "Steps in a sequence; None for a whole episode, up to 64", low=1)
    batch_size: int = setting(64, "Sequences in each update", low=1)
    # Stepping through time makes an update dear, so there are few of them, and each goes far.
    updates_per_step: float = 0.25
    learning_rate: float = 3e-3
    critics: int = 1
    n_step: int = setting(1, "Only 1 here", low=1, high=1)


class RecurrentTD3(TD3):
    """The update is TD3's, on `[B, T]` steps at once."""

    settings_type = RecurrentTD3Settings
    recurrent, instead = True, "PPO with policy_type='gru'"

    @property
    def window(self) -> int:
        return 1 + (self.settings.sequence_length or min(self.env_spec.max_episode_length or 64, 64))

    def network_options(self) -> dict[str, Any]:
        return {**super().network_options(), "hidden_dim": self.settings.hidden_dim}

    def default_policy(self) -> Any:
        return self.backend.ContinuousGRUPolicy(self.env_spec, **self.network_options())

    def default_critic(self) -> Any:
        return self.backend.ContinuousGRUQFunction(self.env_spec, **self.network_options())

    def prepare(self, batch: Batch) -> Data:
        taken = returns.steps_taken(batch["is_last"])
        weight = taken / taken.mean() * (batch["weight"][:, :1] if "weight" in batch else 1.0)
        data = {
            "actor_inputs": self.actor.feed(batch),
            "critic_inputs": self.critics[0].feed(batch),
            "action": self.actions.encode(batch)[:, :-1],
            "reward": batch["reward"][:, 1:],
            "discount": self.settings.discount * ~batch["is_terminal"][:, 1:],
            "weight": weight,
            "taken": taken / taken.sum(axis=1, keepdims=True).clip(1),
        }
        if self.settings.imitation and "leads_to_goal" in batch:
            data["imitate"] = self.settings.imitation * _approach(batch, taken) / taken.mean()
        return self.add_noise(data | self.target_limits(batch))

    def update(self, data: Data, train_actor: bool) -> dict[str, Tensor]:
        metrics = super().update(data, train_actor)
        return {**metrics, "priority": self.ops.sum(metrics["priority"] * data["taken"], axis=1)}

    def action_of(self, actor: Any, data: Data, when: str = "") -> Tensor:
        return self.ops.tanh(_rows(actor.outputs(*data["actor_inputs"]), when))

    def value_of(self, critic: Any, data: Data, action: Tensor, when: str = "") -> Tensor:
        # Every row feeds the memory, but one has no action to value: any will do there.
        padded = self.ops.concat([action[:, :1], action] if when else [action, action[:, :1]], axis=1)
        return _rows(critic.outputs(*data["critic_inputs"], padded), when)[..., 0]


def _approach(batch: Batch, taken: np.ndarray) -> np.ndarray:
    """The steps `[B, T - 1]` that lead to a hindsight goal. It counts as reached at the first best reward."""
    arrival = np.where(taken, batch["reward"][:, 1:], -np.inf).argmax(axis=1)
    return batch["leads_to_goal"][:, :1] & (np.arange(taken.shape[1]) <= arrival[:, None])


def _rows(sequence: Tensor, when: str) -> Tensor:
    """The rows that steps start from, or for "next_", those they arrive at."""
    return sequence[:, 1:] if when else sequence[:, :-1]
