"""What DDPG, TD3, SAC and TQC have in common: some settings, and a few terms of their losses."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.transitions import Transitions
from goalrl.exploration.actor import Explorer
from goalrl.exploration.approach import Approach
from goalrl.exploration.explorers import RandomActions
from goalrl.maths import Ops, Tensor, huber
from goalrl.settings import setting
from goalrl.spec import EnvSpec

_LARGE_ERROR = 0.15


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(AlgorithmSettings):
    critics: int = setting(2, "Q-functions; the lowest value counts", low=1, high=100)
    actor_every: int = setting(2, "Updates of the critics for each one of the actor", low=1)
    random_actions: float = setting(0.2, "Share of steps with a random action", high=1)
    approach_after: int = setting(10, "Steps without moving the goal before the actor is led to it; 0 for never")
    imitation: float = setting(3.0, "Weight on repeating the actions that led to a hindsight goal; 0 for none")
    compress_values: bool = True

    def explorers(self, env_spec: EnvSpec) -> list[Explorer]:
        random = RandomActions(self.random_actions, hold_probability=self.hold_probability)
        return [random, Approach(env_spec, self.approach_after)]


def lowest(ops: Ops, values: Iterable[Tensor]) -> Tensor:
    return functools.reduce(ops.minimum, values)


def regression(
    ops: Ops, batch: Transitions, values: Sequence[Tensor], target: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """The critics' summed squared errors, with the metrics of an update.

    Under a dense reward the values of two actions differ little, and a few large errors would drown that. So those
    count linearly.
    """
    errors = [value - target for value in values]
    if batch.is_dense:
        terms = [2 * _LARGE_ERROR**2 * huber(ops, error / _LARGE_ERROR) for error in errors]
    else:
        terms = [error * error for error in errors]
    squares = functools.reduce(operator.add, terms)
    return squares, {"q": values[0], "priority": ops.abs(errors[0])}


def imitation(ops: Ops, batch: Transitions, action: Tensor, if_dense: Tensor | float = 0.0) -> Tensor:
    """Actions that went on to reach a relabelled goal are demonstrations for it (Ghosh et al., 2021).

    They steer the actor while the critic is still flat, and count for little once it is not.
    Under a dense reward it never is, and they would hold the actor to its past. There they count by `if_dense`.
    """
    gap = action - batch.action
    return batch.leads_to_goal * (if_dense if batch.is_dense else 1.0) * ops.mean(gap * gap, axis=-1)
