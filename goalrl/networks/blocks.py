"""Stacks of layers. Each adds its layers to a network by name, and then is a function of tensors."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from goalrl.errors import UsageError
from goalrl.maths import Tensor
from goalrl.networks.coding.inputs import Segment
from goalrl.networks.compute.backends import Module
from goalrl.networks.compute.compiling import is_tracing
from goalrl.networks.network import Network
from goalrl.networks.options import CNNOptions, Convolution, Initializer, RecurrentOptions
from goalrl.spaces.frames import FrameLayout

_IMAGE_FEATURES = 64


def dense(network: Network, name: str, inputs: int, outputs: int, initializer: Initializer) -> Module:
    weight = network.initial_weight(initializer, (outputs, inputs))
    return network.add_layer(name, network.backend.layers.Dense(weight))


def head(network: Network, name: str, inputs: int, outputs: int) -> Module:
    return dense(network, name, inputs, outputs, network.options.output_w_init)


def activation_bytes(network: Network) -> int:
    """The least that an update keeps for each input: a float for every unit, and so for every bias."""
    return 4 * sum(weight.shape[0] for name, weight in network.named_variables().items() if name.endswith(".bias"))


def _nonlinearity(network: Network) -> list[Callable[[Tensor], Tensor]]:
    chosen = network.options.hidden_nonlinearity
    if isinstance(chosen, str):  # Looked up at each call, since `set_nonlinearity` may change it.
        return [lambda x: getattr(network.ops, network.options.hidden_nonlinearity)(x)]
    if isinstance(chosen, type):
        return [chosen()]
    return [] if chosen is None else [chosen]


class Chain:
    """Functions applied in turn, giving `[..., size]`."""

    def __init__(self, size: int, *steps: Callable[[Tensor], Tensor]) -> None:
        self.size, self.steps = size, steps

    def __call__(self, x: Tensor) -> Tensor:
        for step in self.steps:
            x = step(x)
        return x


def hidden_layers(network: Network, size: int, name: str = "hidden", sizes: Sequence[int] | None = None) -> Chain:
    """An MLP without its last layer. Only these layers run in bfloat16: outputs need float32's resolution."""
    options, backend = network.options, network.backend
    steps = []
    for index, width in enumerate(options.hidden_sizes if sizes is None else sizes):
        steps.append(dense(network, f"{name}_{index}", size, width, options.hidden_w_init))
        if options.layer_normalization:
            steps.append(network.add_layer(f"{name}_norm_{index}", backend.layers.LayerNorm(width)))
        steps += _nonlinearity(network)
        size = width
    return Chain(size, lambda x: x if is_tracing() else backend.runtime.narrow(x), *steps, network.ops.to_float)


