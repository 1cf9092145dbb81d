"""Observations as the one flat float32 array that every network takes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import gymnasium
import numpy as np

from goalrl import rows, spaces
from goalrl.errors import UsageError, unknown
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.maths import Ops, Tensor
from goalrl.networks.coding.categories import Categories
from goalrl.networks.coding.normalizer import Normalizer
from goalrl.networks.options import Vision
from goalrl.rows import Batch
from goalrl.spaces.frames import FrameLayout, frame_layout

IMAGE_FEATURES = 48
_MOST_TOKENS = 2**16
Kind = Literal["vector", "image", "features", "one_hot", "tokens"]


@dataclass(frozen=True)
class Segment:
    """Where one column stands in the flat inputs, and what a network should make of it."""

    name: str
    kind: Kind
    shape: tuple[int, ...]
    span: slice
    categories: Categories | None = None
    minus: str | None = None
    """A column to subtract, for a relative goal."""
    layout: FrameLayout | None = None
    """That of frames. Those that are no `Image` are normalised like any vector, unless they are encoded."""

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    @property
    def holds_numbers(self) -> bool:
        return self.kind == "vector" and self.layout is None


def features_column(name: str) -> str:
    """Where the shared encoder's features of a column of frames stand."""
    return f"image features/{name}"


def is_under(name: str, keys: Iterable[str]) -> bool:
    """Whether a column is one of these keys, or nested in one."""
    return any(f"{name}/".startswith(f"{key}/") for key in keys)


