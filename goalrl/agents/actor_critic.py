"""An actor with one or more critics: the frame of DDPG, TD3, SAC and TQC."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from goalrl.agents.off_policy import Data, OffPolicyAgent, OffPolicySettings
from goalrl.errors import UsageError
from goalrl.maths import Tensor
from goalrl.networks.custom import Family, adopt_critic, adopt_policy
from goalrl.rows import Batch
from goalrl.settings import setting
from goalrl.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OffPolicySettings):
    critics: int = setting(2, "Q-functions; the lowest value counts", low=1)
    actor_every: int = setting(2, "Updates of the critics for each one of the actor", low=1)
    random_actions: float = setting(0.2, "Share of steps with a random action", high=1)
    approach_after: int = setting(10, "Steps without moving the goal before the actor is led to it; 0 for never")
    imitation: float = setting(3.0, "Weight on repeating the actions that led to a hindsight goal; 0 for none")


class ActorCritic(OffPolicyAgent):
    """A subclass supplies its default networks and its losses."""

    def __init__(
        self,
        env_spec: EnvSpec,
        policy: Any = None,
        qf: Any = None,
        *,
        backend: str | None = None,
        **settings: Any,
    ) -> None:
        """`qf` is one Q-function, which is copied with new weights as often as `critics` asks, or a list of them."""
        if isinstance(qf, Sequence):
            settings = {"critics": len(qf), **settings}
        super().__init__(env_spec, backend, settings, policy=policy, qf=qf)
        policy = self.default_policy() if policy is None else policy
        self.install(adopt_policy(env_spec, policy, self.name, [self.family()]))
        self.critics = self._make_critics(self.default_critic() if qf is None else qf)
        for network in (self.actor, *self.critics):
            if bool(network.state_size) != self.recurrent:
                kind = (
                    "recurrent networks" if self.recurrent else "networks without memory; RecurrentTD3 takes the others"
                )
                raise UsageError(f"{self.name} cannot use this {type(network).__name__}. It needs {kind}.")
        names = [f"critic_{index}" for index in range(len(self.critics))]
        self.register(**dict(zip(names, self.critics, strict=True)))
        self.target_critics = [self.make_target(name, self.networks[name]) for name in names]
        self.actor_optimizer = self.make_optimizer("actor", self.actor.named_variables())
        self.critic_optimizer = self.make_optimizer("critics", self.variables_of(*names))
        self.build()

    def family(self) -> Family:
        raise NotImplementedError

    def default_policy(self) -> Any:
        raise NotImplementedError

    def default_critic(self) -> Any:
        return self.backend.ContinuousMLPQFunction(self.env_spec, **self.network_options())

    def critic_outputs(self) -> int:
        return 1

    def build(self) -> None:
        """Add whatever else the algorithm needs."""

    def _make_critics(self, qf: Any) -> list[Any]:
        sources = qf if isinstance(qf, Sequence) else [qf]
        if len(sources) not in (1, self.settings.critics):
            raise UsageError(f"critics={self.settings.critics}, but qf holds {len(sources)} Q-functions.")
        critics = [
            adopt_critic(self.env_spec, source, self.backend_name, self.critic_outputs(), not self.actions.discrete)
            for source in sources
        ]
        if any(critic.inputs.segments != critics[0].inputs.segments for critic in critics):
            raise UsageError("All the Q-functions in qf must read the same observation keys in the same way.")
        # Equal inputs are computed once for all.
        shared = self.actor.inputs if self.actor.inputs.segments == critics[0].inputs.segments else critics[0].inputs
        for critic in critics:
            critic.inputs = shared
        return critics + [critics[0].sibling() for _ in range(self.settings.critics - len(critics))]

    def actor_is_due(self) -> bool:
        return self.updates % self.settings.actor_every == 0

    def random_share(self) -> float:
        return self.settings.random_actions

    def patience(self) -> int:
        return 0 if self.actions.discrete else self.settings.approach_after

    def prepare(self, batch: Batch) -> Data:
        data = super().prepare(batch)
        if self.settings.imitation and "leads_to_goal" in batch:
            data["imitate"] = self.settings.imitation * batch["leads_to_goal"][:, 0]
        return data

    def lowest(self, values: Sequence[Tensor]) -> Tensor:
        return functools.reduce(self.ops.minimum, values)

    def regress(self, data: Data, values: Sequence[Tensor], target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The critics' summed mean squared errors, with the metrics of an update."""
        ops, errors = self.ops, [value - target for value in values]
        squares = functools.reduce(lambda first, second: first + second, [error * error for error in errors])
        return ops.mean(data["weight"] * squares), {"q": ops.mean(values[0]), "priority": ops.abs(errors[0])}

    def imitation_loss(self, data: Data, action: Tensor) -> Tensor:
        """Actions that went on to reach a relabelled goal are demonstrations for it (Ghosh et al., 2021).

        They steer the actor while the critic is still flat, and count for little once it is not.
        """
        if "imitate" not in data:
            return 0.0
        gap = action - data["action"]
        return self.ops.mean(data["imitate"] * self.ops.mean(gap * gap, axis=-1))
