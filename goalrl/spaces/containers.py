"""Spaces made of other spaces, and the conversion that they apply to their parts."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import DTypeLike

from goalrl.errors import UsageError, unknown
from goalrl.rows import leaf_spaces
from goalrl.spaces.base import Flattenable, subject
from goalrl.spaces.leaves import Box, Discrete, Image, MultiBinary, MultiDiscrete


class Container(Flattenable[dict]):
    """A space whose parts flatten side by side. Its stacks are dicts, by key or by index."""

    @property
    @abstractmethod
    def _parts(self) -> Mapping:
        """The spaces inside, in order."""

    @abstractmethod
    def _check_structure(self, value: object, name: str) -> None:
        """Refuse one value, or a stack, that lacks a part."""

    @abstractmethod
    def _is_stacked(self, values: object) -> bool:
        """Whether `values` holds a batch for each part, and not a value for each row."""

    @abstractmethod
    def _gather(self, parts: Iterable[object]) -> dict | tuple:
        """One value from its parts, given in order."""

    @property
    def flat_dim(self) -> int:
        return sum(part.flat_dim for part in self._parts.values())

    def _stack_one(self, value: Any, name: str) -> dict:
        self._check_structure(value, name)
        return {key: part._stack_one(value[key], _path(name, key)) for key, part in self._parts.items()}

    def _stack(self, values: Any, name: str) -> dict:
        if self._is_stacked(values):
            self._check_structure(values, name)
        elif not hasattr(values, "__len__") or isinstance(values, Mapping):
            raise UsageError(f"{subject(name)} must be a batch of {self}, not {values!r:.80}.")
        elif not len(values) or self._is_flat_row(values[0]):
            return self._decode(self._as_flat(values, name, batched=True), name)
        else:
            for value in values:
                self._check_structure(value, name)
            values = {key: [value[key] for value in values] for key in self._parts}
        stack = {key: part._stack(values[key], _path(name, key)) for key, part in self._parts.items()}
        lengths = {key: _length(part) for key, part in stack.items()}
        if len(set(lengths.values())) > 1:
            raise UsageError(f"{subject(name)} has parts with different numbers of rows: {lengths}.")
        return stack

    def _is_flat_row(self, row: object) -> bool:
        return not isinstance(row, Mapping)

    def _encode(self, stack: dict, name: str) -> np.ndarray:
        blocks = [part._encode(stack[key], _path(name, key)) for key, part in self._parts.items()]
        return np.concatenate(blocks, axis=1) if blocks else np.zeros((1, 0), np.float32)

    def _decode(self, flat: np.ndarray, name: str) -> dict:
        stack, start = {}, 0
        for key, part in self._parts.items():
            stack[key] = part._decode(flat[:, start : start + part.flat_dim], _path(name, key))
            start += part.flat_dim
        return stack

    def _unstack(self, stack: dict) -> list:
        columns = [part._unstack(stack[key]) for key, part in self._parts.items()]
        return [self._gather(parts) for parts in zip(*columns, strict=True)]


class Dict(gymnasium.spaces.Dict, Container):
    """Named spaces. Values are found by name, and flatten in the space's order."""

    def __init__(self, spaces: Any = None, seed: int | np.random.Generator | None = None, **named: Any) -> None:
        if isinstance(spaces, gymnasium.spaces.Dict):
            spaces = list(spaces.items())
        if isinstance(spaces, dict):
            # The type is kept because gymnasium sorts a dict's keys, but not an OrderedDict's.
            spaces = spaces.copy()
            spaces.update({key: from_gym(space) for key, space in spaces.items()})
        elif spaces is not None:
            spaces = [(key, from_gym(space)) for key, space in dict(spaces).items()]
        options: dict[str, Any] = {"sort_keys": named.pop("sort_keys")} if "sort_keys" in named else {}
        super().__init__(spaces, seed, **options, **{key: from_gym(space) for key, space in named.items()})

    def __setitem__(self, key: str, value: object) -> None:
        super().__setitem__(key, from_gym(value))

    def flat_dim_with_keys(self, keys: Iterable[str]) -> int:
        """The length of a value flattened with only these keys."""
        return self._narrow(keys).flat_dim

    def flatten_with_keys(self, x: Mapping[str, object], keys: Iterable[str]) -> np.ndarray:
        """Flatten only these keys, in the space's order and not in theirs."""
        return self._narrow(keys).flatten(x)

    def unflatten_with_keys(self, x: object, keys: Iterable[str]) -> dict[str, Any]:
        """Undo `flatten_with_keys`."""
        return self._narrow(keys).unflatten(x)

    def _narrow(self, keys: Iterable[str]) -> "Dict":
        wanted = [keys] if isinstance(keys, str) else list(keys)
        for key in wanted:
            if key not in self.spaces:
                raise unknown("key", key, map(str, self.spaces))
        return Dict([(key, space) for key, space in self.spaces.items() if key in wanted])

    @property
    def _parts(self) -> Mapping:
        return self.spaces

    def _check_structure(self, value: object, name: str) -> None:
        if not isinstance(value, Mapping):
            raise UsageError(f"{subject(name)} must be a dict with the keys {list(self.spaces)}, not {value!r:.80}.")
        for key in self.spaces:
            if key not in value:
                raise UsageError(f"{_path(name, key)!r} is missing from a dict with the keys {list(value)}.")

    def _is_stacked(self, values: object) -> bool:
        return isinstance(values, Mapping)

    def _gather(self, parts: Iterable[object]) -> dict:
        return dict(zip(self.spaces, parts, strict=True))


