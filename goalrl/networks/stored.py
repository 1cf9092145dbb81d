"""A network's weights and copies: reading and writing them, siblings, and pickles."""

from collections.abc import Callable, Mapping
from typing import Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from goalrl.errors import UsageError
from goalrl.networks.coding.inputs import Inputs
from goalrl.networks.compute.backends import Backend, Variable, load_backend, may_hold_weights
from goalrl.networks.pickling import portable
from goalrl.rows import State
from goalrl.spaces.base import as_numbers
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import current, upgrade

Weights = dict[str, np.ndarray]
Call = tuple[tuple[object, ...], dict[str, object]]


class Stored:
    """The base of `Network`."""

    backend_name: str
    env_spec: EnvSpec
    inputs: Inputs
    generator: np.random.Generator
    _cache: "_Cache"

    def __new__(cls, *positional: object, **keywords: object) -> Self:
        network = super().__new__(cls)
        # Only a user's own constructor needs its call repeated; ours describe themselves in `arguments`.
        is_ours = cls.__init__ is built_in_base(cls).__init__
        vars(network)["_cache"] = _Cache(None if is_ours else (positional, keywords))
        return network

    @property
    def backend(self) -> Backend:
        return load_backend(self.backend_name)

    def __setattr__(self, name: str, value: object) -> None:
        """Any layer or variable that is assigned is trained and stored, as in the frameworks themselves."""
        super().__setattr__(name, value)
        if may_hold_weights(value) and not isinstance(value, Stored) and name not in self._cache.layer_names:
            self._cache.layer_names.append(name)

    # Weights

    def named_variables(self) -> dict[str, Variable]:
        """Named and shaped as in a PyTorch `state_dict`, on both back ends. A tied weight is listed once."""
        found: dict[int, tuple[str, Variable]] = {}
        for name in self._cache.layer_names:
            layer = getattr(self, name)
            variables = self.backend.runtime.named_variables(layer)
            if not variables and not getattr(layer, "built", True):
                raise UsageError(f"{type(self).__name__}.{name} is not built yet. Call its build(shape) in __init__.")
            for part, variable in variables.items():
                found.setdefault(id(variable), (f"{name}.{part}", variable))
        return dict(found.values())

    @property
    def learned_variables(self) -> list[Variable]:
        return list(filter(self.backend.runtime.is_trainable, self.named_variables().values()))

    def read_weights(self) -> Weights:
        return {name: self.backend.runtime.read(variable) for name, variable in self.named_variables().items()}

    def check_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        owner, variables = type(self).__name__, self.named_variables()
        if not isinstance(weights, Mapping):
            raise UsageError(f"The weights of {owner} are a dict of arrays, not a {type(weights).__name__}.")
        if weights.keys() != variables.keys():
            missing, extra = sorted(variables.keys() - weights), sorted(weights.keys() - variables, key=str)
            raise UsageError(f"These weights do not fit {owner}. Missing: {missing}. Unexpected: {extra}.")
        for name, variable in variables.items():
            array = as_numbers(weights[name], name)
            if array.shape != tuple(variable.shape):
                raise UsageError(f"{owner}'s {name!r} has shape {tuple(variable.shape)}, not {array.shape}.")
            if not (np.abs(array) <= np.finfo(np.float32).max).all():
                raise UsageError(f"The values given for {owner}'s {name!r} are not all finite numbers in float32.")

    def write_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Take weights from either back end. If any does not fit, none is changed."""
        self.check_weights(weights)
        for name, variable in self.named_variables().items():
            self.backend.runtime.write(variable, as_numbers(weights[name], name))

    # Copies

    def save(self) -> State:
        """The weights and the normaliser."""
        return {"weights": self.read_weights(), "normalizer": self.inputs.normalizer.save()}

    def load(self, state: State) -> None:
        self.write_weights(state["weights"])
        self.inputs.normalizer.load(state["normalizer"])

    def sibling(self) -> Self:
        """The same architecture on the same inputs, with weights of its own."""
        network = self.built_again()
        network.inputs = self.inputs
        if repeat := self.changes():
            drawn = network.read_weights()  # Pruning keeps a weight under its name and "_orig".
            repeat(network)
            for name, variable in network.named_variables().items():
                values = drawn.get(name.removesuffix("_orig"))
                if values is not None and values.shape == tuple(variable.shape):
                    self.backend.runtime.write(variable, values)
        return network

    def built_again(self) -> Self:
        positional, keywords = self._constructor_call()
        return type(self)(*positional, **keywords)

    def changes(self) -> Callable[[object], None] | None:
        """What gives a new network the hooks and the altered layers of this one, if it has any.

        A constructor of the user's own makes its changes again by itself.
        """
        return None if self._cache.call else self.backend.runtime.changes(self, self._cache.layer_names)

    def clone(self) -> Self:
        """A sibling that starts from the same weights."""
        network = self.sibling()
        network.write_weights(self.read_weights())
        return network

    def pickled_state(self) -> State:
        return {"version": current("network"), **self.save(), "generator": self.generator.bit_generator.state}

    def load_pickled_state(self, state: State) -> None:
        self.load(state)
        self.generator.bit_generator.state = state["generator"]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        # Built afresh from its arguments, since a Keras layer that took a spec cannot be copied as it is.
        positional, keywords = self._constructor_call()
        call = tuple(map(portable, positional)), {name: portable(value) for name, value in keywords.items()}
        return type(self).restore, (*call, self.pickled_state() | {"changes": portable(self.changes())})

    @classmethod
    def restore(cls, positional: tuple[object, ...], keywords: dict[str, object], state: State) -> Self:
        """Open a pickle. Stored pickles name this method."""
        state = upgrade("network", state, f"This {cls.__name__}")
        if "output_w_init" in keywords:  # All of a built-in network's options, as they were then.
            keywords = state.get("later_options", {}) | keywords
        network = cls(*positional, **keywords)
        if repeat := state.get("changes"):
            repeat(network)
        network.load_pickled_state(state)
        return network

    def arguments(self) -> dict[str, object]:
        """The keywords that rebuild a built-in network for a copy, a pickle or a checkpoint."""
        raise NotImplementedError

    def _constructor_call(self) -> Call:
        return self._cache.call or ((self.env_spec,), self.arguments())


def built_in_base(kind: type[Stored]) -> type[Stored]:
    """The nearest of its classes that the back end offers. A method that differs from that one's is the user's."""
    backend = load_backend(kind.backend_name)
    return next((base for base in kind.__mro__ if getattr(backend, base.__name__, None) is base), Stored)


class _Cache:
    """Keras rewraps any dict or list that a layer holds directly, and searches it for weights."""

    def __init__(self, call: Call | None) -> None:
        self.call = call
        self.layer_names: list[str] = []
        self.functions: dict[str, Callable[..., object]] = {}
        self.may_fuse, self.weights = True, 0
