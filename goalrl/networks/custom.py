"""Users' own modules, dressed as networks, and the checks that any network passes before an agent takes it."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from goalrl.errors import UsageError
from goalrl.maths import Tensor, distributions
from goalrl.networks.actions import describe_actions
from goalrl.networks.backends import backend_of, load_backend
from goalrl.networks.critic import Critic, QFunction
from goalrl.networks.network import Network
from goalrl.networks.policy import Policy
from goalrl.spec import EnvSpec

Family = type[distributions.Distribution]
_TRIAL_BATCH, _TRIAL_STEPS = 7, 2


class Custom(Network):
    """Holds a user's module, which gets `[N, input_dim]`, or sequences if it has a `state_size`."""

    output_dim: int

    def hold(self, module: Any, factory: Any, role: str, action_size: int = 0) -> None:
        """Take the module, and call it once: `[B, 1]` against `[B]` would otherwise broadcast silently."""
        runtime = self.backend.runtime
        self.module, self.factory = self.add_layer("module", runtime.adopt(module)), factory
        self.state_size = getattr(module, "state_size", 0)
        leading = (_TRIAL_BATCH, _TRIAL_STEPS) if self.state_size else (_TRIAL_BATCH,)
        shapes = [(*leading, self.input_dim)]
        shapes += [(_TRIAL_BATCH, self.state_size), leading] if self.state_size else []
        shapes += [(*leading, action_size)] if action_size else []
        name = f"The {role} {type(module).__name__}"
        try:
            result = runtime.try_call(self.module, [np.zeros(shape, np.float32) for shape in shapes])
            output, state = result if self.state_size else (result, None)
            shape = tuple(output.shape)
        except Exception as error:
            raise UsageError(f"{name} must turn float32 tensors of {shapes} into a tensor, but: {error}") from error
        if shape != (*leading, self.output_dim) and not (self.output_dim == 1 and shape == leading):
            raise UsageError(
                f"{name} has the wrong output shape: {shape} for {shapes}, not {(*leading, self.output_dim)}."
            )
        if state is not None and tuple(state.shape) != shapes[1]:
            raise UsageError(f"{name} gives a state of shape {tuple(state.shape)}, not {shapes[1]}.")
        if not self.learned_variables:
            raise UsageError(f"{name} has no trainable weights.")

    def compute(self, *tensors: Tensor) -> Any:
        reshape = self.backend.ops.reshape
        shape = (-1, *tensors[0].shape[1:-1], self.output_dim)
        if self.state_size:
            output, state = self.module(*tensors)
            return reshape(output, shape), state
        return reshape(self.module(*(reshape(tensor, (-1, tensor.shape[-1])) for tensor in tensors)), shape)

    def sibling(self) -> Self:
        module = self.factory or self.backend.runtime.fresh_copy(self.module)
        network = type(self)(self.env_spec, **{**self.arguments(), "module": module})
        network.inputs = self.inputs
        return network


class CustomPolicy(Custom, Policy):  # type: ignore[misc]
    """A user's module whose outputs are the raw parameters of the distribution named `family`."""

    def __init__(self, env_spec: EnvSpec, module: Any, family: str) -> None:
        object.__setattr__(self, "family", getattr(distributions, family))
        super().__init__(env_spec)
        self.hold(*_build(module), "policy")

    def arguments(self) -> dict[str, Any]:
        return {"module": self.module, "family": self.family.__name__}


class CustomCritic(Custom, QFunction):
    """A user's Q-function or value function."""

    def __init__(self, env_spec: EnvSpec, module: Any, outputs: int, takes_action: bool) -> None:
        super().__init__(env_spec)
        self.actions = describe_actions(env_spec.action_space, type(self).__name__)
        self.output_dim, self.takes_action = outputs, takes_action
        self.hold(*_build(module), "critic", self.actions.size if takes_action else 0)

    def arguments(self) -> dict[str, Any]:
        return {"module": self.module, "outputs": self.output_dim, "takes_action": self.takes_action}


def is_factory(source: Any) -> bool:
    """Whether `source` is a function or class that makes a module, and not a module."""
    return inspect.isroutine(source) or isinstance(source, type) or hasattr(source, "func")


def _build(source: Any) -> tuple[Any, Any]:
    return (source(), source) if is_factory(source) else (source, None)


def common_backend(requested: str | None, **sources: Any) -> str | None:
    """The one back end of the `requested` name and all the given networks, if there is any."""
    found = {"backend": requested} if requested else {}
    for role, given in sources.items():
        for source in given if isinstance(given, Sequence) else [given]:
            if source is not None:
                found[f"{role} ({type(source).__name__})"] = backend_of(_build(source)[0])
    if len(set(found.values())) > 1:
        listing = ", ".join(f"{role} is {name}" for role, name in found.items())
        raise UsageError(f"These are from different back ends: {listing}. Use goalrl.torch or goalrl.tf for all.")
    return next(iter(found.values()), None)


def adopt_policy(env_spec: EnvSpec, source: Any, owner: str, families: Sequence[Family]) -> Policy:
    """`source` as a policy of one of `families`. A user's module is taken to be of the first."""
    if not isinstance(source, Network):
        backend = load_backend(common_backend(None, policy=source))
        return backend.networks.CustomPolicy(env_spec, source, families[0].__name__)
    if not isinstance(source, Policy) or source.family not in families:
        kinds = " or ".join(family.__name__ for family in families)
        raise UsageError(f"{owner} needs a policy whose distribution is {kinds}, not a {type(source).__name__}.")
    _check_spaces(env_spec, source)
    return source


def adopt_critic(env_spec: EnvSpec, source: Any, backend: str, outputs: int, takes_action: bool = False) -> Critic:
    """`source` as a critic of `backend` with `outputs` values."""
    common_backend(backend, critic=source)
    if not isinstance(source, Network):
        return load_backend(backend).networks.CustomCritic(env_spec, source, outputs, takes_action)
    _check_spaces(env_spec, source)
    if not isinstance(source, Critic) or (source.output_dim, source.takes_action) != (outputs, takes_action):
        reads = "an observation and an action" if takes_action else "an observation"
        raise UsageError(
            f"A critic that gives {outputs} value(s) for {reads} is needed, and this {type(source).__name__} does not."
        )
    return source


def _check_spaces(env_spec: EnvSpec, network: Network) -> None:
    for name in ("observation_space", "action_space"):
        theirs, ours = getattr(network.env_spec, name), getattr(env_spec, name)
        if theirs != ours:
            raise UsageError(f"This {type(network).__name__} was built for the {name} {theirs}, not for {ours}.")
