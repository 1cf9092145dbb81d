"""Running shared code on PyTorch: calls, devices, variables and users' modules. `goalrl.tf.runtime` mirrors it."""

import contextvars
import copy
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import threadpoolctl
import torch
from torch import Tensor, nn

from goalrl import trees
from goalrl.errors import UsageError
from goalrl.networks.compute.compiling import Remote, Traceable, pack
from goalrl.torch.watching import HOOKS
from goalrl.torch.watching import Memory as Memory
from goalrl.torch.watching import Watch as Watch

_HOOKED = re.compile(r"_(forward|backward|is_full_backward)_(pre_)?hook")
"""The attributes in which a module keeps its hooks and their options."""
_use_bfloat16 = contextvars.ContextVar("use_bfloat16", default=False)
_on_one_device = contextvars.ContextVar("on_one_device", default=False)


def compile(function: Callable[..., object], device: str = "cpu", bfloat16: bool = False) -> Callable[..., Any]:
    """Make `function` take and give arrays, in dicts and tuples if need be. Only an optimiser records gradients.

    It runs eagerly: `torch.compile` needs a C++ compiler, and a minute, which is a good part of a run.
    """

    def call(*arguments: object) -> object:
        arrays = [leaf for leaf in trees.leaves(arguments) if isinstance(leaf, np.ndarray)]
        parts = as_tensor(pack(arrays), device).split([array.size for array in arrays]) if arrays else ()
        tensors = (part.view(array.shape) for part, array in zip(parts, arrays, strict=True))
        _use_bfloat16.set(bfloat16)
        with torch.no_grad():
            result = function(*trees.map_leaves(lambda x: next(tensors) if isinstance(x, np.ndarray) else x, arguments))
        return trees.map_leaves(lambda x: read(x) if x.is_cpu else Remote(functools.partial(read, x.detach())), result)

    return lambda *arguments: contextvars.copy_context().run(call, *arguments)


def as_tensor(array: np.ndarray, device: str) -> Tensor:
    tensor = torch.from_numpy(np.asarray(array, np.float32, order="C"))
    # CUDA has read the array when this returns. Others, such as mps, may read it after it has been reused.
    return tensor if device == "cpu" else tensor.to(device, non_blocking=device.startswith("cuda"))


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def narrow(x: Tensor) -> Tensor:
    """`x` in the precision that the running function was compiled with."""
    return x.bfloat16() if _use_bfloat16.get() else x


# Devices


def prepare(devices: Sequence[str], threads: int | None = None) -> None:
    """Check that the devices exist, and set the process's number of threads, for NumPy too."""
    for name in devices:
        try:
            torch.zeros(1, device=name)
        except (RuntimeError, AssertionError) as error:
            raise UsageError(f"PyTorch cannot use the device {name!r}: {error}. Use device='cpu'.") from None
    if threads:
        torch.set_num_threads(threads)
        threadpoolctl.threadpool_limits(threads, "blas")


def place(module: nn.Module, device: str) -> None:
    module.to(device)


def spread(network: nn.Module, tensors: Sequence[Tensor]) -> Tensor:
    """`network.compute`, with a share of the batch on each of its devices. Autograd sums their gradients."""
    devices = network.devices
    if len(devices) == 1 or len(tensors[0]) < len(devices) or _on_one_device.get():
        return network.compute(*tensors)
    token = _on_one_device.set(True)
    try:
        results = []
        for device, *shares in zip(devices, *(tensor.tensor_split(len(devices)) for tensor in tensors), strict=True):
            replica = {name: value.to(device) for name, value in network.state_dict(keep_vars=True).items()}
            results.append(torch.func.functional_call(network, replica, tuple(x.to(device) for x in shares)))
    finally:
        _on_one_device.reset(token)

    def join(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.to(devices[0]) for part in parts])

    return tuple(map(join, zip(*results, strict=True))) if isinstance(results[0], tuple) else join(results)


# Variables


def variable(values: np.ndarray, device: str) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)


def named_variables(module: nn.Module | nn.Parameter) -> dict[str, Tensor]:
    return {"0": module} if isinstance(module, nn.Parameter) else module.state_dict(keep_vars=True)


def weight_named(module: nn.Module, name: str) -> Tensor | None:
    """As the forward pass reads it, which for a pruned or parametrised weight is no variable."""
    return functools.reduce(lambda part, key: getattr(part, key, None), name.split("."), module)


