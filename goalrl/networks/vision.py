"""The networks that see: the image encoder that an agent's other networks share, and the state estimator."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.maths import Tensor
from goalrl.networks import blocks
from goalrl.networks.coding.frames import FrameCoder
from goalrl.networks.coding.inputs import IMAGE_FEATURES, Inputs, features_column
from goalrl.networks.network import Network
from goalrl.networks.options import Convolution
from goalrl.networks.pretrained import pretrained_column
from goalrl.rows import Batch, State
from goalrl.spec import EnvSpec

Views = dict[str, tuple[Tensor, Tensor]]
"""By column, coded frames and the shifts that they were given."""
Tower = Callable[[Tensor, Tensor], Tensor]

_KEYPOINTS = IMAGE_FEATURES // 3
_LARGEST_LOGIT = 30.0
_PLACE_SCALE = 3.0
"""Brings places, which run from -1 to 1, to the spread of normalised numbers."""


def keypoints(network: Network, name: str, shape: tuple[int, ...], finest: int) -> Tower:
    """Three convolutions and a spatial softmax (Levine et al., 2016), over a map with sides of at most `finest`.

    Gives where each of the last layer's channels fires, down and then across, and how strongly.
    """
    ops, (*sides, channels), layers = network.ops, shape, []
    for index, (width, kernel) in enumerate([(16, 4), (16 if finest > 16 else 32, 3), (_KEYPOINTS, 1)]):
        stride = 2 if kernel > 1 and max(sides) > finest else 1
        plan = Convolution(width, (kernel, kernel), stride, "same")
        weight = network.initial_weight("he_uniform", (width, channels, kernel, kernel))
        padding = [blocks.padding_for(plan, side, kernel) for side in sides]
        layers.append(network.add_layer(f"{name}_{index}", network.backend.layers.Conv(weight, stride, padding)))
        sides, channels = [math.ceil(side / stride) for side in sides], width
    axes = [((np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1)[:, None] for side in sides]

    def find(frames: Tensor, shifts: Tensor) -> Tensor:
        logits = layers[2](ops.relu(layers[1](ops.relu(layers[0](frames)))))
        heat = ops.exp(ops.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT))
        profiles = ops.sum(heat, axis=2), ops.sum(heat, axis=1)
        total = ops.sum(profiles[0], axis=1)
        places = [
            _PLACE_SCALE * (ops.sum(profile * ops.constant(axis, like=total), axis=1) / total - shifts[:, at : at + 1])
            for at, (profile, axis) in enumerate(zip(profiles, axes, strict=True))
        ]
        return ops.concat([*places, ops.tanh(0.2 * ops.log(total / math.prod(sides)))])

    return find


def bottleneck(network: Network, name: str, size: int) -> Tower:
    """For pretrained features: normalised and bounded, as in Yarats et al. (2021)."""
    project = blocks.dense(network, name, size, IMAGE_FEATURES, "fan_in_uniform")
    normalize = network.add_layer(f"{name}_norm", network.backend.layers.LayerNorm(IMAGE_FEATURES))
    return lambda features, shifts: network.ops.tanh(normalize(project(network.ops.reshape(features, (-1, size)))))


class _Cameras:
    """The coder and the layers of each column. Both goals share theirs. Boxed, since Keras rewraps a layer's dicts."""

    def __init__(self, network: "ImageEncoder", pretrained_sizes: Mapping[str, int]) -> None:
        self.pretrained_sizes = dict(pretrained_sizes)
        self.coders: dict[str, FrameCoder] = {}
        self.towers: dict[str, Tower] = {}
        built: dict[object, tuple[FrameCoder, Tower]] = {}
        for segment in network.inputs.encoded:
            assert segment.layout
            if (key := (segment.name.replace(DESIRED, ACHIEVED, 1), segment.layout)) not in built:
                name, size = f"camera_{len(built)}", pretrained_sizes.get(segment.name, 0)
                coder = FrameCoder(segment.layout, size)
                tower = (
                    bottleneck(network, name, size) if size else keypoints(network, name, coder.shape, network.finest)
                )
                built[key] = coder, tower
            self.coders[segment.name], self.towers[segment.name] = built[key]


