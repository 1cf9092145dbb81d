"""The layers of the built-in networks. Each is handed its initial weights; biases start at zero."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from goalrl.fused import layers as fused
from goalrl.networks.compute.compiling import Traceable, depend_on
from goalrl.torch import runtime
from goalrl.torch.watching import is_called_plainly


class Module(nn.Module):
    """Makes a `Network` a PyTorch module."""

    backend_name = "torch"
    devices: tuple[str, ...]

    def forward(self, *inputs: Tensor | np.ndarray) -> Tensor:
        tensors = [runtime.as_tensor(x, self.devices[0]) if isinstance(x, np.ndarray) else x for x in inputs]
        return runtime.spread(self, tensors)

    def _apply(self, *arguments: object, **keywords: object) -> Self:
        """After `to`, `cpu` or `cuda`, inputs go where the weights have gone."""
        before = [weight.device for weight in self.parameters()]
        super()._apply(*arguments, **keywords)
        if (after := [weight.device for weight in self.parameters()]) != before:
            self.devices = (str(after[0]),)
            self._cache.functions = {}
        return self

    def is_called_plainly(self) -> bool:
        depend_on(self)
        return type(self).forward is Module.forward and is_called_plainly(self)


def initial_weight(initializer: Callable[[Tensor], object], shape: tuple[int, ...]) -> np.ndarray:
    """Draw from one of `torch.nn.init`'s functions, which fill a tensor in place."""
    weight = torch.empty(shape)
    initializer(weight)
    return weight.numpy()


def _parameter(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


class _Layer(Traceable, nn.Module):
    weight_names: tuple[str, ...] = "weight", "bias"

    def plain_weights(self) -> list[Tensor] | None:
        weights = [self._parameters.get(name) for name in self.weight_names]
        is_plain = type(self).__module__ == __name__ and is_called_plainly(self)
        return weights if is_plain and all(weight is not None for weight in weights) else None


class Dense(_Layer):
    """`weight` is `[out, in]`. Computes in the precision of its input."""

    traced = staticmethod(fused.dense)

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__()
        self.weight, self.bias = _parameter(weight), _parameter(np.zeros(len(weight)))

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype is torch.bfloat16:
            return functional.linear(x, self.weight.bfloat16(), self.bias.bfloat16())
        return functional.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]} -> {self.weight.shape[0]}"


class LayerNorm(_Layer, nn.LayerNorm):
    traced = staticmethod(fused.layer_norm)
    option_names = ("eps",)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:  # Only the CPU kernel takes bfloat16 inputs with float32 weights.
            return super().forward(x)
        return super().forward(x.float()).to(x.dtype)


class Conv(_Layer):
    """Over `[N, height, width, channels]`. `weight` is `[out, in, height, width]`."""

    traced = staticmethod(fused.conv)
    option_names = "stride", "sides"

    def __init__(self, weight: np.ndarray, stride: int, padding: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.weight, self.bias = _parameter(weight), _parameter(np.zeros(len(weight)))
        self.stride, self.sides = stride, padding

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(x, (0, 0, *self.sides[1], *self.sides[0])).permute(0, 3, 1, 2)
        return functional.conv2d(x, self.weight, self.bias, self.stride).permute(0, 2, 3, 1)


class Embedding(_Layer):
    """Looks up ids that are held as floats."""

    traced = staticmethod(fused.embedding)
    weight_names = ("weight",)

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__()
        self.weight = _parameter(weight)

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids.long(), self.weight)


class Append(_Layer):
    """Appends the same learned numbers to every input."""

    traced = staticmethod(fused.append)
    weight_names = ("bias",)

    def __init__(self, size: int) -> None:
        super().__init__()
        self.bias = _parameter(np.zeros(size))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.bias.expand(*x.shape[:-1], -1)], -1)


class _Cell(_Layer):
    weight_names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"

    def __init__(self, weight_ih: np.ndarray, weight_hh: np.ndarray) -> None:
        super().__init__()
        self.weight_ih, self.weight_hh = _parameter(weight_ih), _parameter(weight_hh)
        self.bias_ih, self.bias_hh = (_parameter(np.zeros(len(weight_ih))) for _ in range(2))


class GRUCell(_Cell):
    """The gates are reset, update and new, as in `torch.nn.GRUCell`."""

    traced = staticmethod(fused.gru_cell)
    gates, states = 3, 1

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        return torch.gru_cell(x, state, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)


class LSTMCell(_Cell):
    """The gates are input, forget, cell and output. The state is the output, then the cell."""

    traced = staticmethod(fused.lstm_cell)
    gates, states = 4, 2

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        return torch.cat(torch.lstm_cell(x, state.chunk(2, -1), *weights), -1)
