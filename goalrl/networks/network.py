"""What every network is, apart from its framework."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from goalrl import spaces
from goalrl.errors import UsageError
from goalrl.maths import Tensor
from goalrl.networks.actions import Actions
from goalrl.networks.backends import Backend, load_backend
from goalrl.networks.initializers import INITIALIZERS, Shape
from goalrl.networks.inputs import Inputs
from goalrl.networks.options import Options
from goalrl.rows import Batch, State
from goalrl.seeding import make_generator
from goalrl.spec import EnvSpec

FORMAT_VERSION = 1
Weights = dict[str, np.ndarray]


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

    def __init__(self, env_spec: EnvSpec, **options: Any) -> None:
        super().__init__()
        if not isinstance(env_spec, EnvSpec):
            raise UsageError(f"{type(self).__name__} takes an EnvSpec, as in GymEnv(env).spec, not {env_spec!r}.")
        self.env_spec = env_spec
        self.options: Any = self.options_type.parse(options, type(self).__name__)
        self.inputs = Inputs(
            env_spec.observation_space,
            self.options.observation_keys,
            self.options.relative_goal,
            embed=self.options.embedding_dim is not None,
        )
        self.generator = make_generator()
        self.devices: tuple[str, ...] = ("cpu",)
        self._layer_names: tuple[str, ...] = ()
        self._cache = _Cache()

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

    def add_layer(self, name: str, layer: Any) -> Any:
        setattr(self, name, layer)
        self._layer_names += (name,)
        return layer

    def initial_weight(self, initializer: Any, shape: Shape) -> np.ndarray:
        if callable(initializer):
            return self.backend.layers.initial_weight(initializer, shape)
        return INITIALIZERS[initializer](shape, self.generator).astype(np.float32)

    def require_image(self, message: str) -> None:
        space = self.env_spec.observation_space
        if not isinstance(space, spaces.Image):
            raise UsageError(
                f"{type(self).__name__} needs uint8 Image observations, not {space}. {message} "
                "It reads each key of a Dict by its kind, images through convolutions."
            )

    # Running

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
        self._cache = _Cache()

    # Weights

    def named_variables(self) -> dict[str, Tensor]:
        """Named and shaped as in a PyTorch `state_dict`, on both back ends."""
        return {
            f"{name}.{part}": variable
            for name in self._layer_names
            for part, variable in self.backend.runtime.named_variables(getattr(self, name)).items()
        }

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
            missing, extra = sorted(variables.keys() - weights), sorted(weights.keys() - variables)
            raise UsageError(f"These weights do not fit {owner}. Missing: {missing}. Unexpected: {extra}.")
        for name, variable in variables.items():
            array = np.asarray(weights[name])
            if array.shape != tuple(variable.shape):
                raise UsageError(f"{owner}'s {name!r} has shape {tuple(variable.shape)}, not {array.shape}.")
            if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
                raise UsageError(f"The values given for {owner}'s {name!r} are not all finite numbers.")

    def write_weights(self, weights: Mapping[str, Any]) -> None:
        """Take weights from either back end. If any does not fit, none is changed."""
        self.check_weights(weights)
        for name, variable in self.named_variables().items():
            self.backend.runtime.write(variable, weights[name])

    # Copies

    def save(self) -> State:
        """The weights and the normaliser."""
        return {"weights": self.read_weights(), "normalizer": self.inputs.normalizer.save()}

    def load(self, state: State) -> None:
        self.write_weights(state["weights"])
        self.inputs.normalizer.load(state["normalizer"])

    def sibling(self) -> Self:
        """The same architecture on the same inputs, with weights of its own."""
        network = type(self)(self.env_spec, **self.arguments())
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
        return type(self).restore, (self.env_spec, self.arguments(), self.pickled_state())

    @classmethod
    def restore(cls, env_spec: EnvSpec, arguments: dict[str, Any], state: State) -> Self:
        """Open a pickle. Stored pickles name this method."""
        if state["version"] > FORMAT_VERSION:
            raise UsageError(
                f"This {cls.__name__} has format version {state['version']}, and this goalrl reads up to "
                f"{FORMAT_VERSION}. Upgrade goalrl."
            )
        network = cls(env_spec, **arguments)
        network.load_pickled_state(state)
        return network

    def arguments(self) -> dict[str, Any]:
        """The keywords that rebuild this network for a copy or a pickle. A subclass adds its own."""
        return self.options.as_dict()


class _Cache:
    """Keras rewraps any dict that a layer holds directly, and searches it for weights."""

    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}
        self.learned: list[Tensor] = []
