"""Functions of vectors, for elementwise kernels. Like the frameworks', they pass NaN on."""

import math

from goalrl.fused.assembler import Vector, select

_LOG_TWO_HIGH = 0.693359375
"""log(2) to so few bits that its multiples are exact."""


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """A power of two and a small number, with `exp(x) = power * (1 + small)`."""
    x = clip(x, -88.0, 89.0)
    twos = (select(x > -math.inf, x, 0.0) * (1 / math.log(2))).apply("rint")
    rest = x - twos * _LOG_TWO_HIGH - twos * (math.log(2) - _LOG_TWO_HIGH)
    series = rest * (1 / math.factorial(7))
    for order in range(6, 0, -1):
        series = (series + 1 / math.factorial(order)) * rest
    return twos.power_of_two(), series


def exp(x: Vector) -> Vector:
    power, small = _split_exp(x)
    return power * (1 + small)


def exp_less_one(x: Vector) -> Vector:
    """Exact near zero, too."""
    power, small = _split_exp(x)
    return power * small + (power - 1)


def clip(x: Vector, low: Vector | float, high: Vector | float) -> Vector:
    return select(x < low, low, select(x > high, high, x))


def maximum(first: Vector, second: Vector) -> Vector:
    return select(first < second, second, first)


def tanh(x: Vector) -> Vector:
    grown = exp_less_one(2 * clip(x, -10.0, 10.0))
    return grown / (grown + 2)


def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


def silu_slope(x: Vector, silu: Vector) -> Vector:
    share = select(x.apply("fabs") < 1e-20, 0.5, silu / x)
    return share + silu * (1 - share)


def softplus(x: Vector) -> Vector:
    small = exp(-x.apply("fabs"))
    # Dividing by what was really added to 1 takes the rounding of that sum out again.
    added = (1 + small) - 1
    return select(x < 0, 0.0, x) + select(added > 0, (1 + small).apply("log") * small / added, small)


def flushed(x: Vector) -> Vector:
    """Zero in place of numbers so small that processors slow down on them."""
    return select(x.apply("fabs") < 1e-30, 0.0, x)
