"""The array functions that shared code may use, on PyTorch tensors. `goalrl.tf.ops` mirrors them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from goalrl.maths.interface import Axis

abs = torch.abs
exp = torch.exp
log = torch.log
sqrt = torch.sqrt
lgamma = torch.lgamma
digamma = torch.digamma
tanh = torch.tanh
sigmoid = torch.sigmoid
relu = torch.relu
elu = functional.elu
silu = functional.silu
softplus = functional.softplus
reshape = torch.reshape
transpose = torch.permute
stack = torch.stack
unstack = torch.unbind
stop_gradient = torch.detach


def clip(x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    return x.clamp(min=low).clamp(max=high)  # In one call, both bounds would have to be of one kind.


def concat(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    return torch.cat(parts, axis)


def sum(x: Tensor, axis: Axis = None) -> Tensor:
    return x.sum(axis)


def mean(x: Tensor, axis: Axis = None) -> Tensor:
    return x.mean(axis)


def where(condition: Tensor, chosen: Tensor | float, other: Tensor | float) -> Tensor:
    return torch.where(condition.bool(), chosen, other).float()


def minimum(first: Tensor, second: Tensor) -> Tensor:
    """At a tie the whole gradient goes to `first`, as in TensorFlow; `torch.minimum` would halve it."""
    return torch.where(first <= second, first, second)


def maximum(first: Tensor, second: Tensor) -> Tensor:
    return torch.where(first >= second, first, second)


def max(x: Tensor, axis: int = -1) -> Tensor:
    return x.max(axis).values


def min(x: Tensor, axis: int = -1) -> Tensor:
    return x.min(axis).values


def logsumexp(x: Tensor, axis: int = -1) -> Tensor:
    return x.logsumexp(axis)


def sort(x: Tensor) -> Tensor:
    return x.sort(-1).values


def log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


def one_hot_argmax(x: Tensor) -> Tensor:
    return (x.argmax(-1, keepdim=True) == torch.arange(x.shape[-1], device=x.device)).float()


def to_float(x: Tensor) -> Tensor:
    return x.float()


def constant(values: np.ndarray, like: Tensor) -> Tensor:
    return like.new_tensor(values)