class Tuple(gymnasium.spaces.Tuple, Container):
    """A fixed sequence of spaces. A batch is a list of tuples, or a tuple with a batch for each part."""

    def __init__(self, spaces: Iterable[object], seed: int | np.random.Generator | None = None) -> None:
        super().__init__([from_gym(space) for space in spaces], seed)

    @property
    def _parts(self) -> Mapping:
        return dict(enumerate(self.spaces))

    def _check_structure(self, value: object, name: str) -> None:
        if not isinstance(value, Sequence | np.ndarray) or len(value) != len(self.spaces):
            raise UsageError(f"{subject(name)} must have {len(self.spaces)} parts, not be {value!r:.80}.")

    def _is_stacked(self, values: object) -> bool:
        return isinstance(values, tuple) and not all(isinstance(value, tuple) for value in values)

    def _is_flat_row(self, row: object) -> bool:
        if isinstance(row, list):
            return len(row) != len(self.spaces) and len(row) == self.flat_dim
        return isinstance(row, np.ndarray) and row.dtype != object and row.shape == (self.flat_dim,)

    def _gather(self, parts: Iterable[object]) -> tuple:
        return tuple(parts)


def from_gym(space: Any, *, is_image: bool | None = None) -> Any:
    """Convert a space of gymnasium, gym or akro, keeping its dtypes and its order of keys.

    A uint8 Box from 0 to 255 with two or three axes becomes an `Image`; `is_image` overrules that guess.
    """
    if isinstance(space, Flattenable) and is_image is None:
        return space
    # By name, because importing akro to ask it would load TensorFlow.
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Space" in kinds:
        if "Box" in kinds:
            return _convert_box(space, True if is_image is None and "Image" in kinds else is_image)
        if "Discrete" in kinds:
            return make_discrete(space.n, getattr(space, "start", 0), space.dtype)
        if "MultiDiscrete" in kinds:
            return MultiDiscrete(space.nvec, dtype=space.dtype, start=getattr(space, "start", None))
        if "MultiBinary" in kinds:
            return MultiBinary(space.n)
        leaf_spaces(space, "")  # Refuses one that is nested too deeply to convert.
        if "Dict" in kinds:
            return Dict(list(space.spaces.items()))
        if "Tuple" in kinds:
            return Tuple(space.spaces)
    raise UsageError(
        f"goalrl cannot use {space!r:.80} as a space. Use Box, Discrete, MultiDiscrete or MultiBinary, "
        "or a Dict or Tuple of them."
    )


def make_discrete(n: int, start: int, dtype: DTypeLike) -> Discrete:
    """A Discrete space, on versions of gymnasium with and without its `dtype` argument."""
    options: dict[str, Any] = {} if np.dtype(dtype) == np.int64 else {"dtype": dtype}
    return Discrete(int(n), start=int(start), **options)


def _convert_box(space: gymnasium.spaces.Box, is_image: bool | None) -> Box:
    pixels = bool((space.low == 0).all() and (space.high == 255).all())
    if is_image and not pixels:
        raise UsageError(f"An Image runs from 0 to 255, and {space} does not. Leave is_image out.")
    if is_image or (is_image is None and pixels and space.dtype == np.uint8 and len(space.shape) in (2, 3)):
        return Image(space.shape)
    box = Box(space.low, space.high, space.shape, space.dtype)
    # Whole-number bounds cannot show that they were given as infinite.
    box.bounded_below, box.bounded_above = space.bounded_below, space.bounded_above
    return box


def _path(name: str, key: object) -> str:
    return f"{name}/{key}" if name else str(key)


def _length(stack: dict | np.ndarray) -> int:
    return _length(next(iter(stack.values()))) if isinstance(stack, dict) else len(stack)