class ImageEncoder(Network):
    """Gives `IMAGE_FEATURES` numbers for each column of frames that it reads.

    For the columns in `pretrained_sizes` it reads that many features of a frozen encoder, and not the pixels.
    """

    finest = 12

    def __init__(self, env_spec: EnvSpec, *, pretrained_sizes: Mapping[str, int], **options: object) -> None:
        super().__init__(env_spec, **options)
        self.cameras = _Cameras(self, pretrained_sizes)

    def features(self, views: Views) -> dict[str, Tensor]:
        return {name: self.cameras.towers[name](*view) for name, view in views.items()}

    def encode(self, columns: Batch) -> Batch:
        """The columns of features, with the leading axes of these."""
        coded = [coder(self._source(columns, name)) for name, coder in self.cameras.coders.items()]
        if not coded:
            return {}
        leading, found = self.inputs.leading_shape(columns), self.run(self._unshifted, *coded, fused=True)
        return {features_column(name): part.reshape(*leading, IMAGE_FEATURES) for name, part in found.items()}

    def views(self, columns: Batch, generator: np.random.Generator) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For training, of those of its cameras that are among the `[n, ...]` columns."""
        coders = {name: coder for name, coder in self.cameras.coders.items() if name in columns}
        return {name: coder.augmented(self._source(columns, name), generator) for name, coder in coders.items()}

    def observe(self, columns: Batch) -> None:
        for name, coder in self.cameras.coders.items():
            coder.observe(self._source(columns, name))

    def _unshifted(self, *coded: Tensor) -> dict[str, Tensor]:
        still = self.ops.constant(np.zeros((1, 2), np.float32), like=coded[0])
        return self.features({name: (part, still) for name, part in zip(self.cameras.coders, coded, strict=True)})

    def _source(self, columns: Batch, name: str) -> np.ndarray:
        return columns[pretrained_column(name) if name in self.cameras.pretrained_sizes else name]

    def save(self) -> State:
        return super().save() | {
            "frames": {str(at): each.save() for at, each in enumerate(self.cameras.coders.values())}
        }

    def load(self, state: State) -> None:
        super().load(state)
        for at, coder in enumerate(self.cameras.coders.values()):
            coder.load(state["frames"][str(at)])

    def sibling(self) -> Self:
        network = super().sibling()
        network.cameras.coders = self.cameras.coders
        return network

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "pretrained_sizes": self.cameras.pretrained_sizes}


class StateEstimator(ImageEncoder):
    """Predicts the columns under `privileged_keys`, as `targets` codes them, from the keys that it reads."""

    finest = 24

    def __init__(self, env_spec: EnvSpec, *, privileged_keys: Sequence[str], **options: object) -> None:
        super().__init__(env_spec, **options)  # type: ignore[arg-type]
        self.targets = Inputs(env_spec.observation_space, privileged_keys, False, embed=False, vision="uint8")
        self.targets.normalizer.await_statistics()
        hidden = blocks.hidden_layers(self, self.inputs.size)
        self.top = blocks.Chain(self.targets.size, hidden, blocks.head(self, "head", hidden.size, self.targets.size))

    def compute(self, *tensors: Tensor) -> Tensor:
        return self.top(*tensors)

    def estimate(self, columns: Batch) -> Batch:
        """The privileged columns, in the env's units, for `[n, ...]` others."""
        coded = self.run(self.outputs, self.inputs(columns | self.encode(columns)), fused=True)
        return self.targets.decode(coded)

    def observe(self, columns: Batch) -> None:
        super().observe(columns)
        self.inputs.observe(columns)
        self.targets.observe(columns)

    def save(self) -> State:
        return super().save() | {"targets": self.targets.normalizer.save()}

    def load(self, state: State) -> None:
        super().load(state)
        self.targets.normalizer.load(state["targets"])

    def sibling(self) -> Self:
        network = super().sibling()
        network.targets = self.targets
        return network

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "privileged_keys": [segment.name for segment in self.targets.segments]}
