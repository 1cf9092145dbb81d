"""Running shared code on TensorFlow: calls, devices, variables and users' modules. Mirrors `goalrl.torch.runtime`."""

import contextlib
import contextvars
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from goalrl.errors import UsageError

_use_bfloat16 = contextvars.ContextVar("use_bfloat16", default=False)


def compile(function: Callable[..., Any], device: str = "cpu", bfloat16: bool = False) -> Callable[..., Any]:
    """Make `function` take and give arrays, in dicts and tuples if need be.

    It is traced into one graph for each set of shapes and of arguments that are no arrays.
    """
    graphs: dict[tuple[Any, ...], Any] = {}

    def trace(arguments: tuple[Any, ...], leaves: list[Any]) -> Any:
        def on_tensors(*tensors: Tensor) -> Any:
            remaining = iter(tensors)
            filled = [next(remaining) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
            with tf.device(_device_name(device)):
                return function(*tf.nest.pack_sequence_as(arguments, filled))

        specs = [tf.TensorSpec(leaf.shape, tf.float32) for leaf in leaves if isinstance(leaf, np.ndarray)]
        token = _use_bfloat16.set(bfloat16)
        try:
            return tf.function(on_tensors, autograph=False).get_concrete_function(*specs)
        finally:
            _use_bfloat16.reset(token)

    def call(*arguments: Any) -> Any:
        leaves = tf.nest.flatten(arguments)
        key = tuple(leaf.shape if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)
        if key not in graphs:
            graphs[key] = trace(arguments, leaves)
        graph = graphs[key]
        tensors = [tf.constant(np.asarray(leaf, np.float32)) for leaf in leaves if isinstance(leaf, np.ndarray)]
        # The key has matched the shapes. Calling `graph` would check them again, which slows small graphs.
        outputs = graph.inference_fn.call_flat(*tensors, *graph.captured_inputs) or ()
        return tf.nest.pack_sequence_as(graph.structured_outputs, [tensor.numpy() for tensor in outputs])

    return call


def narrow(x: Tensor) -> Tensor:
    """`x` in the precision that the running function was compiled with."""
    return tf.cast(x, tf.bfloat16) if _use_bfloat16.get() else x


# Devices


def _device_name(device: str) -> str:
    """TensorFlow's name for `cpu`, `cpu:1`, `cuda` or `cuda:1`."""
    kind, _, index = device.partition(":")
    return f"/device:{'GPU' if kind == 'cuda' else kind.upper()}:{index or 0}"


def prepare(devices: Sequence[str], threads: int | None = None) -> None:
    """Check that the devices exist, and set the process's number of threads.

    TensorFlow fixes its threads, and how many devices the CPU counts as, when it first computes.
    """
    names = [_device_name(device) for device in devices]
    if (cpus := len({name for name in names if "CPU" in name})) > 1:
        with contextlib.suppress(RuntimeError):
            parts = [tf.config.LogicalDeviceConfiguration()] * cpus
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    if threads:
        try:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
        except RuntimeError:
            warnings.warn(f"TensorFlow has started already, so threads={threads} has no effect.", stacklevel=2)
    present = [device.name for device in tf.config.list_logical_devices()]
    for device, name in zip(devices, names, strict=True):
        if name not in present:
            raise UsageError(
                f"TensorFlow cannot use the device {device!r}; it has {present}. Use device='cpu'. "
                "Several CPU devices must be asked for before TensorFlow first computes."
            )


def place(module: keras.Layer, device: str) -> None:
    """Nothing to move: a variable stays where it was made, on the first GPU if there is one."""


def spread(network: Any, tensors: Sequence[Tensor]) -> Any:
    """`network.compute`, with a share of the batch on each of its devices. The tape sums their gradients."""
    devices = network.devices
    if len(devices) == 1 or tensors[0].shape[0] < len(devices):
        return network.compute(*tensors)
    sizes = [len(share) for share in np.array_split(range(tensors[0].shape[0]), len(devices))]
    results = []
    for device, *shares in zip(devices, *(tf.split(tensor, sizes) for tensor in tensors), strict=True):
        with tf.device(_device_name(device)):
            results.append(network.compute(*shares))
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *results)


# Variables


def variable(values: np.ndarray, device: str) -> tf.Variable:
    with tf.device(_device_name(device)):
        return tf.Variable(values, dtype=tf.float32)


def named_variables(module: Any) -> dict[str, tf.Variable]:
    """A built-in layer's by name; a user's by position, since Keras numbers its names across the process."""
    if names := getattr(module, "weight_names", None):
        return {name: getattr(module, name).value for name in names}
    found = {id(variable): variable for variable in _collect(module, set())}
    return {str(index): variable for index, variable in enumerate(found.values())}


def _collect(value: Any, seen: set[int]) -> list[tf.Variable]:
    """Keras overlooks a raw `tf.Variable`, and a `tf.Module` overlooks Keras's, so look for both."""
    if isinstance(value, keras.Variable):
        value.value._trainable = value.trainable  # Freezing a Keras layer does not reach the variable inside.
        return [value.value]
    if isinstance(value, tf.Variable):
        return [value]
    if id(value) in seen:
        return []
    seen.add(id(value))
    if isinstance(value, keras.Layer | tf.Module):
        value = [*(value.weights if isinstance(value, keras.Layer) else ()), *vars(value).values()]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [variable for item in items for variable in _collect(item, seen)]


def is_trainable(variable: tf.Variable) -> bool:
    return variable.trainable


def read(variable: tf.Variable) -> np.ndarray:
    return np.array(variable.numpy())


def write(variable: tf.Variable, values: np.ndarray) -> None:
    variable.assign(np.array(values, variable.dtype.as_numpy_dtype))


def polyak(targets: Sequence[tf.Variable], sources: Sequence[tf.Variable], rate: Tensor | float) -> None:
    """Move each target a share `rate` of the way to its source."""
    for target, source in zip(targets, sources, strict=True):
        tf.raw_ops.ResourceApplyGradientDescent(var=target.handle, alpha=rate, delta=target - source)


# Users' modules


def adopt(module: Any) -> Any:
    """A model made with Keras's functional API takes its several inputs as one list."""
    return _Unpacked(module) if len(getattr(module, "_inputs", None) or ()) > 1 else module


class _Unpacked(keras.layers.Layer):
    def __init__(self, model: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model, self.built = model, True

    def call(self, *tensors: Tensor) -> Any:
        return self.model(list(tensors))


def try_call(module: Any, arrays: Sequence[np.ndarray]) -> Any:
    return module(*map(tf.constant, arrays))


def fresh_copy(module: Any) -> Any:
    """A copy whose layers have drawn their weights anew."""
    module = module.model if isinstance(module, _Unpacked) else module
    try:
        return keras.models.clone_model(module) if isinstance(module, keras.Model) else _from_config(module)
    except Exception as error:
        name = type(module).__name__
        raise UsageError(
            f"Keras cannot copy this {name}, and the agent needs copies of it. "
            f"Pass a function that builds it, as in `lambda: {name}(...)`, or give it a get_config."
        ) from error


def _from_config(module: Any) -> Any:
    return type(module).from_config(module.get_config())
