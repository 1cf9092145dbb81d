"""The record of a function's run on symbols: the kernels to call, in order, and on what."""

import contextvars
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np


class UnfitError(Exception):
    """The function needs something that only its framework can do. The message says what."""


class CompilerError(RuntimeError):
    """LLVM failed. That is no fault of the function's or of its framework's."""


class Memory(Protocol):
    """A back end's way to let kernels work on its variables in place."""

    def share(self, variable: object) -> np.ndarray:
        """An array that is the variable's own memory."""

    def refresh(self) -> bool:
        """Take in whatever the framework has assigned since. False if an array no longer stands for its variable."""


def aligned(size: int) -> np.ndarray:
    """Floats that start on a cache line. They take no memory until they are written."""
    spare = np.empty(size + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size]


class Buffer:
    """Memory. Unless it is `pinned`, `array` only lends its layout, and the program finds it a place."""

    def __init__(self, array: np.ndarray, *, pinned: bool = False) -> None:
        self.array, self.pinned, self.address = array, pinned, array.ctypes.data
        self.writes = 0


class View(NamedTuple):
    buffer: Buffer
    array: np.ndarray


class Step(NamedTuple):
    """One call of a kernel."""

    kernel: int
    operands: list[View]
    outputs: int
    """How many of the operands, from the first, are written."""
    by_rows: int
    """How many of them, from the first, may be cut along their first axis for threads to share the work."""
    cost: int
    """Roughly, in multiplications."""
    in_place: bool
    """Whether its first output may take the memory of an input that is laid out alike."""


class Trace:
    def __init__(self, memory: Memory, bfloat16: bool = False) -> None:
        self.memory, self.bfloat16 = memory, bfloat16
        self.steps: list[Step] = []
        self.variables: dict[int, object] = {}
        """The symbols of the framework's variables, by their ids."""
        self.remembered: dict[tuple[object, ...], View] = {}

    def add(
        self,
        kernel: int,
        operands: Iterable[View],
        outputs: int = 1,
        by_rows: int = 0,
        cost: int = 0,
        *,
        in_place: bool = False,
    ) -> None:
        views = list(operands)
        for view in views[:outputs]:
            view.buffer.writes += 1
        # Moving a float takes about as long as six multiplications in a product.
        cost = cost or 6 * sum(view.array.size for view in views)
        self.steps.append(Step(kernel, views, outputs, by_rows, cost, in_place))

    def remember(self, key: tuple[object, ...], make: Callable[[], View]) -> View:
        if key not in self.remembered:
            self.remembered[key] = make()
        return self.remembered[key]

    def derive(self, form: object, view: View, make: Callable[[], View]) -> View:
        """Another form of an array, made once for as long as the array does not change."""
        buffer, array = view
        return self.remember((form, buffer, buffer.writes, array.ctypes.data, array.shape, array.strides), make)


running: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)
"""The trace that is being recorded, if any."""


def current() -> Trace:
    if (trace := running.get()) is None:
        raise RuntimeError("A tensor of an update was kept and used after it. Give it back as a metric instead.")
    return trace