class Inputs:
    """Lays columns side by side in the space's order.

    Numbers are normalised, images are divided by 255, and discrete values are one-hot, or ids if `embed`. If `vision`
    is shared, an encoder's features stand in the place of each column of frames.
    With `relative_goal`, the desired goal less the achieved goal follows at the end.
    """

    encode: Callable[[Batch], Batch] | None = None
    """An agent's: gives the columns of features where no stage has."""

    def __init__(
        self,
        space: gymnasium.Space,
        keys: Sequence[str] | None,
        relative_goal: bool,
        embed: bool,
        vision: Vision = "separate",
    ) -> None:
        self.segments: list[Segment] = []
        self.size = 0
        leaves = chosen_leaves(space, keys)
        for name, leaf in leaves.items():
            self._append(name, leaf, embed, vision)
        self.encoded = [segment for segment in self.segments if segment.kind == "features"]
        for segment in list(self.segments) if relative_goal else []:
            achieved = segment.name.replace(DESIRED, ACHIEVED, 1)
            is_paired = achieved != segment.name and achieved in leaves and leaves[achieved].shape == segment.shape
            is_encoded = {segment.name, achieved} <= {each.name for each in self.encoded}
            if is_paired and (segment.kind == "vector" or is_encoded):
                self._append(segment.name, leaves[segment.name], embed, vision, minus=achieved)
        self.vectors = [segment for segment in self.segments if segment.kind == "vector"]
        self._vector_places = np.array(
            [place for segment in self.vectors for place in range(segment.span.start, segment.span.stop)], int
        )
        self.normalizer = Normalizer(len(self._vector_places))
        absolute = [segment for segment in self.segments if not segment.minus]
        self.goal_segments = [segment for segment in absolute if segment.name.partition("/")[0] == DESIRED]
        self.state_segments = [segment for segment in absolute if segment not in self.goal_segments]

    def __call__(self, columns: Batch) -> np.ndarray:
        """`[..., size]` from columns with any leading axes."""
        if len(self.vectors) == len(self.segments):
            return self.normalizer(self._numbers(columns))
        columns, leading, parts, start = self._with_encoded(columns), self.leading_shape(columns), [], 0
        numbers = self.normalizer(self._numbers(columns)) if self.vectors else np.zeros(0)
        for segment in self.segments:
            if segment.kind == "vector":
                part, start = numbers[..., start : start + segment.size], start + segment.size
            elif segment.kind == "features":
                part = columns[features_column(segment.name)]
                part = part - columns[features_column(segment.minus)] if segment.minus else part
            elif segment.categories:
                encode = segment.categories.ids if segment.kind == "tokens" else segment.categories.one_hot
                part = encode(columns[segment.name]).astype(np.float32)
            else:
                part = columns[segment.name].reshape(*leading, -1).astype(np.float32) / np.float32(255)
            parts.append(part)
        return np.concatenate(parts, axis=-1)

    def with_features(self, ops: Ops, flat: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """Inside a loss: the inputs with these features of the columns of frames."""
        if not self.encoded:
            return flat
        parts = []
        for segment in self.segments:
            if segment.kind != "features":
                parts.append(flat[..., segment.span])
            else:
                own = features[segment.name]
                parts.append(own - features[segment.minus] if segment.minus else own)
        return ops.concat(parts)

    def decode(self, flat: np.ndarray) -> Batch:
        """The columns of numbers and of one-hot choices that `[n, size]` inputs stand for."""
        mean, scales, columns = np.zeros(self.size), self.scales(), {}
        mean[self._vector_places] = self.normalizer.mean
        values = flat.astype(np.float64) / np.where(scales > 0, scales, np.inf) + mean
        for segment in self.segments:
            part = values[:, segment.span]
            columns[segment.name] = (
                segment.categories.values(part) if segment.categories else part.reshape(-1, *segment.shape)
            )
        return columns

    def scales(self) -> np.ndarray:
        """`[size]`: by how much each input moves with the number that it stands for."""
        scales = np.ones(self.size, np.float32)
        scales[self._vector_places] = self.normalizer.scale
        return scales

    def as_reached(self, columns: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The inputs had each goal been the achieved one, and how far each relative input moves with the goal's."""
        columns, stretch = self._with_encoded(columns), self.scales()
        goals = [features_column(each.name) if each.kind == "features" else each.name for each in self.goal_segments]
        swapped = {name: columns[name.replace(DESIRED, ACHIEVED, 1)] for name in goals}
        spans = {segment.name: segment.span for segment in self.goal_segments}
        for segment in self.segments:
            if segment.minus:
                own = stretch[spans[segment.name]]
                stretch[segment.span] /= np.where(own > 0, own, np.inf)
        return self(columns | swapped), stretch

    def observe(self, columns: Batch) -> None:
        """Update the normaliser."""
        if self.vectors:
            self.normalizer.update(self._numbers(columns).reshape(-1, len(self._vector_places)))

    def leave_out(self, numbers: Mapping[str, Sequence[int]]) -> None:
        """Read these positions of flattened columns as 0 from now on."""
        places = [each.span.start + at for each in self.vectors if not each.minus for at in numbers.get(each.name, ())]
        self.normalizer.leave_out(self._vector_places.searchsorted(places).tolist())

    def leading_shape(self, columns: Batch) -> tuple[int, ...]:
        return _leading_shape(columns, self.segments[0])

    def _with_encoded(self, columns: Batch) -> Batch:
        if all(features_column(segment.name) in columns for segment in self.encoded):
            return columns
        if self.encode is None:
            raise UsageError(
                "Under vision='shared' a network reads the features of its agent's encoder, and this one has no agent. "
                "Use it in one, or build it with vision='separate'."
            )
        return columns | self.encode(columns)

    def _numbers(self, columns: Batch) -> np.ndarray:
        leading = _leading_shape(columns, self.vectors[0])
        parts = []
        for segment in self.vectors:
            part = columns[segment.name]
            if segment.minus:
                part = np.subtract(part, columns[segment.minus], dtype=np.float64)
            parts.append(part.reshape(*leading, -1))
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def _append(self, name: str, space: gymnasium.Space, embed: bool, vision: Vision, minus: str | None = None) -> None:
        shape = tuple(space.shape or ())
        size, categories = math.prod(shape), None
        kind: Kind = "vector"
        layout = _uint8_layout(space) if vision == "uint8" else frame_layout(space)
        if embed and _holds_ids(space) and not isinstance(space, spaces.Image) and space.high.max() < 255:  # type: ignore[attr-defined]
            layout = None  # A grid of ids.
        if layout and vision == "shared":
            kind, size = "features", IMAGE_FEATURES
        elif isinstance(space, spaces.Image):
            kind = "image"
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or (embed and _holds_ids(space) and not layout):
            categories = Categories(name, space)
            kind, size = ("tokens", size) if embed else ("one_hot", sum(categories.sizes))
        self.segments.append(Segment(name, kind, shape, slice(self.size, self.size + size), categories, minus, layout))
        self.size += size


def _leading_shape(columns: Batch, segment: Segment) -> tuple[int, ...]:
    return columns[segment.name].shape[: columns[segment.name].ndim - len(segment.shape)]


def _uint8_layout(space: gymnasium.Space) -> FrameLayout | None:
    """An `Image`'s alone. A stack of more than four frames counts as one only if they are square."""
    if not isinstance(space, spaces.Image):
        return None
    first, middle, last = (*space.shape, 1, 1)[:3]
    return FrameLayout(space.shape, last > 4 and (first <= 4 or first < middle == last))


def _holds_ids(space: gymnasium.Space) -> bool:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.integer):
        return False
    return int(space.high.max()) - int(space.low.min()) < _MOST_TOKENS


def chosen_leaves(
    space: gymnasium.Space, keys: Sequence[str] | None, setting: str = "observation_keys"
) -> dict[str, gymnasium.Space]:
    """The spaces of the columns under these keys, each of which may be a path such as `observation/camera`."""
    leaves = rows.leaf_spaces(space, rows.observation_name(space))
    if keys is None:
        return leaves
    if not isinstance(space, spaces.Dict) or not keys:
        raise UsageError(f"{setting}={keys!r} must pick keys of a Dict, and the observations are {space}.")
    for key in keys:
        if not any(is_under(name, [key]) for name in leaves):
            raise unknown("observation key", key, dict.fromkeys([*space.spaces, *leaves]))
    return {name: leaf for name, leaf in leaves.items() if is_under(name, keys)}
