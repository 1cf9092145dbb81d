"""What every network is, apart from its framework."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from goalrl import spaces
from goalrl.errors import UsageError, refuse_newer
from goalrl.maths import Tensor
from goalrl.networks.actions import Actions
from goalrl.networks.arguments import action_columns, as_columns
from goalrl.networks.backends import Backend, backend_defining, load_backend, may_hold_weights
from goalrl.networks.initializers import INITIALIZERS, Shape
from goalrl.networks.inputs import Inputs
from goalrl.networks.options import Options
from goalrl.networks.pickling import portable
from goalrl.rows import Batch, State
from goalrl.seeding import make_generator
from goalrl.spaces.base import as_numbers
from goalrl.spec import EnvSpec, require_spec

FORMAT_VERSION = 1
Weights = dict[str, np.ndarray]
Call = tuple[tuple[Any, ...], dict[str, Any]]


class Network:
    """Joined with a back end's `Module`, this is an ordinary `torch.nn.Module` or Keras layer.

    Called on flat inputs `[..., input_dim]`, it gives raw tensors. A recurrent one (`state_size > 0`) is
    called on inputs `[B, T, input_dim]`, a state `[B, state_size]` and resets `[B, T]`, and also gives the
    state after the last step.
    """

    backend_name: str
    actions: Actions
    options_type: ClassVar[type[Options]] = Options
    state_size = 0
    reads_previous_action = False

    __call__: Callable[..., Any]
    _cache: "_Cache"

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        network = super().__new__(cls)
        # Only a user's own constructor needs its call repeated; ours describe themselves in `arguments`.
        is_ours = cls.__init__.__module__.startswith("goalrl.")
        vars(network)["_cache"] = _Cache(None if is_ours else (positional, keywords))
        return network

    def __init__(self, env_spec: EnvSpec, **options: Any) -> None:
        super().__init__()
        self.env_spec = require_spec(env_spec, type(self).__name__)
        self.check_observations()
        self.options: Any = self.options_type.parse(options, type(self).__name__)
        for name, value in options.items():
            if backend_defining(value) not in (None, self.backend_name):
                raise UsageError(
                    f"{name}={value!r} is from another back end than goalrl.{self.backend_name}. "
                    "Use that framework's own, or a name."
                )
        self.inputs = Inputs(
            env_spec.observation_space,
            self.options.observation_keys,
            self.options.relative_goal,
            embed=self.options.embedding_dim is not None,
        )
        self.generator = make_generator()
        self.devices: tuple[str, ...] = ("cpu",)

    def check_observations(self) -> None:
        """Refuse an observation space. By default any will do."""

    def compute(self, *tensors: Tensor) -> Any:
        """The forward pass."""
        raise NotImplementedError

    @property
    def backend(self) -> Backend:
        return load_backend(self.backend_name)

    @property
    def input_dim(self) -> int:
        return self.inputs.size + (self.actions.size if self.reads_previous_action else 0)

    @property
    def memory_size(self) -> int:
        """What must be kept between steps: the state, then the previous action if that is read."""
        return self.state_size + self.input_dim - self.inputs.size

    # Building

    def __setattr__(self, name: str, value: Any) -> None:
        """Any layer or variable that is assigned is trained and stored, as in the frameworks themselves."""
        super().__setattr__(name, value)
        if may_hold_weights(value) and not isinstance(value, Network) and name not in self._cache.layer_names:
            self._cache.layer_names.append(name)

    def add_layer(self, name: str, layer: Any) -> Any:
        setattr(self, name, layer)
        return layer

    def initial_weight(self, initializer: Any, shape: Shape) -> np.ndarray:
        if callable(initializer):
            return self.backend.layers.initial_weight(initializer, shape)
        return INITIALIZERS[initializer](shape, self.generator).astype(np.float32)

    def require_spaces(self, env_spec: EnvSpec) -> None:
        """Refuse to serve an env with other spaces. The order of keys counts, since the layouts follow it."""
        own, other = self.env_spec.to_json(), env_spec.to_json()
        for name in ("observation_space", "action_space"):
            if own[name] != other[name]:
                raise UsageError(
                    f"This {type(self).__name__} was built for the {name} {getattr(self.env_spec, name)}, "
                    f"not for {getattr(env_spec, name)}. Build it from this env's spec."
                )

    def require_image(self, message: str) -> None:
        space = self.env_spec.observation_space
        if not isinstance(space, spaces.Image):
            raise UsageError(
                f"{type(self).__name__} needs uint8 Image observations, not {space}. {message} "
                "It reads each key of a Dict by its kind, images through convolutions."
            )

    # Running

    def read(self, observations: Any, actions: Any = None) -> tuple[Batch, Shape]:
        """A user's batch as columns for `feed`, and its leading axes: `(n,)` or `(B, T)`.

        For a recurrent network, `n` observations become `n` sequences of one step.
        """
        columns = as_columns(self.env_spec.observation_space, observations)
        leading = self.inputs.leading_shape(columns)
        if actions is not None:
            columns |= action_columns(self.env_spec.action_space, actions, leading)
        elif self.reads_previous_action and len(leading) == 2:
            raise UsageError(f"{type(self).__name__} reads the previous action, so sequences need their actions.")
        if self.state_size and len(leading) == 1:
            columns = {key: column[:, None] for key, column in columns.items()}
        return columns, leading

    def feed(self, columns: Batch, memory: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """The arguments of a call. If recurrent, `columns` are `[B, T, ...]` and `memory` precedes row 0."""
        inputs = self.inputs(columns)
        if not self.state_size:
            return (inputs,)
        if memory is None:
            memory = np.zeros((len(inputs), self.memory_size), np.float32)
        resets = columns["is_first"] if "is_first" in columns else np.zeros(inputs.shape[:2], bool)
        if self.reads_previous_action:
            previous = memory[:, None, self.state_size :]
            if inputs.shape[1] > 1:
                previous = np.concatenate([previous, self.actions.encode(columns)[:, :-1]], axis=1)
            inputs = np.concatenate([inputs, previous * ~resets[..., None]], axis=-1)
        return inputs, memory[:, : self.state_size], resets.astype(np.float32)

    def outputs(self, *tensors: Tensor) -> Tensor:
        """A call's result without the state."""
        return self(*tensors)[0] if self.state_size else self(*tensors)

    def run(self, method: Callable[..., Any], *arrays: Any) -> Any:
        """Call one of this network's methods, compiled, with NumPy in and out."""
        functions = self._cache.functions
        if method.__name__ not in functions:
            functions[method.__name__] = self.backend.runtime.compile(method, self.devices[0])
        return functions[method.__name__](*arrays)

    def place(self, devices: tuple[str, ...]) -> None:
        """Keep the weights on the first device, and split each batch over all of them."""
        self.backend.runtime.place(self, devices[0])
        self.devices = devices
        self._cache.functions, self._cache.learned = {}, []

    # Weights

    def named_variables(self) -> dict[str, Tensor]:
        """Named and shaped as in a PyTorch `state_dict`, on both back ends. A tied weight is listed once."""
        found: dict[int, tuple[str, Tensor]] = {}
        for name in self._cache.layer_names:
            layer = getattr(self, name)
            variables = self.backend.runtime.named_variables(layer)
            if not variables and not getattr(layer, "built", True):
                raise UsageError(f"{type(self).__name__}.{name} is not built yet. Call its build(shape) in __init__.")
            for part, variable in variables.items():
                found.setdefault(id(variable), (f"{name}.{part}", variable))
        return dict(found.values())

    @property
    def learned_variables(self) -> list[Tensor]:
        if not self._cache.learned:
            self._cache.learned = list(filter(self.backend.runtime.is_trainable, self.named_variables().values()))
        return self._cache.learned

    def read_weights(self) -> Weights:
        return {name: self.backend.runtime.read(variable) for name, variable in self.named_variables().items()}

    def check_weights(self, weights: Mapping[str, Any]) -> None:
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

    def write_weights(self, weights: Mapping[str, Any]) -> None:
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
        positional, keywords = self._constructor_call()
        network = type(self)(*positional, **keywords)
        network.inputs = self.inputs
        return network

    def clone(self) -> Self:
        """A sibling that starts from the same weights."""
        network = self.sibling()
        network.write_weights(self.read_weights())
        return network

    def pickled_state(self) -> State:
        return {"version": FORMAT_VERSION, **self.save(), "generator": self.generator.bit_generator.state}

    def load_pickled_state(self, state: State) -> None:
        self.load(state)
        self.generator.bit_generator.state = state["generator"]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Built afresh from its arguments, since a Keras layer that took a spec cannot be copied as it is.
        positional, keywords = self._constructor_call()
        call = tuple(map(portable, positional)), {name: portable(value) for name, value in keywords.items()}
        return type(self).restore, (*call, self.pickled_state())

    @classmethod
    def restore(cls, positional: tuple[Any, ...], keywords: dict[str, Any], state: State) -> Self:
        """Open a pickle. Stored pickles name this method."""
        refuse_newer(f"This {cls.__name__}", state["version"], FORMAT_VERSION)
        network = cls(*positional, **keywords)
        network.load_pickled_state(state)
        return network

    def arguments(self) -> dict[str, Any]:
        """The keywords that rebuild a built-in network for a copy, a pickle or a checkpoint."""
        return self.options.as_dict()

    def _constructor_call(self) -> Call:
        return self._cache.call or ((self.env_spec,), self.arguments())


class _Cache:
    """Keras rewraps any dict or list that a layer holds directly, and searches it for weights."""

    def __init__(self, call: Call | None) -> None:
        self.call = call
        self.layer_names: list[str] = []
        self.functions: dict[str, Callable[..., Any]] = {}
        self.learned: list[Tensor] = []
