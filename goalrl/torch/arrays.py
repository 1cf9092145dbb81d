"""Tensors that answer NumPy's own functions, so that PyTorch can trace code that was written for arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from goalrl import trees
from goalrl.errors import UsageError
from goalrl.maths.interface import Axis
from goalrl.traceable import Traced


class Trace:
    """What the arrays of one trace share. With `float32`, that type stands in for float64."""

    def __init__(self, *, float32: bool) -> None:
        self.float32 = float32
        self._constants: dict[int, tuple[object, Tensor]] = {}

    def kind(self, dtype: DTypeLike) -> torch.dtype:
        name = np.dtype(dtype).name
        return getattr(torch, "float32" if self.float32 and name == "float64" else name)

    def tensor(self, value: object, dtype: DTypeLike | None = None) -> Tensor:
        """A constant that is used twice is stored once."""
        if isinstance(value, Array):
            return value.tensor if dtype is None or value.dtype == dtype else value.tensor.to(self.kind(dtype))
        array = np.asarray(value, dtype)
        if id(array) not in self._constants:
            stored = array.astype(np.float32) if self.kind(array.dtype) == torch.float32 else array
            self._constants[id(array)] = array, torch.tensor(stored.copy())
        return self._constants[id(array)][1]

    def alike(self, values: Sequence[object], dtype: DTypeLike | None = None) -> list[Tensor]:
        """In the type that NumPy would give them together."""
        kinds = (value if type(value) in (int, float) else _dtype(value) for value in values)
        dtype = np.result_type(*kinds) if dtype is None else dtype  # type: ignore[arg-type]
        return [self.tensor(value, dtype) for value in values]


def _dtype(value: object) -> np.dtype:
    return value.dtype if isinstance(value, Array) else np.asarray(value).dtype


class Array(Traced, np.lib.mixins.NDArrayOperatorsMixin):
    """Its types follow NumPy's rules. Its first axis may have an unknown length."""

    def __init__(self, tensor: Tensor, trace: Trace) -> None:
        self.tensor, self.trace = tensor, trace

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(str(self.tensor.dtype).removeprefix("torch."))

    @property
    def T(self) -> "Array":
        return self.transpose()

    def call(self, function: Callable[..., object], *arrays: object) -> Any:
        return trees.map_leaves(self._with, function(*map(self.trace.tensor, arrays)))

    def astype(self, dtype: DTypeLike, **options: object) -> "Array":
        return self._with(self.trace.tensor(self, dtype).clone())

    def reshape(self, *shape: Any) -> "Array":
        return self._with(self.tensor.reshape(*shape))

    def transpose(self, *axes: Any) -> "Array":
        return self._with(self.tensor.permute(*axes or reversed(range(self.ndim))))

    def __getattr__(self, name: str) -> Callable[..., "Array"]:
        """Other methods are the functions of the same name."""
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        return lambda *arguments, **options: self._apply(name, (self, *arguments), options)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: object) -> "Array":
        return self._with(self.tensor[self._key(key)])

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        if isinstance(key, Array) and key.dtype == np.bool_ and np.ndim(value) == 0:
            self.tensor.copy_(_where(self.trace, key[(..., *[None] * (self.ndim - key.ndim))], value, self))
        else:
            self.tensor[self._key(key)] = self.trace.tensor(value, self.dtype)

    def _needs_values(self, *arguments: object, **options: object) -> Any:
        raise UsageError(
            "It needs an array's values in Python, as `if`, `float` and `np.array` do. Use `np.where` and `.copy()`."
        )

    __bool__ = __int__ = __index__ = __float__ = __array__ = _needs_values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, out: Any = None, dtype: Any = None) -> Any:
        if method != "__call__" or ufunc.__name__ not in _UFUNCS:
            raise UsageError(f"np.{ufunc.__name__}{f'.{method}' * (method != '__call__')} has no form in ONNX here.")
        given = [type(each) if type(each) in (int, float) else _dtype(each) for each in inputs]
        kinds = [dtype] * len(inputs) if dtype else ufunc.resolve_dtypes((*given, None))[:-1]
        return self._give(_UFUNCS[ufunc.__name__](*map(self.trace.tensor, inputs, kinds)), out and out[0])

    def __array_function__(self, function: Callable[..., object], types: object, arguments: Any, options: Any) -> Any:
        if function.__name__ in ("shape", "ndim"):
            return getattr(self, function.__name__)
        return self._apply(function.__name__, arguments, options)

    def _apply(self, name: str, arguments: tuple[object, ...], options: dict[str, Any]) -> "Array":
        if name not in _FUNCTIONS:
            raise UsageError(f"NumPy's {name} has no form in ONNX here.")
        out = options.pop("out", None)
        return self._give(_FUNCTIONS[name](self.trace, *arguments, **options), out)

    def _give(self, tensor: Tensor, out: object) -> "Array":
        if out is None:
            return self._with(tensor)
        if not isinstance(out, Array):
            raise UsageError("It writes into an array that is the same at every step. Make it with np.zeros_like.")
        out.tensor.copy_(tensor)
        return out

    def _with(self, tensor: Tensor) -> "Array":
        return Array(tensor, self.trace)

    def _key(self, key: object) -> tuple[object, ...]:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Array) and part.dtype == np.bool_ for part in parts):
            raise UsageError("It picks rows by a mask, so its shapes depend on values. Use `np.where`.")
        return tuple(self._index(part) if isinstance(part, Array | np.ndarray | list) else part for part in parts)

    def _index(self, part: object) -> Tensor:
        return self.trace.tensor(np.flatnonzero(part) if _dtype(part) == np.bool_ else part, np.int64)  # type: ignore[arg-type]