def convolutions(network: Network, name: str, shape: tuple[int, ...], plan: Sequence[Convolution]) -> Chain:
    """From images `[N, height, width, channels]` to `[N, size]`."""
    *sides, channels = shape
    steps = []
    for index, layer in enumerate(plan):
        padding = [padding_for(layer, side, kernel) for side, kernel in zip(sides, layer.kernel, strict=True)]
        room = [side + sum(pad) - kernel for side, pad, kernel in zip(sides, padding, layer.kernel, strict=True)]
        if min(room) < 0:
            raise UsageError(
                f"{type(network).__name__}: an image of {shape[:2]} is too small for its filters. Filter {index} "
                f"is {layer.kernel}, and only {tuple(sides)} is left. Use smaller filters or padding='same'."
            )
        weight = network.initial_weight(network.options.hidden_w_init, (layer.channels, channels, *layer.kernel))
        steps.append(network.add_layer(f"{name}_{index}", network.backend.layers.Conv(weight, layer.stride, padding)))
        steps += _nonlinearity(network)
        sides, channels = [spare // layer.stride + 1 for spare in room], layer.channels
    size, reshape = math.prod(sides) * channels, network.ops.reshape
    return Chain(size, *steps, lambda x: reshape(x, (-1, size)))


def padding_for(layer: Convolution, side: int, kernel: int) -> tuple[int, int]:
    """Zeros before and after, by Keras's rule."""
    if layer.padding == "valid":
        return 0, 0
    total = max((math.ceil(side / layer.stride) - 1) * layer.stride + kernel - side, 0)
    return total // 2, total - total // 2


def _fitted_convolutions(shape: tuple[int, ...]) -> list[Convolution]:
    """Halve the image until about 4 by 4 is left."""
    depth = max(1, math.ceil(math.log2(max(shape[:2]) / 5)))
    return [Convolution(min(16 << index, 64), (3, 3), 2, "same") for index in range(depth)]


class Encoder:
    """Reads each segment of the flat inputs by its kind: numbers as they are, ids embedded, images convolved.

    Images of one size are stacked as channels, so that the first filters can compare a view with its goal.
    """

    def __init__(self, network: Network) -> None:
        self.ops = network.ops
        self.size = network.input_dim
        self.parts: list[Chain] = []
        segments = network.inputs.segments
        if not any(segment.kind == "tokens" or _has_pixels(segment) for segment in segments):
            return
        self.size = 0
        images: dict[tuple[int, ...], list[Segment]] = {}
        for segment in segments:
            if segment.layout and _has_pixels(segment):
                images.setdefault(segment.layout.sides, []).append(segment)
            elif segment.kind == "tokens":
                self._add(self._embedding(network, segment))
            else:
                self._add(_cut(segment.span))
        for group in images.values():
            self._add(self._vision(network, group))
        if network.reads_previous_action:
            self._add(_cut(slice(network.inputs.size, network.input_dim)))

    def __call__(self, x: Tensor) -> Tensor:
        if not self.parts:
            return x
        flat = self.ops.reshape(x, (-1, x.shape[-1]))
        return self.ops.reshape(self.ops.concat([part(flat) for part in self.parts]), (-1, *x.shape[1:-1], self.size))

    def _add(self, part: Chain) -> None:
        self.parts.append(part)
        self.size += part.size

    def _embedding(self, network: Network, segment: Segment) -> Chain:
        assert segment.categories and network.options.embedding_dim
        sizes, width = segment.categories.sizes, network.options.embedding_dim
        table = network.generator.standard_normal((max(sizes), width), dtype=np.float32)
        layer = network.add_layer(f"embedding_{len(self.parts)}", network.backend.layers.Embedding(table))
        size = len(sizes) * width
        return Chain(size, _cut(segment.span), layer, lambda x: self.ops.reshape(x, (-1, size)))

    def _vision(self, network: Network, group: list[Segment]) -> Chain:
        name = f"image_{len(self.parts)}"
        layouts = [segment.layout for segment in group if segment.layout]
        shape = (*layouts[0].sides, sum(layout.channels for layout in layouts))
        plan = network.options.convolutions() if isinstance(network.options, CNNOptions) else None

        def stack(x: Tensor) -> Tensor:
            return self.ops.concat(
                [self._image(x[:, each.span], layout) for each, layout in zip(group, layouts, strict=True)]
            )

        layers = convolutions(network, name, shape, plan or _fitted_convolutions(shape))
        if plan:
            return Chain(layers.size, stack, layers)
        # Normalised and bounded, the features are on the scale of the other inputs (Yarats et al., 2021).
        project = dense(network, f"{name}_features", layers.size, _IMAGE_FEATURES, network.options.hidden_w_init)
        normalize = network.add_layer(f"{name}_norm", network.backend.layers.LayerNorm(_IMAGE_FEATURES))
        return Chain(_IMAGE_FEATURES, stack, layers, project, normalize, self.ops.tanh)

    def _image(self, flat: Tensor, layout: FrameLayout) -> Tensor:
        before, height, width, after = layout.split_shape
        if before > 1:
            flat = self.ops.transpose(self.ops.reshape(flat, (-1, before, height * width, after)), (0, 2, 1, 3))
        return self.ops.reshape(flat, (-1, *layout.small_shape()))


def _has_pixels(segment: Segment) -> bool:
    return segment.layout is not None and segment.kind != "features"


def _cut(span: slice) -> Chain:
    return Chain(span.stop - span.start, lambda x: x[..., span])


def feedforward_trunk(network: Network) -> Chain:
    """The encoder, then the hidden layers."""
    encoder = Encoder(network)
    layers = hidden_layers(network, encoder.size)
    return Chain(layers.size, encoder, layers)


class RecurrentTrunk:
    """The encoder and hidden layers, then a cell that is stepped through time."""

    def __init__(self, network: Network, cell: str) -> None:
        assert isinstance(network.options, RecurrentOptions)
        self.ops, self.size = network.ops, network.options.hidden_dim
        network.reads_previous_action = network.options.state_include_action
        self.before = feedforward_trunk(network)
        cell_type = getattr(network.backend.layers, cell)
        weights = [
            network.initial_weight(network.options.hidden_w_init, (cell_type.gates * self.size, inputs))
            for inputs in (self.before.size, self.size)
        ]
        self.cell = network.add_layer("cell", cell_type(*weights))
        network.state_size = cell_type.states * self.size

    def __call__(self, inputs: Tensor, state: Tensor, resets: Tensor) -> tuple[Tensor, Tensor]:
        """Features `[B, T, size]` and the last state. The state is cleared before each step with a reset."""
        states = []
        steps = zip(self.ops.unstack(self.before(inputs), 1), self.ops.unstack(1.0 - resets, 1), strict=True)
        for x, keep in steps:
            state = self.cell(x, state * keep[:, None])
            states.append(state)
        return self.ops.stack(states, 1)[..., : self.size], state
