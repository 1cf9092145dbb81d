"""The built-in Q-functions and the value function."""

from typing import Any

import numpy as np

from goalrl.errors import UsageError
from goalrl.maths import Tensor, choices
from goalrl.networks import blocks
from goalrl.networks.coding.actions import describe_actions
from goalrl.networks.critic import Critic, QFunction
from goalrl.networks.options import CNNOptions, RecurrentOptions
from goalrl.networks.policies import LayeredPolicy
from goalrl.settings import checked
from goalrl.spec import EnvSpec


class ContinuousMLPQFunction(QFunction):
    """The value of an action, or `quantiles` of its return."""

    takes_action, alternatives = True, "DiscreteMLPQFunction"

    def __init__(self, env_spec: EnvSpec, *, quantiles: int = 1, **options: object) -> None:
        super().__init__(env_spec, **options)
        self.actions = describe_actions(env_spec.action_space, type(self).__name__, False, self.alternatives)
        self.output_dim = checked("quantiles", quantiles, int, low=1)
        self.trunk = self.make_trunk()
        self.choice_count = self.actions.scored.size if self.actions.scored else 0
        self.joint = blocks.hidden_layers(
            self, self.trunk.size + self.actions.size - self.choice_count, *self.joint_layers()
        )
        outputs = self.output_dim * max(self.choice_count, 1)
        self.top = blocks.Chain(outputs, self.joint, blocks.head(self, "head", self.joint.size, outputs))

    def make_trunk(self) -> Any:
        """The layers that read the observation alone."""
        return blocks.Encoder(self)

    def joint_layers(self) -> tuple[str, tuple[int, ...]]:
        """The name and sizes of the layers that also read the action."""
        return "hidden", self.options.hidden_sizes

    def compute(self, *tensors: Tensor) -> Any:
        inputs, action = tensors
        return self.value_of(self.trunk(inputs), action)

    def with_features(self, inputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs for an action without choices, and the last hidden layer's, on one device."""
        features = self.joint(self.ops.concat([self.trunk(inputs), action]))
        return self.top.steps[-1](features), features

    def value_of(self, features: Tensor, action: Tensor) -> Tensor:
        """Of a mixed action, each choice has outputs of its own, so that its gradient is its true advantage."""
        ops, count = self.ops, self.choice_count
        if not count:
            return self.top(ops.concat([features, action]))
        values = self.top(ops.concat([features, action[..., :-count]]))
        chosen = (self.actions.as_taken(ops, action)[..., None, -count:] + 1) / 2
        return ops.sum(ops.reshape(values, (-1, *values.shape[1:-1], self.output_dim, count)) * chosen, axis=-1)

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "quantiles": self.output_dim}


class ContinuousCNNQFunction(ContinuousMLPQFunction):
    """Convolutions of your choice over one image; the action joins after them."""

    options_type, alternatives = CNNOptions, "DiscreteCNNQFunction"

    def check_observations(self) -> None:
        self.require_image("Use ContinuousMLPQFunction instead.")


class ContinuousGRUQFunction(ContinuousMLPQFunction):
    """A GRU sums up the episode so far; the action joins after it, for two more layers."""

    options: RecurrentOptions
    options_type = RecurrentOptions

    def make_trunk(self) -> Any:
        return blocks.RecurrentTrunk(self, "GRUCell")

    def joint_layers(self) -> tuple[str, tuple[int, ...]]:
        return "joint", (self.options.hidden_dim,) * 2

    def compute(self, *tensors: Tensor) -> Any:
        features, state = self.trunk(*tensors[:-1])
        return self.value_of(features, tensors[-1]), state


class DiscreteMLPQFunction(QFunction):
    """The value of every action; if `dueling`, as a state value plus advantages."""

    alternatives = "ContinuousMLPQFunction"

    def __init__(self, env_spec: EnvSpec, *, dueling: bool = False, **options: object) -> None:
        super().__init__(env_spec, **options)
        self.actions = describe_actions(env_spec.action_space, type(self).__name__, True, self.alternatives)
        self.output_dim, self.dueling = self.actions.size, checked("dueling", dueling, bool)
        self.trunk = blocks.feedforward_trunk(self)
        self.top = blocks.head(self, "head", self.trunk.size, self.output_dim)
        if dueling:
            self.value_top = blocks.head(self, "value_head", self.trunk.size, 1)

    def compute(self, *tensors: Tensor) -> Tensor:
        features = self.trunk(*tensors)
        if not self.dueling:
            return self.top(features)
        return choices.dueling(self.ops, self.value_top(features), self.top(features), self.actions.sizes)

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "dueling": self.dueling}


class DiscreteCNNQFunction(DiscreteMLPQFunction):
    """Convolutions of your choice over one image, then the value of every action."""

    options_type, alternatives = CNNOptions, "ContinuousCNNQFunction"

    def check_observations(self) -> None:
        self.require_image("Use DiscreteMLPQFunction instead.")


class ValueFunction(Critic):
    """The value of an observation: an MLP, or given a `policy`, one more layer on that policy's trunk."""

    output_dim = 1

    def __init__(self, env_spec: EnvSpec, *, policy: object = None, **options: object) -> None:
        super().__init__(env_spec, **options)
        self.policy = policy
        if policy is None:
            self.trunk: Any = blocks.feedforward_trunk(self)
        elif isinstance(policy, LayeredPolicy) and policy.backend_name == self.backend_name:
            policy.require_spaces(env_spec)
            self.trunk, self.inputs, self.actions = policy.trunk, policy.inputs, policy.actions
            self.state_size, self.reads_previous_action = policy.state_size, policy.reads_previous_action
        else:
            raise UsageError(
                f"ValueFunction can share the trunk of a built-in policy of its own back end "
                f"({self.backend_name}), not that of {type(policy).__module__}.{type(policy).__name__}."
            )
        self.top = blocks.head(self, "head", self.trunk.size, 1)

    def compute(self, *tensors: Tensor) -> Any:
        if not self.state_size:
            return self.top(self.trunk(*tensors))
        features, state = self.trunk(*tensors)
        return self.top(features), state

    def get_value(self, observations: object, actions: object = None) -> np.ndarray:
        """Values `(n, 1)`, from cleared state. Sequences need their `actions` if the trunk reads the previous one."""
        columns, leading = self.read(observations, actions)
        return self.run(self.outputs, *self.feed(columns)).reshape(*leading, 1)

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "policy": self.policy}
