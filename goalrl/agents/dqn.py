"""DQN (Mnih et al., 2015), with double (van Hasselt et al., 2016) and dueling (Wang et al., 2016) variants.

The target network trails by a Polyak average, not by copies at long intervals.
"""

from dataclasses import dataclass

from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.transitions import Transitions
from goalrl.errors import UsageError
from goalrl.exploration.actor import Explorer
from goalrl.exploration.explorers import FallingEpsilon
from goalrl.maths import Tensor, choices, losses
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.settings import setting


@dataclass(frozen=True, kw_only=True)
class DQNSettings(AlgorithmSettings):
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

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("learning_rate", "hidden_sizes"):
            if getattr(self, f"critic_{name}") is not None:
                raise UsageError(f"critic_{name} has no effect here, since there is one network. Set {name}.")


class DQN(Algorithm, trial=False, splits_goals=False):
    """Learns the value of every discrete action, and takes the best."""

    settings: DQNSettings
    discrete, alternatives = True, "DDPG, TD3, SAC or PPO"

    def build(self) -> None:
        self.target = self.add_target(
            self.add_policy(self.backend.DiscreteQFArgmaxPolicy, dueling=self.settings.dueling)
        )
        self.add_loss("critic", self.loss, trains="actor")

    def usual_explorers(self) -> list[Explorer]:
        settings = self.settings
        fall = settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps
        return [FallingEpsilon(*fall, by_worker=settings.worker_epsilons, hold_probability=settings.hold_probability)]

    def target_value(self, batch: Transitions) -> Tensor:
        """The reward, and what the target network expects of the best next action."""
        values, sizes = self.target(batch.next_observation), self.actions.sizes
        best = choices.greedy(self.ops, self.actor(batch.next_observation) if self.settings.double else values, sizes)
        return batch.bootstrap(choices.expected(self.ops, values, best, sizes))

    def loss(self, batch: Transitions) -> Scored:
        target = self.target_value(batch)
        value = choices.expected(self.ops, self.actor(batch.observation), batch.action, self.actions.sizes)
        return losses.huber(self.ops, value - target), {"q": value, "priority": self.ops.abs(value - target)}

    def value(self, observation: Observation) -> Tensor:
        values, sizes = self.policy_network(observation), self.actions.sizes
        return choices.expected(self.ops, values, choices.greedy(self.ops, values, sizes), sizes)
