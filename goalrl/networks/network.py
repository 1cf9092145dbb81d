"""What every network is, apart from its framework."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from goalrl import trees
from goalrl.errors import UsageError
from goalrl.fused.trace import UnfitError
from goalrl.maths import Ops, Tensor
from goalrl.networks.coding.actions import Actions, ContinuousActions
from goalrl.networks.coding.arguments import action_columns, as_columns
from goalrl.networks.coding.inputs import Inputs
from goalrl.networks.coding.observation import Observation
from goalrl.networks.compute.backends import Module, backend_defining
from goalrl.networks.compute.compiling import Compiled, is_tracing, layer_by_name, load_ops
from goalrl.networks.initializers import INITIALIZERS, Shape
from goalrl.networks.options import Initializer, Options
from goalrl.networks.stored import Stored, built_in_base
from goalrl.rows import Batch, State
from goalrl.seeding import make_generator
from goalrl.spaces.frames import frame_layout
from goalrl.spec import EnvSpec, require_spec
from goalrl.traceable import is_traced, on_tensors

_MOST_WEIGHTS = 2**28


class Network(Stored):
    """Joined with a back end's `Module`, this is an ordinary `torch.nn.Module` or Keras layer.

    Called on flat inputs `[..., input_dim]`, it gives raw tensors. A recurrent one (`state_size > 0`) is
    called on inputs `[B, T, input_dim]`, a state `[B, state_size]` and resets `[B, T]`, and also gives the
    state after the last step.
    """

    actions: Actions
    options_type: ClassVar[type[Options]] = Options
    state_size = 0
    reads_previous_action = False
    is_called_plainly: Callable[[], bool]

    def __init__(self, env_spec: EnvSpec, **options: object) -> None:
        super().__init__()
        self.env_spec = require_spec(env_spec, type(self).__name__)
        self.check_observations()
        self.options = self.options_type.parse(options, type(self).__name__)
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
            vision=self.options.vision,
        )
        self.generator = make_generator()
        self.devices: tuple[str, ...] = ("cpu",)

    def check_observations(self) -> None:
        """Refuse an observation space. By default any will do."""

    def compute(self, *tensors: Tensor) -> Any:
        """The forward pass."""
        raise NotImplementedError

    def __call__(self, *inputs: Tensor | Observation, **keywords: object) -> Any:
        if inputs and isinstance(inputs[0], Observation):
            inputs = inputs[0].read_by(self.inputs), *inputs[1:]
        if not is_tracing():
            return super().__call__(*inputs, **keywords)  # type: ignore[misc]
        built_in = getattr(built_in_base(type(self)), "compute", Network.compute)
        if getattr(self.compute, "__func__", None) is not built_in or not self.is_called_plainly():
            raise UnfitError(f"{type(self).__name__} has a forward pass or hooks of its own")
        return self.compute(*inputs)  # type: ignore[arg-type]

    @property
    def ops(self) -> Ops:
        return load_ops(self.backend_name)

    @property
    def input_dim(self) -> int:
        return self.inputs.size + (self.actions.size if self.reads_previous_action else 0)

    @property
    def memory_size(self) -> int:
        """What must be kept between steps: the state, then the previous action if that is read."""
        return self.state_size + self.input_dim - self.inputs.size

    # Building

    def add_layer(self, name: str, layer: Module) -> Module:
        """What this gives calls the layer, or whatever a user has put in its place."""
        setattr(self, name, layer)
        return layer_by_name(self, name)

    def initial_weight(self, initializer: Initializer, shape: Shape) -> np.ndarray:
        self._cache.weights += math.prod(shape)
        if self._cache.weights > _MOST_WEIGHTS:
            raise UsageError(
                f"{type(self).__name__} would have over {_MOST_WEIGHTS:,} weights, with a layer of {shape}. "
                "Use smaller or fewer layers."
            )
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
        if not frame_layout(space):
            raise UsageError(
                f"{type(self).__name__} needs Image observations or other frames, not {space}. {message} "
                "It reads each key of a Dict by its kind, images through convolutions."
            )

    # Running

    def read(self, observations: object, actions: object = None) -> tuple[Batch, Shape]:
        """A user's batch as columns for `feed`, and its leading axes: `(n,)` or `(B, T)`.

        For a recurrent network, `n` observations become `n` sequences of one step.
        """
        columns = self.perceive(observations)
        leading = self.inputs.leading_shape(columns)
        if actions is not None:
            columns |= action_columns(self.env_spec.action_space, actions, leading)
        elif self.reads_previous_action and len(leading) == 2:
            raise UsageError(f"{type(self).__name__} reads the previous action, so sequences need their actions.")
        if self.state_size and len(leading) == 1:
            columns = {key: column[:, None] for key, column in columns.items()}
        return columns, leading

    def perceive(self, observations: object) -> Batch:
        return as_columns(self.env_spec.observation_space, observations)

    def feed(self, columns: Batch, memory: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """The arguments of a call. If recurrent, `columns` are `[B, T, ...]` and `memory` precedes row 0."""
        inputs = self.inputs(columns)
        if not self.state_size:
            return (inputs,)
        if memory is None:
            memory = np.zeros((len(inputs), self.memory_size), np.float32)
        resets = columns["is_first"] if "is_first" in columns else np.zeros_like(inputs[..., 0], bool)
        if self.reads_previous_action:
            previous = memory[:, None, self.state_size :]
            if inputs.shape[1] > 1:
                previous = np.concatenate([previous, self.actions.encode(columns)[:, :-1]], axis=1)
            inputs = np.concatenate([inputs, previous * ~resets[..., None]], axis=-1)
        return inputs, memory[:, : self.state_size], resets.astype(np.float32)

    def outputs(self, *tensors: Tensor) -> Tensor:
        """A call's result without the state."""
        return self(*tensors)[0] if self.state_size else self(*tensors)

    def run(self, method: Callable[..., object], *arrays: np.ndarray, fused: bool = False) -> Any:
        """Call one of this network's methods, compiled, with NumPy in and out."""
        if any(map(is_traced, arrays)):
            return on_tensors(method, *arrays)
        functions = self._cache.functions
        if method.__name__ not in functions:
            fused = fused and self._cache.may_fuse
            functions[method.__name__] = Compiled(
                method, self.backend, self.devices, watched=[self], fused=fused, threads=1
            )
        return trees.map_leaves(np.asarray, functions[method.__name__](*arrays))

    def place(self, devices: tuple[str, ...], fused: bool = True) -> None:
        """Keep the weights on the first device, and split each batch over all of them."""
        self.backend.runtime.place(self, devices[0])
        self.devices = devices
        self._cache.functions, self._cache.may_fuse = {}, fused

    def set_nonlinearity(self, name: str) -> None:
        """In place of another named one. Whoever compiled a call of this network must compile it again."""
        self.options, self._cache.functions = dataclasses.replace(self.options, hidden_nonlinearity=name), {}

    def restrain(self, strength: float) -> None:
        """Use only this share of the range of continuous actions, if it gives or reads any."""
        if isinstance(actions := getattr(self, "actions", None), ContinuousActions):
            actions.restrain(strength)

    def save(self) -> State:
        strength = getattr(getattr(self, "actions", None), "strength", 1.0)
        return super().save() | ({"strength": strength} if strength < 1 else {})

    def load(self, state: State) -> None:
        super().load(state)
        self.restrain(state.get("strength", 1.0))

    def arguments(self) -> dict[str, object]:
        return self.options.as_dict()
