"""Stand-ins for tensors, whose arithmetic is recorded, and the gradients of what is computed from them."""

import contextvars
import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from goalrl.fused import arrays
from goalrl.fused.assembler import select
from goalrl.fused.kernels import Formula
from goalrl.fused.products import product
from goalrl.fused.trace import Buffer, UnfitError, View, current

Result = TypeVar("Result")
Window = Callable[[np.ndarray], np.ndarray]
"""Gives a view of an array."""


class Patch(NamedTuple):
    """A gradient that is zero outside a window."""

    window: Window
    gradient: View


Pullback = Callable[[View], View | Patch]
"""From the gradient of a result to that of one of its sources."""


class Symbol:
    """Has the arithmetic, the slices and the shape that both frameworks' tensors have. Comparisons give 0 or 1."""

    __array_ufunc__ = None  # So that NumPy's numbers defer to the methods below.

    def __init__(self, view: View, *sources: tuple["Symbol", Pullback]) -> None:
        self.view = view
        self.shape: tuple[int, ...] = view.array.shape
        if (tape := _tape.get()) is not None and (followed := [each for each in sources if id(each[0]) in tape]):
            tape[id(self)] = (self, followed)

    def __getitem__(self, key: object) -> "Symbol":
        parts = key if isinstance(key, tuple) else (key,)
        if not all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts):
            raise UnfitError("it indexes a tensor by something other than numbers and slices")
        return self.through(operator.itemgetter(parts if ... in parts else (*parts, ...)))

    def through(self, window: Window) -> "Symbol":
        return Symbol(arrays.viewed(self.view, window(self.view.array)), (self, lambda g: Patch(window, g)))

    def __add__(self, other: "Operand") -> "Symbol":
        return apply(operator.add, [self, other], None, None)

    def __sub__(self, other: "Operand") -> "Symbol":
        return apply(operator.sub, [self, other], None, lambda g: -g)

    def __mul__(self, other: "Operand") -> "Symbol":
        return apply(operator.mul, [self, other], lambda g, b: g * b, lambda g, a: g * a)

    def __truediv__(self, other: "Operand") -> "Symbol":
        return apply(operator.truediv, [self, other], lambda g, b: g / b, lambda g, b, y: -g * y / b)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: "Operand") -> "Symbol":
        return symbol(other) - self

    def __rtruediv__(self, other: "Operand") -> "Symbol":
        return symbol(other) / self

    def __neg__(self) -> "Symbol":
        return apply(operator.neg, [self], lambda g: -g)

    def __pow__(self, exponent: float) -> "Symbol":
        if exponent == 2:
            return self * self
        return apply(lambda a, b: a.apply("pow", b), [self, exponent], lambda g, a, b: g * b * a.apply("pow", b - 1))

    def __matmul__(self, other: "Symbol") -> "Symbol":
        if len(self.shape) != 2 or len(other.shape) != 2 or self.shape[1] != other.shape[0]:
            raise UnfitError(f"it multiplies {self.shape} by {other.shape}, which are not two matrices that fit")
        return Symbol(
            product(self.view, other.view),
            (self, lambda g: product(g, arrays.flipped(other.view))),
            (other, lambda g: product(arrays.flipped(self.view), g)),
        )

    def __lt__(self, other: "Operand") -> "Symbol":
        return apply(lambda a, b: select(a < b, 1.0, 0.0), [self, other])

    def __le__(self, other: "Operand") -> "Symbol":
        return apply(lambda a, b: select(a <= b, 1.0, 0.0), [self, other])

    def __gt__(self, other: "Operand") -> "Symbol":
        return symbol(other) < self

    def __ge__(self, other: "Operand") -> "Symbol":
        return symbol(other) <= self

    def _refuse(self, *_: object) -> NoReturn:
        raise UnfitError("it needs a tensor's value in Python, or tests tensors for equality")

    __bool__ = __float__ = __int__ = __array__ = __eq__ = __ne__ = _refuse


Operand = Symbol | float
_tape: contextvars.ContextVar[dict[int, tuple[Symbol, list[tuple[Symbol, Pullback]]]] | None]
_tape = contextvars.ContextVar("tape", default=None)
"""While a loss is computed: by id, each symbol that depends on a watched one, with its sources."""


def symbol(value: object) -> Symbol:
    if isinstance(value, Symbol):
        return value
    if not isinstance(value, int | float | np.number | np.ndarray):
        raise UnfitError(f"it computes with a {type(value).__name__} of its own")
    return Symbol(arrays.constant(value))


def variable(native: object) -> Symbol:
    """The symbol of a framework's variable: the same one throughout a trace."""
    trace = current()
    if id(native) not in trace.variables:
        array = trace.memory.share(native)
        trace.variables[id(native)] = Symbol(View(Buffer(array, pinned=True), array))
    return cast(Symbol, trace.variables[id(native)])


def apply(formula: Formula, operands: Sequence[Operand], *slopes: Formula | None) -> Symbol:
    """An elementwise function. Each of `slopes` gives an operand's gradient; None passes the result's on.

    A slope takes what it names: the result's gradient `g`, the result `y`, and the operands `a`, `b` and `c`.
    """
    sources = list(map(symbol, operands))
    result = arrays.compute(formula, *(source.view for source in sources))

    def pullback(source: Symbol, slope: Formula | None) -> Pullback:
        def pull(gradient: View) -> View:
            if slope is not None:
                known = {"g": gradient, "y": result, **dict(zip("abc", (each.view for each in sources), strict=False))}
                names = slope.__code__.co_varnames[: slope.__code__.co_argcount]
                gradient = arrays.compute(slope, *(known[name] for name in names))
            return summed_to(gradient, source.shape)

        return pull

    return Symbol(result, *((source, pullback(source, slope)) for source, slope in zip(sources, slopes, strict=False)))


def summed_to(gradient: View, shape: tuple[int, ...]) -> View:
    """Undo the broadcasting of `shape`."""
    padded = (1,) * (gradient.array.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return arrays.reshaped(arrays.reduce(gradient, axes, operator.add, 0.0), shape)


def differentiate(
    loss: Callable[[], tuple[Symbol, Result]], watched: Sequence[Symbol]
) -> tuple[tuple[Symbol, Result], list[Symbol | None]]:
    """What `loss` gives, and the gradient of its first part for each of `watched` that it depends on."""
    tape: dict[int, tuple[Symbol, list[tuple[Symbol, Pullback]]]] = {id(each): (each, []) for each in watched}
    context = contextvars.copy_context()
    context.run(_tape.set, tape)
    result = context.run(loss)
    parts: dict[int, list[View | Patch]] = {id(result[0]): [arrays.constant(1.0)]}
    totals: dict[int, View] = {}
    for key, (node, sources) in reversed(tape.items()):
        if key in parts:
            totals[key] = _total(parts.pop(key), node.shape)
            for source, pullback in sources:
                parts.setdefault(id(source), []).append(pullback(totals[key]))
    return result, [Symbol(totals[id(each)]) if id(each) in totals else None for each in watched]


def _total(parts: list[View | Patch], shape: tuple[int, ...]) -> View:
    if len(whole := [part for part in parts if isinstance(part, View)]) == len(parts):
        return functools.reduce(functools.partial(arrays.compute, operator.add), whole)
    total = arrays.zeros(shape)
    for part in parts:
        window = arrays.viewed(total, part.window(total.array)) if isinstance(part, Patch) else total
        arrays.fill(operator.add, [window], [window, part.gradient if isinstance(part, Patch) else part])
    return total
