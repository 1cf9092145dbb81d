"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as a setting of it.

From Plappert et al. (2018) come the clipped targets, the penalty on large actions and the random actions.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from goalrl.agents.actor_critic import ActorCritic, ActorCriticSettings
from goalrl.agents.off_policy import Data
from goalrl.maths import Tensor, distributions
from goalrl.networks.custom import Family
from goalrl.rows import Batch
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class TD3Settings(ActorCriticSettings):
    action_noise: float = setting(0.15, "Deviation of the exploration noise, with actions scaled to [-1, 1]")
    target_noise: float = setting(0.2, "Deviation of the noise on the target's action")
    target_noise_limit: float = setting(0.5, "Where that noise is clipped")
    action_penalty: float = setting(0.01, "Weight on the actor's mean squared action")


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(TD3Settings):
    critics: int = 1
    target_noise: float = 0.0


class TD3(ActorCritic):
    """A deterministic actor climbs the first critic; targets take the lowest critic at a smoothed action."""

    settings_type: ClassVar[Any] = TD3Settings
    discrete, instead = False, "DQN, SAC or PPO"

    def family(self) -> Family:
        return distributions.Tanh

    def default_policy(self) -> Any:
        return self.backend.ContinuousMLPPolicy(self.env_spec, **self.network_options())

    def build(self) -> None:
        self.target_actor = self.make_target("actor", self.actor)

    def explore(self, obs: Batch, memory: np.ndarray) -> tuple[Batch, np.ndarray]:
        step, action = super().explore(obs, memory)
        return step, action + self.settings.action_noise * self.generator.standard_normal(action.shape, np.float32)

    def prepare(self, batch: Batch) -> Data:
        return self.add_noise(super().prepare(batch))

    def add_noise(self, data: Data) -> Data:
        if deviation := self.settings.target_noise:
            noise = deviation * self.generator.standard_normal(data["action"].shape, np.float32)
            data["noise"] = noise.clip(-self.settings.target_noise_limit, self.settings.target_noise_limit)
        return data

    def update(self, data: Data, train_actor: bool) -> dict[str, Tensor]:
        ops = self.ops
        next_action = self.action_of(self.target_actor, data, "next_")
        if "noise" in data:
            next_action = ops.clip(next_action + data["noise"], -1.0, 1.0)
        next_value = self.lowest([self.value_of(critic, data, next_action, "next_") for critic in self.target_critics])
        target = self.bootstrap(data, next_value)

        def critic_loss() -> tuple[Tensor, dict[str, Tensor]]:
            return self.regress(data, [self.value_of(critic, data, data["action"]) for critic in self.critics], target)

        def actor_loss() -> tuple[Tensor, dict[str, Tensor]]:
            action = self.action_of(self.actor, data)
            penalty = self.settings.action_penalty * ops.mean(action * action, axis=-1)
            costs = penalty - self.value_of(self.critics[0], data, action)
            return ops.mean(data["weight"] * costs) + self.imitation_loss(data, action), {}

        loss, metrics = self.critic_optimizer.minimize(critic_loss)
        metrics["critic_loss"] = loss
        if train_actor:
            metrics["actor_loss"], _ = self.actor_optimizer.minimize(actor_loss)
        return metrics

    def action_of(self, actor: Any, data: Data, when: str = "") -> Tensor:
        return self.ops.tanh(actor(data[f"{when}actor_inputs"]))

    def value_of(self, critic: Any, data: Data, action: Tensor, when: str = "") -> Tensor:
        return critic(data[f"{when}critic_inputs"], action)[:, 0]


class DDPG(TD3):
    """TD3 with one critic and no smoothing."""

    settings_type = DDPGSettings
