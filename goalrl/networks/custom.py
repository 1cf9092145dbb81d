"""Users' own modules, dressed as networks, and the checks that any network passes before an agent takes it."""

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from goalrl.errors import UsageError
from goalrl.fused.trace import UnfitError
from goalrl.maths import Tensor, distributions
from goalrl.networks.coding.actions import describe_actions
from goalrl.networks.compute.backends import Module, backend_of, load_backend
from goalrl.networks.compute.compiling import is_tracing
from goalrl.networks.critic import Critic, QFunction
from goalrl.networks.network import Network
from goalrl.networks.policy import Policy
from goalrl.settings import signature
from goalrl.spec import EnvSpec

Family = type[distributions.Distribution]
_TRIAL_BATCH, _TRIAL_STEPS = 7, 2


class Custom(Network):
    """Holds a user's module, which gets `[N, input_dim]`, or sequences if it has a `state_size`."""

    output_dim: int

    def hold(self, source: object, role: str, action_size: int = 0) -> None:
        """Take a module, or a function that builds one."""
        module = _build(source)
        common_backend(self.backend_name, **{role: module})
        self.module = self.backend.runtime.adopt(module)
        self._given = types.SimpleNamespace(source=source)  # Boxed, or it would count as a second layer.
        self.state_size = getattr(module, "state_size", 0)
        self.joins_action = bool(action_size) and not self.state_size and _takes_one_tensor(self.module)
        self._try_out(f"The {role} {type(module).__name__}", action_size)

    def _try_out(self, name: str, action_size: int) -> None:
        """Call the module once: `[B, 1]` against `[B]` would otherwise broadcast silently."""
        shapes = self._trial_shapes(action_size)
        try:
            result = self.backend.runtime.try_call(self.module, [np.zeros(shape, np.float32) for shape in shapes])
            output, state = result if self.state_size else (result, None)
            shape = tuple(output.shape)
        except Exception as error:
            raise UsageError(f"{name} must turn float32 tensors of {shapes} into a tensor, but: {error}") from error
        expected = (*shapes[0][:-1], self.output_dim)
        if shape != expected and (*shape, 1) != expected:
            raise UsageError(f"{name} has the wrong output shape: {shape} for {shapes}, not {expected}.")
        if state is not None and tuple(state.shape) != shapes[1]:
            raise UsageError(f"{name} gives a state of shape {tuple(state.shape)}, not {shapes[1]}.")
        if not self.learned_variables:
            raise UsageError(f"{name} has no trainable weights.")

    def _trial_shapes(self, action_size: int) -> list[tuple[int, ...]]:
        if self.joins_action:
            return [(_TRIAL_BATCH, self.input_dim + action_size)]
        leading = (_TRIAL_BATCH, _TRIAL_STEPS) if self.state_size else (_TRIAL_BATCH,)
        memory = [(_TRIAL_BATCH, self.state_size), leading] if self.state_size else []
        return [(*leading, self.input_dim), *memory, *([(*leading, action_size)] if action_size else [])]

    def compute(self, *tensors: Tensor) -> Any:
        if is_tracing():
            raise UnfitError(f"it runs your own {type(self.module).__name__}")
        ops, shape = self.ops, (-1, *tensors[0].shape[1:-1], self.output_dim)
        if self.state_size:
            output, state = self.module(*tensors)
            return ops.reshape(output, shape), state
        flat = [ops.reshape(tensor, (-1, tensor.shape[-1])) for tensor in tensors]
        return ops.reshape(self.module(ops.concat(flat)) if self.joins_action else self.module(*flat), shape)

    @property
    def source(self) -> object:
        """The user's module, or the function that builds it."""
        return self._given.source

    def changes(self) -> None:
        """The module brings its own."""

    def built_again(self) -> Self:
        source = self.source
        module = source if _is_factory(source) else self.backend.runtime.fresh_copy(source)
        network = type(self)(self.env_spec, **{**self.arguments(), "module": module})
        if set(map(id, network.learned_variables)) & set(map(id, self.learned_variables)):
            raise UsageError(
                f"Copies of this {type(self.module).__name__} share weights, so a target could not trail them. "
                "Pass a function that builds a new module, with new layers, each time it is called."
            )
        if module is not source:  # What nothing trains must not be left at random.
            runtime, twins = self.backend.runtime, network.named_variables()
            for name, variable in self.named_variables().items():
                if name in twins and not runtime.is_trainable(variable):
                    runtime.write(twins[name], runtime.read(variable))
        return network

    def arguments(self) -> dict[str, object]:
        return {"module": self.source}


