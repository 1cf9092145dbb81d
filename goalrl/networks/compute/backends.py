"""Finding a back end. One is a package, `goalrl.torch` or `goalrl.tf`, with `ops`, `layers` and `runtime`."""

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from goalrl.errors import MissingExtraError, UsageError, unknown
from goalrl.fused.trace import Memory
from goalrl.maths import Ops, Tensor
from goalrl.networks.compute.watching import Watch

if TYPE_CHECKING:
    from goalrl.networks import custom, guided, mlp, policies, q_functions, vision
    from goalrl.networks.compute import adam
    from goalrl.networks.network import Network

FRAMEWORKS = {"torch": "torch", "tf": "tensorflow"}
Module = Callable[..., Any]
"""A layer or a model of either framework, which gives a tensor or a tuple of them."""


class Variable(Tensor, Protocol):
    """A tensor of a framework's that keeps its value between calls."""


class Runtime(Protocol):
    """See `goalrl.torch.runtime`."""

    def compile(self, function: Callable[..., object], device: str, bfloat16: bool) -> Callable[..., Any]: ...
    def Memory(self) -> Memory: ...
    def Watch(self, parts: Iterable[object]) -> Watch: ...
    def is_out_of_memory(self, error: Exception) -> bool: ...
    def narrow(self, x: Tensor) -> Tensor: ...
    def prepare(self, devices: Sequence[str], threads: int | None = None) -> None: ...
    def place(self, module: "Network", device: str) -> None: ...
    def variable(self, values: np.ndarray, device: str) -> Variable: ...
    def named_variables(self, module: object) -> Mapping[str, Variable]: ...
    def weight_named(self, module: object, name: str) -> Tensor | None: ...
    def is_trainable(self, variable: Variable) -> bool: ...
    def read(self, variable: Variable) -> np.ndarray: ...
    def write(self, variable: Variable, values: np.ndarray) -> None: ...
    def polyak(self, targets: Sequence[Variable], sources: Sequence[Variable], rate: Tensor | float) -> None: ...
    def adopt(self, module: Module) -> Module: ...
    def try_call(self, module: Module, arrays: Sequence[np.ndarray]) -> Any: ...
    def image_features(self, module: object, images: np.ndarray) -> np.ndarray: ...
    def changes(self, network: object, layers: Sequence[str]) -> Callable[[object], None] | None: ...
    def fresh_copy(self, module: object) -> Module: ...


class Backend(Protocol):
    """`goalrl.torch` or `goalrl.tf`."""

    ops: Ops
    runtime: Runtime
    layers: ModuleType
    Adam: type["adam.Adam"]
    MLP: type["mlp.MLP"]
    ImageEncoder: type["vision.ImageEncoder"]
    StateEstimator: type["vision.StateEstimator"]
    CustomPolicy: type["custom.CustomPolicy"]
    CustomCritic: type["custom.CustomCritic"]
    BetaMLPPolicy: type["policies.BetaMLPPolicy"]
    CategoricalCNNPolicy: type["policies.CategoricalCNNPolicy"]
    CategoricalGRUPolicy: type["policies.CategoricalGRUPolicy"]
    CategoricalLSTMPolicy: type["policies.CategoricalLSTMPolicy"]
    CategoricalMLPPolicy: type["policies.CategoricalMLPPolicy"]
    ContinuousGRUPolicy: type["policies.ContinuousGRUPolicy"]
    ContinuousMLPPolicy: type["policies.ContinuousMLPPolicy"]
    DiscreteQFArgmaxPolicy: type["policies.DiscreteQFArgmaxPolicy"]
    GaussianGRUPolicy: type["policies.GaussianGRUPolicy"]
    GaussianMLPPolicy: type["policies.GaussianMLPPolicy"]
    GuidedMLPPolicy: type["guided.GuidedMLPPolicy"]
    TanhGaussianMLPPolicy: type["policies.TanhGaussianMLPPolicy"]
    ContinuousCNNQFunction: type["q_functions.ContinuousCNNQFunction"]
    ContinuousGRUQFunction: type["q_functions.ContinuousGRUQFunction"]
    ContinuousMLPQFunction: type["q_functions.ContinuousMLPQFunction"]
    DiscreteCNNQFunction: type["q_functions.DiscreteCNNQFunction"]
    DiscreteMLPQFunction: type["q_functions.DiscreteMLPQFunction"]
    ValueFunction: type["q_functions.ValueFunction"]


def choose_backend(name: str | None) -> str:
    """The name of an installed back end: `name`, or else PyTorch if it is there. Imports no framework."""
    if name is not None and name not in FRAMEWORKS:
        raise unknown("back end", name, FRAMEWORKS)
    wanted = [name] if name else list(FRAMEWORKS)
    for candidate in wanted:
        if importlib.util.find_spec(FRAMEWORKS[candidate]):
            return candidate
    commands = " or ".join(f'pip install ".[{candidate}]"' for candidate in wanted)
    missing = f"{FRAMEWORKS[name]} is not installed" if name else "Neither PyTorch nor TensorFlow is installed"
    raise MissingExtraError(f"{missing}. In a clone of goalrl, run: {commands}")


@functools.cache
def load_backend(name: str | None = None) -> Backend:
    return cast(Backend, importlib.import_module(f"goalrl.{choose_backend(name)}"))


def backend_of(module: object) -> str:
    """The back end of a network, or of a user's own module."""
    for base in type(module).__mro__:
        if base.__name__ in ("Module", "Layer") and (name := backend_defining(base)):
            return name
    raise UsageError(f"Expected a torch.nn.Module or a Keras model, or a function that builds one, not {module!r}.")


def backend_defining(thing: object) -> str | None:
    """The back end whose framework defines a class, a function or an object's class, if either does."""
    package = (getattr(thing, "__module__", None) or "").partition(".")[0]
    return {"torch": "torch", "tensorflow": "tf", "keras": "tf"}.get(package)


def may_hold_weights(value: object) -> bool:
    """Whether `value` is a layer or a variable of either framework."""
    kinds = ("Module", "Layer", "Parameter", "Variable")
    return any(base.__name__ in kinds and backend_defining(base) for base in type(value).__mro__)


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 matrices itself. Emulating that is far slower than float32."""
    if sys.platform != "linux" or not os.access("/proc/cpuinfo", os.R_OK):
        return False
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
