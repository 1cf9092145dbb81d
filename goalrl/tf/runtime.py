"""Running shared code on TensorFlow: calls, devices, variables and users' modules. Mirrors `goalrl.torch.runtime`."""

import contextlib
import contextvars
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import threadpoolctl
from tensorflow import Tensor

from goalrl import trees
from goalrl.errors import UsageError
from goalrl.fused.function import MOST_VARIANTS, signature
from goalrl.networks.compute.compiling import Remote, pack
from goalrl.tf.memory import Memory as Memory
from goalrl.tf.memory import in_own_graph, shared_array
from goalrl.tf.watching import Watch as Watch

_NO_GPU = (
    "If this machine has that GPU, CUDA's libraries are probably missing: pip install 'tensorflow[and-cuda]' brings "
    "them, and TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own account."
)
_use_bfloat16 = contextvars.ContextVar("use_bfloat16", default=False)


def compile(function: Callable[..., object], device: str = "cpu", bfloat16: bool = False) -> Callable[..., Any]:
    """Make `function` take and give arrays, in dicts and tuples if need be.

    It is traced into one graph for each set of shapes and of arguments that are no arrays.
    """
    graphs: dict[tuple[object, ...], tf.types.experimental.ConcreteFunction] = {}

    def trace(arguments: tuple[object, ...], arrays: list[np.ndarray]) -> tf.types.experimental.ConcreteFunction:
        def on_tensor(packed: Tensor) -> object:
            with tf.device(_device_name(device)):
                parts = tf.split(packed, [array.size for array in arrays]) if arrays else ()
                tensors = (tf.reshape(part, array.shape) for part, array in zip(parts, arrays, strict=True))
                return function(
                    *trees.map_leaves(lambda x: next(tensors) if isinstance(x, np.ndarray) else x, arguments)
                )

        _use_bfloat16.set(bfloat16)
        in_own_graph.set(True)
        spec = tf.TensorSpec([sum(array.size for array in arrays)], tf.float32)
        return tf.function(on_tensor, autograph=False).get_concrete_function(spec)

    def call(*arguments: object) -> object:
        arrays: list[np.ndarray] = []
        if (graph := graphs.get(key := signature(arguments, arrays))) is None:
            for oldest in list(graphs)[:-MOST_VARIANTS]:
                graphs.pop(oldest, None)
            graph = graphs[key] = contextvars.copy_context().run(trace, arguments, arrays)
        with tf.device(_device_name(device)):
            # The key has matched the shapes. Calling `graph` would check them again, which slows small graphs.
            outputs = graph.inference_fn.call_flat(tf.constant(pack(arrays)), *graph.captured_inputs) or ()
        results = [tensor.numpy() if device.startswith("cpu") else Remote(tensor.numpy) for tensor in outputs]
        return tf.nest.pack_sequence_as(graph.structured_outputs, results)

    return call


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, tf.errors.ResourceExhaustedError)


def narrow(x: Tensor) -> Tensor:
    """`x` in the precision that the running function was compiled with."""
    return tf.cast(x, tf.bfloat16) if _use_bfloat16.get() else x


# Devices


def _device_name(device: str) -> str:
    """TensorFlow's name for `cpu`, `cpu:1`, `cuda` or `cuda:1`."""
    kind, _, index = device.partition(":")
    return f"/device:{'GPU' if kind == 'cuda' else kind.upper()}:{index or 0}"


def prepare(devices: Sequence[str], threads: int | None = None) -> None:
    """Check that the devices exist, and set the process's number of threads, for NumPy too.

    TensorFlow fixes its threads, and how many devices the CPU counts as, when it first computes.
    """
    names = [_device_name(device) for device in devices]
    if (cpus := len({name for name in names if "CPU" in name})) > 1:
        with contextlib.suppress(RuntimeError):
            parts = [tf.config.LogicalDeviceConfiguration()] * cpus
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    if threads:
        threadpoolctl.threadpool_limits(threads, "blas")
        try:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
        except RuntimeError:
            warnings.warn(
                f"TensorFlow has started already, so threads={threads} holds only for the fast path and NumPy.",
                stacklevel=2,
            )
    present = [device.name for device in tf.config.list_logical_devices()]
    for device, name in zip(devices, names, strict=True):
        if name not in present:
            raise UsageError(
                f"TensorFlow cannot use the device {device!r}; it has {present}. Use device='cpu'. "
                + (
                    _NO_GPU
                    if "GPU" in name
                    else "Several CPU devices must be asked for before TensorFlow first computes."
                )
            )


