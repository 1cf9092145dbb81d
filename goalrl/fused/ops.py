"""The array functions that shared code may use, on symbols. They mirror `goalrl.torch.ops`."""

import math
import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import NoReturn

import numpy as np

from goalrl.fused import arrays, formulas
from goalrl.fused.assembler import select
from goalrl.fused.symbols import Operand, Pullback, Symbol, apply, symbol
from goalrl.fused.trace import UnfitError
from goalrl.maths.interface import Axis


def abs(x: Symbol) -> Symbol:
    return apply(lambda a: a.apply("fabs"), [x], lambda g, a: select(a > 0, g, select(a < 0, -g, 0.0)))


def exp(x: Symbol) -> Symbol:
    return apply(formulas.exp, [x], lambda g, y: g * y)


def log(x: Symbol) -> Symbol:
    return apply(lambda a: a.apply("log"), [x], lambda g, a: g / a)


def sqrt(x: Symbol) -> Symbol:
    return apply(lambda a: a.apply("sqrt"), [x], lambda g, y: 0.5 * g / y)


def lgamma(x: Symbol) -> NoReturn:
    raise UnfitError("it uses the gamma function")


digamma = lgamma


def tanh(x: Symbol) -> Symbol:
    return apply(formulas.tanh, [x], lambda g, y: g * (1 - y * y))


def sigmoid(x: Symbol) -> Symbol:
    return apply(formulas.sigmoid, [x], lambda g, y: g * y * (1 - y))


def relu(x: Symbol) -> Symbol:
    return apply(lambda a: select(a < 0, 0.0, a), [x], lambda g, y: select(y > 0, g, 0.0))


def elu(x: Symbol) -> Symbol:
    return apply(lambda a: select(a > 0, a, formulas.exp_less_one(a)), [x], lambda g, y: select(y > 0, g, g * (y + 1)))


def silu(x: Symbol) -> Symbol:
    return apply(lambda a: a * formulas.sigmoid(a), [x], lambda g, a, y: g * formulas.silu_slope(a, y))


def softplus(x: Symbol) -> Symbol:
    return apply(formulas.softplus, [x], lambda g, a: g * formulas.sigmoid(a))


def clip(x: Symbol, low: Operand, high: Operand) -> Symbol:
    return apply(
        formulas.clip,
        [x, low, high],
        lambda g, a, y: select(a.equals(y), g, 0.0),
        lambda g, a, b: select(a < b, g, 0.0),
        lambda g, a, c: select(a > c, g, 0.0),
    )


def where(condition: Symbol, chosen: Operand, other: Operand) -> Symbol:
    slopes = lambda g, c: select(c.equals(0.0), 0.0, g), lambda g, c: select(c.equals(0.0), g, 0.0)
    return apply(lambda a, b, c: select(c.equals(0.0), b, a), [chosen, other, condition], *slopes)


def minimum(first: Symbol, second: Symbol) -> Symbol:
    slopes = lambda g, a, b: select(a <= b, g, 0.0), lambda g, a, b: select(a <= b, 0.0, g)
    return apply(lambda a, b: select(a <= b, a, b), [first, second], *slopes)


def maximum(first: Symbol, second: Symbol) -> Symbol:
    return -minimum(-first, -second)


def reshape(x: Symbol, shape: Sequence[int]) -> Symbol:
    return Symbol(arrays.reshaped(x.view, shape), (x, lambda g: arrays.reshaped(g, x.shape)))


def transpose(x: Symbol, order: Sequence[int]) -> Symbol:
    result = arrays.viewed(x.view, x.view.array.transpose(order))
    return Symbol(result, (x, lambda g: arrays.viewed(g, g.array.transpose(np.argsort(order)))))