def is_trainable(variable: Tensor) -> bool:
    return variable.requires_grad


def read(variable: Tensor) -> np.ndarray:
    return variable.numpy(force=True).copy()


def write(variable: Tensor, values: np.ndarray) -> None:
    variable.detach().copy_(torch.tensor(np.asarray(values)))


def polyak(targets: Sequence[Tensor], sources: Sequence[Tensor], rate: Tensor | float) -> None:
    """Move each target a share `rate` of the way to its source."""
    if isinstance(rate, float):
        torch._foreach_lerp_(targets, sources, rate)
    else:  # Making a number of the rate would wait for the device.
        torch._foreach_add_(targets, torch._foreach_mul(torch._foreach_sub(sources, targets), rate))


# Users' modules


def adopt(module: nn.Module) -> nn.Module:
    """Dropout and batch statistics are off, as they are in a plain call of a Keras model."""
    for layer in module.eval().modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN gives no gradient for one that is not set to train.
            layer.train().dropout = 0.0
    return module


def try_call(module: nn.Module, arrays: Sequence[np.ndarray]) -> Tensor:
    device = str(next(module.parameters(), torch.empty(0)).device)
    with torch.no_grad():
        return module(*(as_tensor(array, device) for array in arrays))


def image_features(module: nn.Module, images: np.ndarray | Tensor) -> np.ndarray | Tensor:
    """A frozen module's features of images `[n, height, width, channels]`. It gets them channels first, with uint8
    scaled to 1, and for a model of timm's, normalised as it was trained. Of a transformers model, the pooled output.
    """
    weight = next(module.parameters(), torch.empty(0))
    x = images if isinstance(images, Tensor) else torch.tensor(images, device=weight.device)
    x = x.permute(0, 3, 1, 2).to(weight.dtype) / (255 if x.dtype is torch.uint8 else 1)
    if trained_with := getattr(module, "pretrained_cfg", None):
        mean, deviation = (x.new_tensor(trained_with[key])[:, None, None] for key in ("mean", "std"))
        x = (x - mean) / deviation
    with torch.no_grad():
        result = module.eval()(x)
    features = getattr(result, "pooler_output", result).float()
    return features if isinstance(images, Tensor) else read(features)


def _copy(module: nn.Module, device: str | None = None) -> nn.Module:
    """On that device, if one is named. Plain `deepcopy` refuses a pruned weight, and copies the owners of hooks."""
    twins: dict[int, object] = {}
    for layer in module.modules():
        twins |= {id(hook): hook for name in HOOKS for hook in getattr(layer, name).values()}
        for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False), *vars(layer).values()):
            if isinstance(tensor, Tensor) and (device or not tensor.is_leaf):
                twin = torch.zeros_like(tensor, device=device or tensor.device)
                twin = twin if tensor.is_meta else twin.copy_(tensor.detach())
                twins[id(tensor)] = nn.Parameter(twin, tensor.requires_grad) if type(tensor) is nn.Parameter else twin
    return copy.deepcopy(module, twins)


def on_cpu(module: nn.Module) -> nn.Module:
    """The module or, if it has tensors on another device, a copy with them on the CPU."""
    is_there = all(tensor.is_cpu for tensor in itertools.chain(module.parameters(), module.buffers()))
    return module if is_there else _copy(module, "cpu")


def fresh_copy(module: nn.Module) -> nn.Module:
    """A copy whose layers have drawn their weights anew."""
    module = _copy(module)
    for layer in module.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    return module


def changes(network: nn.Module, layers: Sequence[str]) -> Callable[[nn.Module], None] | None:
    """See `Stored.changes`. Nothing stays frozen in a copy, so that unfreezing the network is enough."""
    held = nn.Module()
    for name in layers:
        setattr(held, name, getattr(network, name))
    hooks = {name: copy.copy(value) for name, value in vars(network).items() if _HOOKED.match(name) and value}
    is_tied = len(list(held.parameters())) < len(list(held.named_parameters(remove_duplicate=False)))
    is_plain = all(isinstance(layer, Traceable) and layer.plain_weights() for layer in held.children())
    if is_plain and not is_tied and not hooks:
        return None
    twin = _copy(held, "cpu").requires_grad_()
    return functools.partial(_give, {name: getattr(twin, name) for name in layers} | hooks)


def _give(attributes: dict[str, object], network: nn.Module) -> None:
    for name, value in attributes.items():
        setattr(network, name, value)
