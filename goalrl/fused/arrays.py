"""Recording the kernels that compute arrays from arrays. Nothing here knows of gradients."""

import functools
import math
import types
from collections.abc import Sequence

import numpy as np

from goalrl.fused import kernels
from goalrl.fused.assembler import WIDTH
from goalrl.fused.kernels import Combine, Formula
from goalrl.fused.trace import Buffer, View, aligned, current

Shape = tuple[int, ...]


def empty(shape: Sequence[int], *, pinned: bool = False) -> View:
    buffer = Buffer(aligned(math.prod(shape)), pinned=pinned)
    return View(buffer, buffer.array.reshape(shape))


def constant(values: np.typing.ArrayLike) -> View:
    def make() -> View:
        view = empty(np.shape(values), pinned=True)
        view.array[...] = values
        return view

    return current().remember(("number", values), make) if isinstance(values, float | int) else make()


def viewed(view: View, array: np.ndarray) -> View:
    return View(view.buffer, array)


def flipped(matrix: View) -> View:
    return viewed(matrix, matrix.array.T)


def fill(formula: Formula, outputs: Sequence[View], inputs: Sequence[View]) -> None:
    """Write the formula's results, element by element. An output may be an input too."""
    shape, views = outputs[0].array.shape, [*outputs, *inputs]
    if not math.prod(shape):
        return
    layouts = [np.broadcast_to(view.array, shape).strides for view in views]
    # Axes that follow one another in every array count as one.
    axes: list[tuple[int, Shape]] = []
    for size, *strides in zip(shape, *layouts, strict=True):
        if size > 1:
            joins = bool(axes) and axes[-1][1] == tuple(stride * size for stride in strides)
            axes.append((size * axes.pop()[0] if joins else size, tuple(strides)))
    sizes, by_axis = zip(*(axes or [(1, (4,) * len(views))]), strict=True)
    operands = [
        viewed(view, np.lib.stride_tricks.as_strided(view.array, sizes, strides))
        for view, strides in zip(views, zip(*by_axis, strict=True), strict=True)
    ]
    steps = tuple({0: 0, 4: 1}.get(stride) for stride in by_axis[-1])
    variant = kernels.elementwise(_first_alike(formula), len(outputs), len(sizes), steps)
    current().add(variant, operands, len(outputs), by_rows=len(operands), in_place=True)


_formulas: dict[types.CodeType, Formula] = {}


def _first_alike(formula: Formula) -> Formula:
    """A lambda is a new object each time, and would be compiled anew. So a formula may hold no state."""
    return _formulas.setdefault(formula.__code__, formula) if isinstance(formula, types.FunctionType) else formula


def compute(formula: Formula, *inputs: View) -> View:
    result = empty(np.broadcast_shapes(*(view.array.shape for view in inputs)))
    fill(formula, [result], inputs)
    return result


def copy(source: View, target: View | None = None) -> View:
    target = target or empty(source.array.shape)
    shape = source.array.shape
    if len(shape) == 2 and min(shape) >= WIDTH and source.array.strides[0] == 4 == target.array.strides[1]:
        current().add(kernels.transpose(), [target, flipped(source)])
    else:
        fill(lambda x: x, [target], [source])
    return target


def zeros(shape: Shape) -> View:
    result = empty(shape)
    fill(lambda x: x, [result], [constant(0.0)])
    return result


def reshaped(view: View, shape: Sequence[int]) -> View:
    array = view.array.reshape(shape)
    return (
        viewed(view, array) if np.may_share_memory(array, view.array) or not array.size else reshaped(copy(view), shape)
    )


def in_rows(view: View) -> View:
    """With the last axis side by side in memory. A weight is copied once for as long as it does not change."""
    array = view.array
    if array.shape[-1] == 1 or array.strides[-1] == 4:
        return view
    return current().derive("in rows", view, functools.partial(copy, view))


def reduce(view: View, axes: Sequence[int], combine: Combine, neutral: float) -> View:
    """Combine along some axes, which stay with a length of 1."""
    shape = view.array.shape
    if not (long := sorted(axis for axis in axes if shape[axis] != 1)):
        return view
    first = last = long.pop()
    while long and math.prod(shape[long[-1] + 1 : first]) == 1:
        first = long.pop()
    outer, middle, inner = map(math.prod, (shape[:first], shape[first : last + 1], shape[last + 1 :]))
    result = empty((*shape[:first], *[1] * (last + 1 - first), *shape[last + 1 :]))
    kernel, tail = (kernels.reduce_rows, ()) if inner == 1 else (kernels.reduce_columns, (inner,))
    operands = reshaped(result, (outer, *tail)), in_rows(reshaped(view, (outer, middle, *tail)))
    current().add(kernel(combine, neutral), operands, by_rows=2)
    return reduce(result, long, combine, neutral)
