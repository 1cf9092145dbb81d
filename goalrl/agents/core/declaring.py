"""The calls with which an `Algorithm` declares its networks, targets and losses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from goalrl.agents.core.base import Learner
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.transitions import Transitions
from goalrl.errors import UsageError, unknown
from goalrl.maths import Tensor
from goalrl.networks.chain import Stage, check_storable
from goalrl.networks.compute.adam import Adam, Follower
from goalrl.networks.compute.backends import Variable
from goalrl.networks.compute.compiling import as_tensor
from goalrl.networks.critic import Critic
from goalrl.networks.custom import adopt_critic, adopt_policy
from goalrl.networks.mlp import MLP
from goalrl.networks.network import Network
from goalrl.networks.policies import DiscreteQFArgmaxPolicy
from goalrl.networks.policy import Policy
from goalrl.rows import State
from goalrl.settings import checked

Kind = TypeVar("Kind", bound=Network)
LossFunction = Callable[[Transitions], Tensor | tuple[Tensor, dict[str, Tensor]]]


class Loss(NamedTuple):
    name: str
    function: LossFunction
    optimizer: Adam
    every: int
    trains_actor: bool


class Declarations(Learner):
    settings: AlgorithmSettings
    recurrent = False
    critics: list[Critic]
    target_critics: list[Critic]
    _losses: list[Loss]
    _stages: list[Stage]
    _taken: set[str]
    _followers: list[Follower]
    _average: Follower | None = None

    def take(self, role: str) -> object:
        """What the user gave as "policy" or "qf", or None."""
        self._taken.add(role)
        return self._given[role]

    def add_policy(self, kind: type[Policy], **options: object) -> Policy:
        """Make `self.actor`: the user's `policy`, or else a `kind` shaped by the settings and `options`.

        With an `averaging_rate` under 1, that policy is the moving average, and the actor is a copy of it.
        """
        if not (isinstance(kind, type) and issubclass(kind, Policy)):
            raise UsageError(f"{self.name} must give add_policy one of self.backend's classes, not {kind!r:.80}.")
        source, options = self.take("policy"), self.settings.network_options() | options
        if issubclass(kind, DiscreteQFArgmaxPolicy):
            source = self._greedy_policy(kind, source, options)
        elif source is None:
            source = kind(self.env_spec, **options)
        policy = adopt_policy(self.env_spec, source, self.name, [kind.family])
        if policy.chunk_length != (length := options.get("chunk_length", 1)):
            raise UsageError(f"{self.name} needs a policy whose chunk_length is {length}, not {policy.chunk_length}.")
        self.policy_network = self.actor = self._checked(policy)
        self.register(policy=policy)
        if self.settings.averaging_rate < 1:
            self.actor = policy.clone()
            self.register(actor=self.actor)
            self._average = Follower(policy, self.actor, is_target=False)
        for stage in policy.stages:
            self._put(stage)
        return self.actor

    def _greedy_policy(self, kind: type[DiscreteQFArgmaxPolicy], policy: object, options: State) -> object:
        """The user's, or one of the user's `qf`, or of a Q-function with these options."""
        spec, qf, held = self.env_spec, self.take("qf"), getattr(policy, "qf", None)
        if policy is None:
            return kind(spec, self.backend.DiscreteMLPQFunction(spec, **options) if qf is None else qf)
        if qf is not None and qf is not held and qf is not getattr(held, "module", None):
            raise UsageError(f"{self.name}'s policy must be DiscreteQFArgmaxPolicy(env_spec, qf) of the given qf.")
        return policy

    def add_stage(self, stage: Stage) -> None:
        """Append a stage to the policy: it acts in training and in evaluation, and is stored with it."""
        check_storable(stage)
        if type(stage) in map(type, self._stages):
            raise UsageError(f"{self.name}'s policy has a {type(stage).__name__} already, and takes one of each class.")
        self._stages.append(stage)
        self._put(stage)

    def _put(self, stage: Stage) -> None:
        self.policy_network.stages.put(stage)
        if stage.in_training:
            self.actor.stages.put(stage)

    def add_critics(self, kind: type[Critic], count: int = 1, **options: object) -> list[Critic]:
        """Make `self.critics` and `self.target_critics`, of the user's `qf` or else of `kind`."""
        qf, spec = self.take("qf"), self.env_spec
        if qf is None:
            qf = kind(spec, **self.settings.network_options(critic=True) | options)
        sources = qf if isinstance(qf, Sequence) else [qf]
        if len(sources) not in (1, count):
            raise UsageError(f"critics={count}, but qf holds {len(sources)} Q-functions.")
        outputs = self.actions.size if self.actions.discrete else checked("quantiles", options.get("quantiles", 1), int)
        critics = [adopt_critic(spec, source, self.backend_name, outputs, kind.takes_action) for source in sources]
        critics += [critics[0].sibling() for _ in range(count - len(critics))]
        self.critics = [self.add_network(f"critic_{index}", self._checked(each)) for index, each in enumerate(critics)]
        self.target_critics = [self.add_target(critic) for critic in self.critics]
        return self.critics

    def add_mlp(
        self,
        name: str,
        inputs: int,
        outputs: int,
        *,
        hidden_sizes: Sequence[int] | None = None,
        auxiliary: bool = False,
    ) -> MLP:
        """Dense layers, shaped like the critics'. They join the tensors that they are called on.

        An `auxiliary` head only helps the critics to learn, so a stored run may have it or not.
        """
        self.auxiliaries += [name] * auxiliary
        options = self.settings.network_options(critic=True)
        if hidden_sizes is not None:
            options["hidden_sizes"] = hidden_sizes
        return self.add_network(name, self.backend.MLP(self.env_spec, width=inputs, outputs=outputs, **options))

    def add_network(self, name: str, network: Kind) -> Kind:
        """Have a network of this back end stored and placed with the agent."""
        if not isinstance(network, Network) or network.backend_name != self.backend_name:
            raise UsageError(f"{self.name}'s network {name!r} must be one of self.backend's, not {network!r:.80}.")
        self._check_free(name)
        # Equal inputs are computed once for all.
        readers = [other.inputs for other in self.networks.values()]
        network.inputs = next((each for each in readers if each.segments == network.inputs.segments), network.inputs)
        self.register(**{name: network})
        return network

    def add_target(self, network: Kind) -> Kind:
        """A copy of a declared network that trails it."""
        names = [name for name, other in self.networks.items() if other is network]
        if not names:
            raise UsageError(f"{self.name} asks for a target of a network that it has not declared.")
        target = network.clone()
        self.register(**{"target_actor" if network is self.actor else f"target_{names[0]}": target})
        self._followers.append(Follower(target, network))
        return target

    def add_scalar(self, name: str, value: float) -> Callable[[], Tensor]:
        """A learned number. Call what this gives inside a loss."""
        self._check_free(name)
        self.scalars[name] = variable = self.backend.runtime.variable(np.array(value), self.devices[0])
        return lambda: as_tensor(variable)

    def add_loss(self, name: str, function: LossFunction, *, trains: str | Sequence[str], every: int = 1) -> None:
        """Minimise `function` on one update in `every`, after the losses declared before it, with an Adam of its own.

        `trains` names "actor", "critics", or networks and scalars of your own.
        """
        parts = [trains] if isinstance(trains, str) else list(trains)

        def variables() -> dict[str, Variable]:
            return {key: variable for part in parts for key, variable in self._variables(part).items()}

        main = [part for part in parts if part not in self.auxiliaries]
        key = main[0] if main in (["actor"], ["critics"]) and main[0] not in self.optimizers else name
        if key in self.optimizers or any(loss.name == name for loss in self._losses):
            raise UsageError(f"{self.name} has a loss or an optimiser named {name!r} already. Choose another name.")
        every = checked("every", every, int, low=1)
        self._losses.append(Loss(name, function, self.make_optimizer(key, variables), every, "actor" in parts))

    @property
    def state_size(self) -> int:
        """The numbers in `observation.state`."""
        return sum(segment.size for segment in self.actor.inputs.state_segments)

    @property
    def goal_size(self) -> int:
        return sum(segment.size for segment in self.actor.inputs.goal_segments)

    def _variables(self, part: str) -> dict[str, Variable]:
        groups = {name: [name] for name in (*self.critic_names, *self.auxiliaries)}
        if critics := [name for name in groups if name.startswith("critic_")]:
            groups["critics"] = critics
        if part == "actor":  # What is frozen in its average, which is the policy that users hold, is frozen in it too.
            averages, is_trainable = self.policy_network.named_variables(), self.backend.runtime.is_trainable
            own = self.actor.named_variables()
            return {name: each for name, each in own.items() if is_trainable(averages.get(name, each))}
        if part not in (known := [*groups, *self.scalars, "actor"]):
            raise unknown(f"network of {self.name} to train:", part, known)
        return {part: self.scalars[part]} if part in self.scalars else self.variables_of(*groups[part])

    def _find_weights(self) -> None:
        super()._find_weights()
        for follower in filter(None, [*self._followers, self._average]):
            follower.refresh()

    def _check_free(self, name: str) -> None:
        is_taken = name in ("policy", "actor", "critics", *self.networks, *self.scalars) or name.startswith("target_")
        if is_taken or "/" in name:
            raise UsageError(f"{self.name} cannot name a network or a scalar {name!r}: it is taken, or holds a slash.")

    def _checked(self, network: Kind) -> Kind:
        if bool(network.state_size) != self.recurrent:
            kind = "with memory" if self.recurrent else "without memory; RecurrentTD3 and PPO take the others"
            raise UsageError(f"{self.name} cannot use this {type(network).__name__}. It needs networks {kind}.")
        return network