def concat(parts: Sequence[Symbol], axis: int = -1) -> Symbol:
    axis %= len(parts[0].shape)
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        raise ValueError(f"Tensors of the shapes {[part.shape for part in parts]} cannot be joined on axis {axis}.")
    stops = list(accumulate(part.shape[axis] for part in parts))
    result = arrays.empty((*parts[0].shape[:axis], stops[-1], *parts[0].shape[axis + 1 :]))

    def place(part: Symbol, stop: int) -> tuple[Symbol, Pullback]:
        key = (*[slice(None)] * axis, slice(stop - part.shape[axis], stop))
        arrays.copy(part.view, arrays.viewed(result, result.array[key]))
        return part, lambda g: arrays.viewed(g, g.array[key])

    return Symbol(result, *map(place, parts, stops))


def stack(parts: Sequence[Symbol], axis: int) -> Symbol:
    return concat([reshape(part, np.expand_dims(part.view.array, axis).shape) for part in parts], axis)


def unstack(x: Symbol, axis: int) -> list[Symbol]:
    return [x[(*[slice(None)] * (axis % len(x.shape)), index)] for index in range(x.shape[axis])]


def stop_gradient(x: Symbol) -> Symbol:
    return Symbol(x.view)


def _axes(x: Symbol, axis: Axis) -> tuple[int, ...]:
    return tuple(range(len(x.shape))) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, len(x.shape))


def sum(x: Symbol, axis: Axis = None) -> Symbol:
    axes = _axes(x, axis)
    result = arrays.reduce(x.view, axes, operator.add, 0.0)
    return Symbol(
        arrays.viewed(result, result.array.squeeze(axes)),
        (x, lambda g: arrays.viewed(g, np.broadcast_to(np.expand_dims(g.array, axes), x.shape))),
    )


def mean(x: Symbol, axis: Axis = None) -> Symbol:
    return sum(x, axis) / math.prod(x.shape[each] for each in _axes(x, axis))


def _as_last(x: Symbol, axis: int) -> Symbol:
    (moved,) = _axes(x, axis)
    return transpose(x, [*(each for each in range(len(x.shape)) if each != moved), moved])


def max(x: Symbol, axis: int = -1) -> Symbol:
    x = _as_last(x, axis)
    return sum(where(one_hot_argmax(x), x, 0.0), -1)


def min(x: Symbol, axis: int = -1) -> Symbol:
    return -max(-x, axis)


def logsumexp(x: Symbol, axis: int = -1) -> Symbol:
    x = _as_last(x, axis)
    shift = apply(lambda a: select(a.apply("fabs") < math.inf, a, 0.0), [_highest(x)])
    return log(sum(exp(x - shift), -1)) + shift[..., 0]


def _highest(x: Symbol) -> Symbol:
    """`[..., 1]`, with no gradient."""
    return Symbol(arrays.reduce(x.view, [len(x.shape) - 1], formulas.maximum, -math.inf))


def sort(x: Symbol) -> Symbol:
    """Rows are short, so each number's place is counted, with ties in their own order."""
    places = np.arange(x.shape[-1])
    before = apply(
        lambda a, b, c: select(a < b, 1.0, select(a.equals(b), c, 0.0)),
        [x[..., :, None], x[..., None, :], symbol(places[:, None] < places)],
    )
    ranks = sum(before, -2)[..., :, None]
    moved = apply(
        lambda a, b, c: select(b.equals(c), a, 0.0),
        [x[..., :, None], ranks, symbol(places)],
        lambda g, b, c: select(b.equals(c), g, 0.0),
    )
    return sum(moved, -2)


def log_softmax(x: Symbol) -> Symbol:
    shifted = x - _highest(x)
    return shifted - log(sum(exp(shifted), -1))[..., None]


def one_hot_argmax(x: Symbol) -> Symbol:
    countdown = symbol(np.arange(x.shape[-1], 0, -1))
    candidates = apply(lambda a, b, c: select(a < b, 0.0, c), [x, _highest(x), countdown])
    return candidates >= _highest(candidates)


def to_float(x: Symbol) -> Symbol:
    return x


def constant(values: np.ndarray, like: Symbol) -> Symbol:
    return symbol(np.asarray(values))