_SAME_NAME = (
    "add subtract multiply negative matmul maximum minimum remainder floor_divide absolute sign square sqrt reciprocal "
    "exp log log1p expm1 sin cos tan tanh arcsin arccos arctan arctan2 floor ceil isnan isfinite not_equal less "
    "less_equal greater greater_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor"
)
_UFUNCS: dict[str, Callable[..., Tensor]] = {name: getattr(torch, name) for name in _SAME_NAME.split()} | {
    "divide": torch.true_divide,
    "power": torch.pow,
    "rint": torch.round,
    "equal": torch.eq,
    "invert": torch.bitwise_not,
}


def _where(trace: Trace, condition: object, chosen: object, other: object) -> Tensor:
    mask, (first, second) = trace.tensor(condition, bool), trace.alike([chosen, other])
    if first.dtype == torch.bool:  # ONNX Runtime selects among numbers only.
        return (mask & first) | (~mask & second)
    return torch.where(mask, first, second)


def _clip(trace: Trace, array: object, min: object = None, max: object = None) -> Tensor:
    bounds = {bound: limit for bound, limit in ((torch.maximum, min), (torch.minimum, max)) if limit is not None}
    values, *limits = trace.alike([array, *bounds.values()])
    for bound, limit in zip(bounds, limits, strict=True):
        values = bound(values, limit)
    return values


def _reduce(name: str, trace: Trace, array: Array, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Sums and means are taken in the result's type, and flags are ranked as numbers."""
    given, result = array.dtype, getattr(np, name)(np.zeros(1, array.dtype)).dtype
    tensor = trace.tensor(array, result if name in ("sum", "mean") else np.int32 if given == np.bool_ else given)
    axes = tuple(range(array.ndim)) if axis is None and not name.startswith("arg") else axis
    function = {"min": "amin", "max": "amax"}.get(name, name)
    return getattr(torch, function)(tensor, axes, keepdim=keepdims).to(trace.kind(result))


def _norm(trace: Trace, array: Array, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return np.sqrt((array * array).sum(axis, keepdims=keepdims)).tensor


def _full_like(
    trace: Trace, like: Array, value: object, dtype: DTypeLike | None = None, *, shape: Any = None
) -> Tensor:
    shape = like.shape if shape is None else shape if isinstance(shape, tuple | list) else (shape,)
    return trace.tensor(value, like.dtype if dtype is None else dtype).expand(shape).clone()


def _repeat(trace: Trace, array: Array, repeats: int, axis: int) -> Tensor:
    return torch.stack([array.tensor] * repeats, axis % array.ndim + 1).flatten(
        axis % array.ndim, axis % array.ndim + 1
    )


def _take_along_axis(trace: Trace, array: object, indices: object, axis: int = -1) -> Tensor:
    values, places = trace.tensor(array), trace.tensor(indices, np.int64)
    axis %= values.ndim
    around = list(torch.broadcast_shapes(values.select(axis, 0).shape, places.select(axis, 0).shape))
    values, places = (each.expand([*around[:axis], -1, *around[axis:]]) for each in (values, places))
    return values.gather(axis, places)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    name: functools.partial(_reduce, name) for name in ("sum", "mean", "min", "max", "any", "all", "argmin", "argmax")
} | {
    "argsort": lambda trace, x, axis=-1, **_: x.tensor.sort(axis).indices,
    "broadcast_to": lambda trace, x, shape: x.tensor.expand(shape),
    "clip": _clip,
    "concatenate": lambda trace, parts, axis=0, dtype=None: torch.cat(trace.alike(parts, dtype), axis),
    "copy": lambda trace, x: x.tensor.clone(),
    "cumsum": lambda trace, x, axis: x.tensor.cumsum(axis),
    "einsum": lambda trace, formula, *parts: torch.einsum(formula, *trace.alike(parts)),
    "empty_like": lambda trace, x, dtype=None, shape=None: _full_like(trace, x, 0, dtype, shape=shape),
    "expand_dims": lambda trace, x, axis: x.tensor.unsqueeze(axis),
    "full_like": _full_like,
    "moveaxis": lambda trace, x, source, destination: x.tensor.movedim(source, destination),
    "norm": _norm,
    "ones_like": lambda trace, x, dtype=None, shape=None: _full_like(trace, x, 1, dtype, shape=shape),
    "repeat": _repeat,
    "reshape": lambda trace, x, shape: x.tensor.reshape(shape),
    "round": lambda trace, x: x.tensor.round(),
    "sort": lambda trace, x, axis=-1, **_: x.tensor.sort(axis).values,
    "squeeze": lambda trace, x, axis: x.tensor.squeeze(axis),
    "stack": lambda trace, parts, axis=0, dtype=None: torch.stack(trace.alike(parts, dtype), axis),
    "swapaxes": lambda trace, x, axis1, axis2: x.tensor.transpose(axis1, axis2),
    "take": lambda trace, x, indices, axis: x[(*[slice(None)] * (axis % x.ndim), indices)].tensor,
    "take_along_axis": _take_along_axis,
    "tile": lambda trace, x, reps: x.tensor.tile(np.atleast_1d(reps).tolist()),
    "transpose": lambda trace, x, axes=(): x.transpose(*axes).tensor,
    "where": _where,
    "zeros_like": lambda trace, x, dtype=None, shape=None: _full_like(trace, x, 0, dtype, shape=shape),
}
"""By NumPy's name. Each takes the trace, and then NumPy's arguments."""