class CustomPolicy(Custom, Policy):
    """A user's module whose outputs are the raw parameters of the distribution named `family`."""

    def __init__(self, env_spec: EnvSpec, module: object, family: str) -> None:
        object.__setattr__(self, "family", getattr(distributions, family))
        super().__init__(env_spec)
        self.hold(module, "policy")

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "family": self.family.__name__}


class CustomCritic(Custom, QFunction):
    """A user's Q-function or value function."""

    def __init__(self, env_spec: EnvSpec, module: object, outputs: int, takes_action: bool) -> None:
        super().__init__(env_spec)
        self.actions = describe_actions(env_spec.action_space, type(self).__name__)
        self.output_dim, self.takes_action = outputs, takes_action
        self.hold(module, "critic", self.actions.size if takes_action else 0)

    def compute(self, *tensors: Tensor) -> Any:
        if self.takes_action:
            tensors = *tensors[:-1], self.actions.as_taken(self.ops, tensors[-1])
        return super().compute(*tensors)

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "outputs": self.output_dim, "takes_action": self.takes_action}


def _is_factory(source: object) -> bool:
    """Whether `source` is a function or class that makes a module, and not a module."""
    return inspect.isroutine(source) or isinstance(source, type | functools.partial)


def _build(source: Any) -> Module:
    try:
        module = source() if _is_factory(source) else source
    except TypeError as error:
        raise UsageError(f"A function that builds a network is called without arguments, but: {error}") from error
    backend_of(module)
    return module


def _takes_one_tensor(module: Module) -> bool:
    """As a Sequential does. Keras would take a second tensor for the `training` flag, and ignore it."""
    try:
        method = getattr(module, "forward", None) or getattr(module, "call", module)
        parameters = signature(method).parameters.values()
    except (TypeError, ValueError):  # Compiled modules have no signature.
        return False
    kinds = [
        each.kind for each in parameters if each.name not in ("training", "mask") and each.kind < each.KEYWORD_ONLY
    ]
    return len(kinds) == 1 and kinds[0] is not inspect.Parameter.VAR_POSITIONAL


def common_backend(requested: str | None, **sources: object) -> str | None:
    """The one back end of the `requested` name and all the given networks, if there is any."""
    found = {"backend": requested} if requested else {}
    for role, given in sources.items():
        for source in given if isinstance(given, Sequence) else [given]:
            if source is not None:
                found[f"{role} ({type(source).__name__})"] = backend_of(_build(source))
    if len(set(found.values())) > 1:
        listing = ", ".join(f"{role} is {name}" for role, name in found.items())
        raise UsageError(f"These are from different back ends: {listing}. Use goalrl.torch or goalrl.tf for all.")
    return next(iter(found.values()), None)


def adopt_policy(env_spec: EnvSpec, source: object, owner: str, families: Sequence[Family]) -> Policy:
    """`source` as a policy of one of `families`. A user's module is taken to be of the first."""
    if not isinstance(source, Network):
        backend = load_backend(common_backend(None, policy=source))
        return backend.CustomPolicy(env_spec, source, families[0].__name__)
    if not isinstance(source, Policy) or source.family not in families:
        kinds = " or ".join(family.__name__ for family in families)
        raise UsageError(f"{owner} needs a policy whose distribution is {kinds}, not a {type(source).__name__}.")
    source.require_spaces(env_spec)
    return source


def adopt_critic(env_spec: EnvSpec, source: object, backend: str, outputs: int, takes_action: bool = False) -> Critic:
    """`source` as a critic of `backend` with `outputs` values."""
    common_backend(backend, critic=source)
    if not isinstance(source, Network):
        return load_backend(backend).CustomCritic(env_spec, source, outputs, takes_action)
    source.require_spaces(env_spec)
    if not isinstance(source, Critic) or (source.output_dim, source.takes_action) != (outputs, takes_action):
        reads = "an observation and an action" if takes_action else "an observation"
        raise UsageError(
            f"A critic that gives {outputs} value(s) for {reads} is needed, and this {type(source).__name__} does not."
        )
    return source
