"""Observations as the one flat float32 array that every network takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import gymnasium
import numpy as np

from goalrl import rows, spaces
from goalrl.errors import UsageError, unknown
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.networks.coding.categories import Categories
from goalrl.networks.coding.normalizer import Normalizer
from goalrl.rows import Batch

_MOST_TOKENS = 2**16


@dataclass(frozen=True)
class Segment:
    """Where one column stands in the flat inputs, and what a network should make of it."""

    name: str
    kind: Literal["vector", "image", "one_hot", "tokens"]
    shape: tuple[int, ...]
    span: slice
    categories: Categories | None = None
    minus: str | None = None
    """A column to subtract, for a relative goal."""

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    @property
    def channels_first(self) -> bool:
        """Whether the last axis is too long for colours, and the first holds colours or a stack of square frames."""
        if len(self.shape) != 3:
            return False
        first, middle, last = self.shape
        return last > 4 and (first <= 4 or first < middle == last)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Height, width and channels."""
        return (*self.shape[1:], self.shape[0]) if self.channels_first else (*self.shape, 1, 1)[:3]


class Inputs:
    """Lays columns side by side in the space's order.

    Numbers are normalised, images are divided by 255, and discrete values are one-hot, or ids if `embed`.
    With `relative_goal`, the desired goal less the achieved goal follows at the end.
    """

    def __init__(self, space: gymnasium.Space, keys: Sequence[str] | None, relative_goal: bool, embed: bool) -> None:
        self.segments: list[Segment] = []
        self.size = 0
        leaves = _chosen_leaves(space, keys)
        for name, leaf in leaves.items():
            self._append(name, leaf, embed)
        for segment in list(self.segments) if relative_goal else []:
            achieved = segment.name.replace(DESIRED, ACHIEVED, 1)
            is_paired = achieved != segment.name and achieved in leaves and leaves[achieved].shape == segment.shape
            if is_paired and segment.kind == "vector":
                self._append(segment.name, leaves[segment.name], embed, minus=achieved)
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
        leading = self.leading_shape(columns)
        flat = np.empty((*leading, self.size), np.float32)
        if self.vectors:
            flat[..., self._vector_places] = self.normalizer(self._numbers(columns))
        for segment in self.segments:
            column = columns[segment.name]
            if segment.kind == "image":
                np.divide(column.reshape(*leading, -1), np.float32(255), out=flat[..., segment.span])
            elif segment.categories:
                encode = segment.categories.ids if segment.kind == "tokens" else segment.categories.one_hot
                flat[..., segment.span] = encode(column)
        return flat

    def as_reached(self, columns: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The inputs had each goal been the achieved one, and how far each relative input moves with the goal's."""
        swapped = {each.name: columns[each.name.replace(DESIRED, ACHIEVED, 1)] for each in self.goal_segments}
        stretch = np.ones(self.size, np.float32)
        stretch[self._vector_places] = self.normalizer.scale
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
        first = self.segments[0]
        return columns[first.name].shape[: columns[first.name].ndim - len(first.shape)]

    def _numbers(self, columns: Batch) -> np.ndarray:
        leading = self.leading_shape(columns)
        parts = []
        for segment in self.vectors:
            part = columns[segment.name]
            if segment.minus:
                part = np.subtract(part, columns[segment.minus], dtype=np.float64)
            parts.append(part.reshape(*leading, -1))
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def _append(self, name: str, space: gymnasium.Space, embed: bool, minus: str | None = None) -> None:
        shape = tuple(space.shape or ())
        size, categories = math.prod(shape), None
        kind: Literal["vector", "image", "one_hot", "tokens"] = "vector"
        if isinstance(space, spaces.Image):
            kind = "image"
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or (embed and _holds_ids(space)):
            categories = Categories(name, space)
            kind, size = ("tokens", size) if embed else ("one_hot", sum(categories.sizes))
        self.segments.append(Segment(name, kind, shape, slice(self.size, self.size + size), categories, minus))
        self.size += size


def _holds_ids(space: gymnasium.Space) -> bool:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.integer):
        return False
    return int(space.high.max()) - int(space.low.min()) < _MOST_TOKENS


def _chosen_leaves(space: gymnasium.Space, keys: Sequence[str] | None) -> dict[str, gymnasium.Space]:
    leaves = rows.leaf_spaces(space, rows.observation_name(space))
    if keys is None:
        return leaves
    if not isinstance(space, spaces.Dict) or not keys:
        raise UsageError(f"observation_keys={keys!r} must pick keys of a Dict, and the observations are {space}.")
    for key in keys:
        if key not in space.spaces:
            raise unknown("observation key", key, space.spaces)
    return {name: leaf for name, leaf in leaves.items() if any(f"{name}/".startswith(f"{key}/") for key in keys)}
