"""The built-in layers and the steps of learning, on symbols."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from goalrl.fused import arrays, kernels, ops
from goalrl.fused.assembler import Vector
from goalrl.fused.convolutions import conv as conv
from goalrl.fused.formulas import exp_less_one, flushed
from goalrl.fused.products import product
from goalrl.fused.symbols import Symbol, apply, summed_to, symbol
from goalrl.fused.trace import UnfitError, View, current

_NARROWEST_IN_BFLOAT16 = 128
"""Inputs and outputs of a dense layer. With fewer, rounding the factors costs what their product saves."""


def _require_shapes(shape: tuple[int, ...], *weights: Symbol) -> None:
    """Kernels check no bounds."""
    if any(weight.shape != shape for weight in weights):
        raise UnfitError(f"one of its layers has weights of {[weight.shape for weight in weights]} in place of {shape}")


def dense(x: Symbol, weight: Symbol, bias: Symbol) -> Symbol:
    rows = ops.reshape(x, (-1, x.shape[-1]))
    _require_shapes((*bias.shape, rows.shape[1]), weight)
    narrow = current().bfloat16 and min(weight.shape) >= _NARROWEST_IN_BFLOAT16
    result = Symbol(
        product(rows.view, arrays.flipped(weight.view), bias.view, in_bfloat16=narrow),
        (rows, lambda g: product(g, weight.view, in_bfloat16=narrow)),
        (weight, lambda g: product(arrays.flipped(g), rows.view, in_bfloat16=narrow)),
        (bias, lambda g: summed_to(g, bias.shape)),
    )
    return ops.reshape(result, (*x.shape[:-1], weight.shape[0]))


def layer_norm(x: Symbol, weight: Symbol, bias: Symbol, *, eps: float = kernels.NORM_EPSILON) -> Symbol:
    if eps != kernels.NORM_EPSILON:
        raise UnfitError("one of its layers has an eps of its own")
    rows = ops.reshape(x, (-1, x.shape[-1]))
    _require_shapes(x.shape[-1:], weight, bias)
    result, standard, inverse = arrays.empty(rows.shape), arrays.empty(rows.shape), arrays.empty(rows.shape[:1])
    operands = result, standard, inverse, arrays.in_rows(rows.view), weight.view, bias.view
    current().add(kernels.layer_norm(), operands, outputs=3, by_rows=4, in_place=True)

    def pull(gradient: View) -> View:
        pulled = arrays.empty(rows.shape)
        operands = pulled, arrays.in_rows(gradient), standard, inverse, weight.view
        current().add(kernels.layer_norm_gradient(), operands, by_rows=4, in_place=True)
        return pulled

    normalized = Symbol(
        result,
        (rows, pull),
        (weight, lambda g: summed_to(arrays.compute(operator.mul, g, standard), weight.shape)),
        (bias, lambda g: summed_to(g, bias.shape)),
    )
    return ops.reshape(normalized, x.shape)


def embedding(ids: Symbol, weight: Symbol) -> Symbol:
    flat = arrays.in_rows(arrays.reshaped(ids.view, (-1,)))
    result = arrays.empty((math.prod(ids.shape), weight.shape[1]))
    current().add(kernels.look_up(False), [result, weight.view, flat])

    def pull(gradient: View) -> View:
        table = arrays.zeros(weight.shape)
        current().add(kernels.look_up(True), [table, arrays.in_rows(gradient), flat])
        return table

    return ops.reshape(Symbol(result, (weight, pull)), (*ids.shape, -1))


def append(x: Symbol, bias: Symbol) -> Symbol:
    return ops.concat([x, symbol(np.zeros((*x.shape[:-1], 1))) + bias])


def _gates(x: Symbol, weights: Sequence[Symbol], count: int) -> list[Symbol]:
    return ops.unstack(ops.reshape(dense(x, *weights), (x.shape[0], count, -1)), 1)


def gru_cell(x: Symbol, state: Symbol, *weights: Symbol) -> Symbol:
    from_input, from_state = _gates(x, weights[0::2], count=3), _gates(state, weights[1::2], count=3)
    reset, update = (ops.sigmoid(from_input[gate] + from_state[gate]) for gate in range(2))
    new = ops.tanh(from_input[2] + reset * from_state[2])
    return new + update * (state - new)


def lstm_cell(x: Symbol, state: Symbol, *weights: Symbol) -> Symbol:
    size = state.shape[-1] // 2
    sums = map(operator.add, _gates(x, weights[0::2], count=4), _gates(state[:, :size], weights[1::2], count=4))
    write, forget, content, read = sums
    cell = ops.sigmoid(forget) * state[:, size:] + ops.sigmoid(write) * ops.tanh(content)
    return ops.concat([ops.sigmoid(read) * ops.tanh(cell), cell])


def assign(targets: Sequence[Symbol], formula: Callable[..., Vector | tuple[Vector, ...]], *others: Symbol) -> None:
    """Replace variables by a formula of themselves and of `others`."""
    views = [target.view for target in targets]
    arrays.fill(formula, views, [*views, *(other.view for other in others)])


def polyak(target: Symbol, source: Symbol, rate: Symbol) -> None:
    assign([target], lambda old, new, share: old + share * (new - old), source, rate)


def adam(count: Symbol, parts: Iterable[Sequence[Symbol]], betas: tuple[float, float], epsilon: float) -> None:
    """One step. Each of `parts` is a weight, its two moments, its gradient and its rate."""

    def step(weight: Vector, mean: Vector, square: Vector, gradient: Vector, *numbers: Vector) -> tuple[Vector, ...]:
        rate, first, second, correction, floor = numbers
        mean = flushed(mean + first * (gradient - mean))
        square = flushed(square + second * (gradient * gradient - square))
        return weight - rate * correction * mean / (square.apply("sqrt") + floor), mean, square

    assign([count], lambda old: old + 1)
    first, second = (apply(lambda a: -exp_less_one(a), [count * math.log(beta)]) for beta in betas)
    root = ops.sqrt(second)
    numbers = symbol(1 - betas[0]), symbol(1 - betas[1]), root / first, epsilon * root
    for *state, gradient, rate in parts:
        assign(state, step, gradient, rate, *numbers)
