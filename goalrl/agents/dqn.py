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
from goalrl.maths import Tensor, choices, distributions, losses
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.adam import Scored
from goalrl.networks.custom import adopt_policy
from goalrl.networks.policy import Policy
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

    def explorers(self) -> list[Explorer]:
        fall = self.epsilon_start, self.epsilon_end, self.epsilon_steps
        return [FallingEpsilon(*fall, by_worker=self.worker_epsilons, hold_probability=self.hold_probability)]


def add_q_network(agent: Algorithm, settings: DQNSettings) -> Policy:
    """Make the actor of a `qf`, or of a `DiscreteQFArgmaxPolicy` that holds one, or of neither. Gives its target."""
    spec, backend, policy, qf = agent.env_spec, agent.backend, agent.take("policy"), agent.take("qf")
    held = getattr(policy, "qf", None)
    if policy is None:
        options = settings.network_options()
        policy = backend.DiscreteQFArgmaxPolicy(
            spec, backend.DiscreteMLPQFunction(spec, dueling=settings.dueling, **options) if qf is None else qf
        )
    elif qf is not None and qf is not held and qf is not getattr(held, "module", None):
        raise UsageError(f"{agent.name}'s policy must be DiscreteQFArgmaxPolicy(env_spec, qf) of the given qf.")
    return agent.add_target(agent.install(adopt_policy(spec, policy, agent.name, [distributions.Argmax])))


def best_value(actor: Policy, target: Policy, observation: Observation, double: bool) -> Tensor:
    """`[B]`: what the target network expects of the best action."""
    values, sizes = target(observation), actor.actions.sizes
    return choices.expected(
        actor.ops, values, choices.greedy(actor.ops, actor(observation) if double else values, sizes), sizes
    )


class DQN(Algorithm, trial=False, splits_goals=False):
    """Learns the value of every discrete action, and takes the best."""

    settings: DQNSettings
    discrete, alternatives = True, "DDPG, TD3, SAC or PPO"

    def build(self) -> None:
        self.target = add_q_network(self, self.settings)
        self.add_loss("critic", self.loss, trains="actor")

    def usual_explorers(self) -> list[Explorer]:
        return self.settings.explorers()

    def loss(self, batch: Transitions) -> Scored:
        target = batch.bootstrap(best_value(self.actor, self.target, batch.next_observation, self.settings.double))
        value = choices.expected(self.ops, self.actor(batch.observation), batch.action, self.actions.sizes)
        return losses.huber(self.ops, value - target), {"q": value, "priority": self.ops.abs(value - target)}

    def value(self, observation: Observation) -> Tensor:
        return best_value(self.policy_network, self.policy_network, observation, double=False)
