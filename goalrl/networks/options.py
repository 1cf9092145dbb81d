"""The keywords that networks take."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, Literal

from goalrl.errors import UsageError, unknown
from goalrl.networks.initializers import INITIALIZERS
from goalrl.settings import Settings, checked, is_sequence, setting

MOST_UNITS, MOST_LAYERS = 2**16, 64
Initializer = str | Callable[..., object]
Vision = Literal["shared", "separate", "uint8"]
NONLINEARITIES = ("relu", "tanh", "elu", "silu", "sigmoid", "softplus")


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """What every network takes. Nonlinearities and initialisers are names or the framework's callables."""

    hidden_sizes: tuple[int, ...] = setting((128, 128, 128), "Units in each hidden layer", low=1, high=MOST_UNITS)
    hidden_nonlinearity: Any = setting("relu", "Follows each hidden layer; None is linear")
    hidden_w_init: Any = setting("fan_in_uniform", "Initialiser of the hidden weights")
    output_w_init: Any = setting("small_uniform", "Initialiser of the last layer's weights")
    layer_normalization: bool = setting(False, "Normalise each hidden layer")
    observation_keys: tuple[str, ...] | None = setting(None, "The keys of a Dict to read; None for all")
    relative_goal: bool = setting(False, "Also read the desired goal less the achieved goal")
    embedding_dim: int | None = setting(
        None, "Embed whole-number observations in this many numbers", low=1, high=MOST_UNITS
    )
    vision: Vision = setting("separate", "Frames go through the agent's encoder, or through its own convolutions")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.hidden_sizes) > MOST_LAYERS:
            raise UsageError(f"hidden_sizes may hold at most {MOST_LAYERS} layers, not {len(self.hidden_sizes)}.")
        nonlinearity = self.hidden_nonlinearity
        if not (nonlinearity is None or callable(nonlinearity) or nonlinearity in NONLINEARITIES):
            raise unknown("nonlinearity", nonlinearity, NONLINEARITIES)
        for initializer in (self.hidden_w_init, self.output_w_init):
            if not (callable(initializer) or (isinstance(initializer, str) and initializer in INITIALIZERS)):
                raise unknown("initialiser", initializer, INITIALIZERS)


@dataclass(frozen=True, kw_only=True)
class RecurrentOptions(Options):
    """`hidden_sizes` are the layers before the cell."""

    hidden_sizes: tuple[int, ...] = setting((64,), "Units in each layer before the cell", low=1, high=MOST_UNITS)
    hidden_dim: int = setting(64, "Units in the cell", low=1, high=MOST_UNITS)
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

    hidden_sizes: tuple[int, ...] = setting(
        (128,), "Units in each layer after the convolutions", low=1, high=MOST_UNITS
    )
    filters: Any = setting(None, "(channels, (height, width)) of each convolution")
    hidden_channels: object = setting(None, "Short form of filters: the channels")
    kernel_sizes: object = setting(None, "Short form of filters: the sides of square kernels")
    strides: Any = setting(None, "The stride of each convolution; None for 1")
    padding: Literal["same", "valid", "SAME", "VALID"] = setting("valid", "As in Keras")

    def __post_init__(self) -> None:
        """Bring either form to the long one, in plain numbers that a checkpoint can store."""
        super().__post_init__()
        filters, strides = self._long_form(), None
        if filters is not None:
            strides = _one_for_each(1 if self.strides is None else self.strides, "strides", filters, "filters")
            strides = checked("strides", strides, tuple[int, ...], low=1)
        elif self.strides is not None:
            raise UsageError("strides need filters, or hidden_channels and kernel_sizes, to go with them.")
        for name, value in (
            ("filters", filters),
            ("strides", strides),
            ("hidden_channels", None),
            ("kernel_sizes", None),
        ):
            object.__setattr__(self, name, value)

    def convolutions(self) -> list[Convolution] | None:
        if self.filters is None:
            return None
        layers = zip(self.filters, self.strides, strict=True)
        return [Convolution(channels, kernel, stride, self.padding.lower()) for (channels, kernel), stride in layers]

    def _long_form(self) -> tuple[Any, ...] | None:
        if self.hidden_channels is None and self.kernel_sizes is None:
            return None if self.filters is None else _checked_filters(self.filters)
        if self.filters is not None or self.hidden_channels is None or self.kernel_sizes is None:
            raise UsageError("Give either filters, or both hidden_channels and kernel_sizes.")
        channels = _repeated(self.hidden_channels, 1)
        sides = _one_for_each(self.kernel_sizes, "kernel_sizes", channels, "hidden_channels")
        return _checked_filters([(count, _repeated(side, 2)) for count, side in zip(channels, sides, strict=True)])


def _checked_filters(filters: Any) -> tuple[Any, ...]:
    try:
        numbers = [checked("filters", (count, *kernel), tuple[int, ...], low=1) for count, kernel in filters]
        tidy = tuple((count, (height, width)) for count, height, width in numbers)
    except (TypeError, ValueError):
        tidy = ()
    if not tidy:
        raise UsageError(f"filters must be ((channels, (height, width)), ...), all from 1 up, not {filters!r}.")
    return tidy


def _repeated(values: object, count: int) -> list[object]:
    """A list as it is, and anything else `count` times."""
    return list(values) if is_sequence(values) else [values] * count


def _one_for_each(values: object, name: str, others: Sized, others_name: str) -> list[object]:
    values = _repeated(values, len(others))
    if len(values) != len(others):
        raise UsageError(f"{others_name} and {name} must have equal lengths, not {len(others)} and {len(values)}.")
    return values