def place(module: keras.Layer, device: str) -> None:
    """A variable cannot move, so each of Keras's gets a new one inside it."""
    for weight in module.weights:
        if not weight.value.device.endswith(_device_name(device)):
            with tf.device(_device_name(device)):
                weight._value = tf.Variable(weight.numpy(), trainable=weight.trainable)


def spread(network: keras.Layer, tensors: Sequence[Tensor]) -> Tensor:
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


def named_variables(module: keras.Layer) -> dict[str, tf.Variable]:
    """A built-in layer's by name; a user's by position, since Keras numbers its names across the process."""
    if names := getattr(module, "weight_names", None):
        return {name: _collect(getattr(module, name), set())[0] for name in names}
    found = {id(variable): variable for variable in _collect(module, set())}
    return {str(index): variable for index, variable in enumerate(found.values())}


def _collect(value: object, seen: set[int]) -> list[tf.Variable]:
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


def weight_named(module: keras.Layer, name: str) -> tf.Variable | None:
    """Also one that is tied, and so is listed under another name."""
    layer, _, part = name.partition(".")
    return named_variables(getattr(module, layer)).get(part) if hasattr(module, layer) else None


def is_trainable(variable: tf.Variable) -> bool:
    return variable.trainable


def read(variable: tf.Variable) -> np.ndarray:
    shared = shared_array(variable)
    return np.array(variable.numpy() if shared is None else shared)


def write(variable: tf.Variable, values: np.ndarray) -> None:
    if (shared := shared_array(variable)) is not None:
        shared[...] = values
    else:
        variable.assign(np.array(values, variable.dtype.as_numpy_dtype))


def polyak(targets: Sequence[tf.Variable], sources: Sequence[tf.Variable], rate: Tensor | float) -> None:
    """Move each target a share `rate` of the way to its source."""
    for target, source in zip(targets, sources, strict=True):
        tf.raw_ops.ResourceApplyGradientDescent(var=target.handle, alpha=rate, delta=target - source)


# Users' modules


def adopt(module: keras.Layer) -> keras.Layer:
    """A model made with Keras's functional API takes its several inputs as one list."""
    for layer in reversed(module._flatten_layers() if isinstance(module, keras.Layer) else []):
        if isinstance(layer, keras.Sequential) and not layer.built:
            layer._maybe_rebuild()  # `from_config` leaves it unbuilt, and a first call would clash with its Input.
    return _Unpacked(module) if len(getattr(module, "_inputs", None) or ()) > 1 else module


class _Unpacked(keras.layers.Layer):
    def __init__(self, model: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model, self.built = model, True

    def call(self, *tensors: Tensor) -> Tensor:
        return self.model(list(tensors))


def try_call(module: keras.Layer, arrays: Sequence[np.ndarray]) -> Tensor:
    return module(*map(tf.constant, arrays))


def image_features(module: keras.Layer, images: np.ndarray) -> np.ndarray:
    """A frozen model's features of images `[n, height, width, channels]`, with uint8 scaled to 1."""
    return np.asarray(
        module(tf.constant(images / (255 if images.dtype == np.uint8 else 1), tf.float32), training=False)
    )


def changes(network: keras.Layer, layers: Sequence[str]) -> None:
    """Keras has no hooks or pruning. A copy refuses the weights of other layers, whose names differ."""


def fresh_copy(module: keras.Layer) -> keras.Layer:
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


def _from_config(module: keras.Layer) -> keras.Layer:
    return type(module).from_config(module.get_config())
