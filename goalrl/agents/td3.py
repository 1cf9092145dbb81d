"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as a setting of it.

From Plappert et al. (2018) come the clipped targets, the penalty on large actions and the random actions.
"""

from dataclasses import dataclass, replace

import numpy as np

from goalrl.agents.core.actor_critic import ActorCriticSettings, imitation, lowest, regression
from goalrl.agents.core.foresight import Foresight
from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.straightness import Straightness
from goalrl.agents.core.transitions import Data, Transitions
from goalrl.exploration.actor import Explorer
from goalrl.exploration.explorers import ActionNoise
from goalrl.maths import Tensor
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.rows import Batch, State
from goalrl.settings import Settings, setting
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import upgrade


@dataclass(frozen=True, kw_only=True)
class DeterministicSettings(ActorCriticSettings):
    action_noise: float = setting(0.15, "Deviation of the exploration noise, with actions scaled to [-1, 1]")
    target_noise: float = setting(0.2, "Deviation of the noise on the target's action")
    target_noise_limit: float = setting(0.5, "Where that noise is clipped")
    action_penalty: float = setting(0.01, "Weight on the actor's mean squared action")

    def explorers(self, env_spec: EnvSpec) -> list[Explorer]:
        return [ActionNoise(self.action_noise), *super().explorers(env_spec)]

    def smoothing(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        """The noise on the targets' actions."""
        if not self.target_noise:
            return np.zeros(1)
        noise = self.target_noise * generator.standard_normal(shape, np.float32)
        return noise.clip(-self.target_noise_limit, self.target_noise_limit)


@dataclass(frozen=True, kw_only=True)
class TD3Settings(DeterministicSettings):
    foresight: float = setting(3.0, "Weight on the critic's predicting how the state changes; 0 for none")
    nearing: float = setting(8.0, "Weight on moves that are foreseen to near the goal; 0 for none")
    smooth_critic: bool = setting(True, "The default critics have SiLU where they would have ReLU")


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(TD3Settings):
    critics: int = 1
    target_noise: float = 0.0


class TD3(Algorithm, trial=False, splits_goals=False):
    """A deterministic actor climbs the first critic; targets take the lowest critic at a smoothed action."""

    settings: TD3Settings
    discrete, alternatives = False, "DQN, SAC or PPO"
    _foresight: Foresight | None = None
    _smooth: bool | None = None
    """Whether the critics have SiLU. None if that is not for `smooth_critic` to say."""

    def build(self) -> None:
        self.add_policy(self.backend.ContinuousMLPPolicy)
        self.add_critics(self.backend.ContinuousMLPQFunction, self.settings.critics)
        if self.take("qf") is None and self.settings.hidden_nonlinearity == "relu":
            self._set_smooth(self.settings.smooth_critic)
        self.target_actor, self._straightness = self.add_target(self.actor), Straightness()
        if (self.settings.foresight or self.settings.nearing) and type(self).critic_loss is TD3.critic_loss:
            self._foresight = Foresight.if_possible(self)
        self.add_loss("critic", self.critic_loss, trains=["critics", "foresight"] if self._foresight else "critics")
        self.add_loss("actor", self.actor_loss, trains="actor", every=self.settings.actor_every)

    def usual_explorers(self) -> list[Explorer]:
        return self.settings.explorers(self.env_spec)

    def prepare(self, batch: Batch) -> Data:
        data = super().prepare(batch)
        if self._foresight:
            if self.trail and self._foresight.sees_goal and self.settings.nearing and self._straightness.holds:
                self._straightness.test(self.trail, self.updates, self.is_dense)
                if not self._straightness.holds:  # Its steep gradients would keep Adam's steps small.
                    self.reset_optimizers()
            data |= self._foresight.prepare(batch, self._straightness.holds and self.settings.nearing > 0)
        return data | {"noise": self.settings.smoothing(data["action"].shape, self.generator)}

    def critic_loss(self, batch: Transitions) -> Scored:
        ops, after = self.ops, batch.next_observation
        next_action = ops.clip(ops.tanh(self.target_actor(after)) + batch["noise"], -1.0, 1.0)
        next_value = lowest(ops, [critic(after, next_action)[:, 0] for critic in self.target_critics])
        first, foreseen = self._ask_first(batch.observation, batch.action)
        values = [first, *(critic(batch.observation, batch.action)[:, 0] for critic in self.critics[1:])]
        loss, metrics = regression(ops, batch, values, batch.bootstrap(next_value))
        if foresight := self._foresight:
            # A dense reward teaches the mechanics itself, so there the head serves only the nearing.
            weight = self.settings.foresight * (batch["directness"] if batch.is_dense else 1.0)
            loss = loss + weight * foresight.change_error(batch, foreseen)
            if foresight.sees_goal:
                loss = loss + self.settings.nearing * foresight.move_error(batch, foreseen)
        return loss, metrics

    def actor_loss(self, batch: Transitions) -> Tensor:
        ops, settings = self.ops, self.settings
        action = ops.tanh(self.actor(batch.observation))
        value, foreseen = self._ask_first(batch.observation, action)
        penalty = settings.action_penalty * ops.mean(action * action, axis=-1)
        if not (self._foresight and self._foresight.sees_goal):
            return penalty + settings.imitation * imitation(ops, batch, action) - value
        loss = penalty + settings.imitation * imitation(ops, batch, action, batch["directness"]) - value
        return loss + settings.nearing * self._foresight.distance_left(batch, foreseen)

    def _ask_first(self, observation: Observation, action: Tensor) -> tuple[Tensor, Tensor]:
        """The first critic's values, and what it foresees, if it does."""
        if self._foresight:
            return self._foresight.look(observation, action)
        return self.critics[0](observation, action)[:, 0], action[:, :0]

    def value(self, observation: Observation) -> Tensor:
        action = self.policy_network.best_action(observation)
        return lowest(self.ops, [critic(observation, action) for critic in self.critics])

    def save(self) -> State:
        return super().save() | {"smooth_critic": bool(self._smooth), "straightness": self._straightness.save()}

    def load(self, state: State) -> None:
        """The critics take the nonlinearity that the weights were trained with."""
        super().load(state := upgrade("agent", state))
        self._straightness.load(state["straightness"])
        if self._smooth is not None:
            self.take_settings(replace(self.settings, smooth_critic=state["smooth_critic"]))

    def start_from(self, state: State) -> None:
        super().start_from(state)
        self._straightness = Straightness()

    def take_settings(self, settings: Settings) -> None:
        assert isinstance(settings, TD3Settings)
        if self._smooth not in (None, settings.smooth_critic):
            self._set_smooth(settings.smooth_critic)
        super().take_settings(settings)

    def _set_smooth(self, smooth: bool) -> None:
        self._smooth = smooth
        for critic in (*self.critics, *self.target_critics):
            critic.set_nonlinearity("silu" if smooth else "relu")


class DDPG(TD3, trial=False, splits_goals=False):
    """TD3 with one critic and no smoothing."""

    settings: DDPGSettings
