"""The keywords that networks take."""

from dataclasses import dataclass
from typing import Any, Literal

from goalrl.errors import UsageError, unknown
from goalrl.networks.initializers import INITIALIZERS
from goalrl.settings import Settings, setting

NONLINEARITIES = ("relu", "tanh", "elu", "silu", "sigmoid", "softplus")


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """What every network takes. Nonlinearities and initialisers are names or the framework's callables."""

    hidden_sizes: tuple[int, ...] = setting((128, 128, 128), "Units in each hidden layer", low=1)
    hidden_nonlinearity: Any = setting("relu", "Follows each hidden layer; None is linear")
    hidden_w_init: Any = setting("fan_in_uniform", "Initialiser of the hidden weights")
    output_w_init: Any = setting("small_uniform", "Initialiser of the last layer's weights")
    layer_normalization: bool = setting(False, "Normalise each hidden layer")
    observation_keys: tuple[str, ...] | None = setting(None, "The keys of a Dict to read; None for all")
    relative_goal: bool = setting(False, "Also read the desired goal less the achieved goal")
    embedding_dim: int | None = setting(None, "Embed whole-number observations in this many numbers", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        nonlinearity = self.hidden_nonlinearity
        if not (nonlinearity is None or callable(nonlinearity) or nonlinearity in NONLINEARITIES):
            raise unknown("nonlinearity", nonlinearity, NONLINEARITIES)
        for initializer in (self.hidden_w_init, self.output_w_init):
            if not (callable(initializer) or initializer in INITIALIZERS):
                raise unknown("initialiser", initializer, INITIALIZERS)


@dataclass(frozen=True, kw_only=True)
class RecurrentOptions(Options):
    """`hidden_sizes` are the layers before the cell."""

    hidden_sizes: tuple[int, ...] = setting((64,), "Units in each layer before the cell", low=1)
    hidden_dim: int = setting(64, "Units in the cell", low=1)
    state_include_action: bool = setting(True, "The cell also reads the previous action")


@dataclass(frozen=True)
class Convolution:
    channels: int
    kernel: tuple[int, int]
    stride: int
    padding: str


@dataclass(frozen=True, kw_only=True)
class CNNOptions(Options):
    """`hidden_sizes` are the layers after the convolutions. Without filters, they are fitted to the image."""

    hidden_sizes: tuple[int, ...] = setting((128,), "Units in each layer after the convolutions", low=1)
    filters: Any = setting(None, "(channels, (height, width)) of each convolution")
    hidden_channels: Any = setting(None, "Short form of filters: the channels")
    kernel_sizes: Any = setting(None, "Short form of filters: the sides of square kernels")
    strides: Any = setting(None, "The stride of each convolution; None for 1")
    padding: Literal["same", "valid", "SAME", "VALID"] = setting("valid", "As in Keras")

    def convolutions(self) -> list[Convolution] | None:
        filters = self.filters
        if (self.hidden_channels, self.kernel_sizes) != (None, None):
            if filters is not None or self.hidden_channels is None or self.kernel_sizes is None:
                raise UsageError("Give either filters, or both hidden_channels and kernel_sizes.")
            channels = [self.hidden_channels] if isinstance(self.hidden_channels, int) else self.hidden_channels
            sides = _one_for_each(self.kernel_sizes, "kernel_sizes", channels, "hidden_channels")
            kernels = [(side, side) if isinstance(side, int) else side for side in sides]
            filters = list(zip(channels, kernels, strict=True))
        if filters is None:
            if self.strides is not None:
                raise UsageError("strides need filters, or hidden_channels and kernel_sizes, to go with them.")
            return None
        strides = _one_for_each(1 if self.strides is None else self.strides, "strides", filters, "filters")
        try:
            layers = [
                Convolution(int(channels), (int(height), int(width)), int(stride), self.padding.lower())
                for (channels, (height, width)), stride in zip(filters, strides, strict=True)
            ]
        except (TypeError, ValueError):
            layers = []
        if not layers or min(min(layer.channels, layer.stride, *layer.kernel) for layer in layers) < 1:
            raise UsageError(
                f"filters must be ((channels, (height, width)), ...) with a stride each, all positive, "
                f"not {filters!r} with strides {strides!r}."
            )
        return layers


def _one_for_each(values: Any, name: str, others: Any, others_name: str) -> list[Any]:
    values = [values] * len(others) if isinstance(values, int) else list(values)
    if len(values) != len(others):
        raise UsageError(f"{others_name} and {name} must have equal lengths, not {len(others)} and {len(values)}.")
    return values
