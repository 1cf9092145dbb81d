"""DQN (Mnih et al., 2015), with double (van Hasselt et al., 2016) and dueling (Wang et al., 2016) variants.

The target network trails by a Polyak average, not by copies at long intervals.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from goalrl.agents.off_policy import Data, OffPolicyAgent, OffPolicySettings
from goalrl.errors import UsageError
from goalrl.maths import Tensor, choices, distributions, losses
from goalrl.networks.custom import adopt_policy
from goalrl.settings import setting
from goalrl.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class DQNSettings(OffPolicySettings):
    double: bool = setting(True, "The trained network picks the next action, and the target values it")
    dueling: bool = setting(True, "The default network adds advantages to a state value")
    epsilon_start: float = setting(1.0, "Share of random actions when the warm-up ends", high=1)
    epsilon_end: float = setting(0.1, "Share of random actions in the end", high=1)
    epsilon_steps: int = setting(5000, "Steps over which that share falls, linearly", low=1)
    worker_epsilons: bool = setting(False, "Give each worker a fixed share of its own, as Ape-X does")
    hidden_sizes: tuple[int, ...] = (128, 128)
    batch_size: int = 128
    warmup_steps: int = 500
    hold_probability: float = 0.0


class DQN(OffPolicyAgent):
    """Learns the value of every discrete action, and takes the best."""

    settings_type: ClassVar[Any] = DQNSettings
    discrete, instead = True, "DDPG, TD3, SAC or PPO"

    def __init__(
        self,
        env_spec: EnvSpec,
        policy: Any = None,
        qf: Any = None,
        *,
        backend: str | None = None,
        **settings: Any,
    ) -> None:
        """Give a `qf`, or a `DiscreteQFArgmaxPolicy` that holds one, or neither."""
        super().__init__(env_spec, backend, settings, policy=policy, qf=qf)
        if policy is None:
            policy = self.backend.DiscreteQFArgmaxPolicy(env_spec, self._default_qf() if qf is None else qf)
        elif qf is not None and not _holds(policy, qf):
            raise UsageError(f"{self.name}'s policy must be DiscreteQFArgmaxPolicy(env_spec, qf) of the given qf.")
        self.install(adopt_policy(env_spec, policy, self.name, [distributions.Argmax]))
        if self.actor.state_size:
            raise UsageError(f"{self.name} needs a Q-function without memory. PPO takes recurrent policies.")
        self.critics = [self.actor]
        self.target = self.make_target("actor", self.actor)
        self.optimizer = self.make_optimizer("actor", self.actor.named_variables())
        self.worker_epsilon: float | None = None

    def _default_qf(self) -> Any:
        return self.backend.DiscreteMLPQFunction(self.env_spec, dueling=self.settings.dueling, **self.network_options())

    def assign(self, worker: int, workers: int, seed: int) -> None:
        super().assign(worker, workers, seed)
        if self.settings.worker_epsilons:  # Horgan et al., 2018
            self.worker_epsilon = 0.4 ** (1 + 7 * worker / max(workers - 1, 1))

    def random_share(self) -> float:
        if self.worker_epsilon is not None:
            return self.worker_epsilon
        settings = self.settings
        progress = min(max(self.step - settings.warmup_steps, 0) / settings.epsilon_steps, 1)
        return settings.epsilon_start + progress * (settings.epsilon_end - settings.epsilon_start)

    def update(self, data: Data, train_actor: bool) -> dict[str, Tensor]:
        target = self.bootstrap(data, self.best_value(data["next_actor_inputs"]))

        def loss() -> tuple[Tensor, dict[str, Tensor]]:
            value = self.value(self.actor(data["actor_inputs"]), data["action"])
            errors = losses.huber(self.ops, value - target)
            metrics = {"q": self.ops.mean(value), "priority": self.ops.abs(value - target)}
            return self.ops.mean(data["weight"] * errors), metrics

        total, metrics = self.optimizer.minimize(loss)
        return {**metrics, "critic_loss": total}

    def value(self, values: Tensor, action: Tensor) -> Tensor:
        """`[B]`: the value of the one-hot `action`, among those of all actions."""
        return choices.expected(self.ops, values, action, self.actions.sizes)

    def best_value(self, inputs: Tensor) -> Tensor:
        """`[B]`: what the target network expects of the best action."""
        values = self.target(inputs)
        ranking = self.actor(inputs) if self.settings.double else values
        return self.value(values, choices.greedy(self.ops, ranking, self.actions.sizes))


def _holds(policy: Any, qf: Any) -> bool:
    """Whether `policy` acts by `qf`, which it has wrapped if that is a user's module."""
    held = getattr(policy, "qf", None)
    return qf is held or qf is getattr(held, "module", None)
