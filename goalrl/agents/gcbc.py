"""Goal-conditioned behavioural cloning (Lynch et al., 2019; Ghosh et al., 2021).

Whatever was done, it was a way to reach what came after. So each action is cloned, with a later goal of its episode.
"""

from collections.abc import Mapping

from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.transitions import Transitions
from goalrl.goals.strategies import Strategy
from goalrl.maths import Tensor


def add_cloning_policy(agent: Algorithm) -> None:
    backend = agent.backend
    agent.add_policy(backend.CategoricalMLPPolicy if agent.actions.discrete else backend.ContinuousMLPPolicy)


def cloning(agent: Algorithm, batch: Transitions) -> tuple[Tensor, Tensor]:
    """The actor's action, or its probabilities, and its loss against the recorded action.

    That is the log-loss of a choice, and else the squared error: twice that of a Gaussian with a deviation of 1.
    """
    distribution = agent.actor.distribution(agent.actor(batch.observation))
    if agent.actions.discrete:
        return distribution.parameters()["prob"], -distribution.log_prob(batch.action)
    action = distribution.mode()
    return action, agent.ops.sum((action - batch.action) ** 2, axis=-1)


class GCBC(Algorithm, trial=False, splits_goals=False):
    """It learns no values, so it is as good as the episodes are, and cannot join parts of several."""

    def build(self) -> None:
        add_cloning_policy(self)
        self.add_loss("actor", self.loss, trains="actor")

    def goals(self) -> Mapping[str, Strategy]:
        return {"actor": "future"}

    def loss(self, batch: Transitions) -> Tensor:
        return cloning(self, batch.under("actor"))[1]
