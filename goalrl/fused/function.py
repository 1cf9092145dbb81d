"""A function of arrays, traced for each set of shapes and run as a program."""

import threading
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from goalrl import trees
from goalrl.fused import arrays, crew, trace
from goalrl.fused.program import Program
from goalrl.fused.symbols import Symbol, symbol
from goalrl.fused.trace import Memory

Result = TypeVar("Result")
_MOST_VARIANTS = 16
_LEAST_COST_TO_POST = 4_000_000


def signature(tree: object) -> tuple[object, ...]:
    """What a trace depends on: the structure of the arguments, their arrays' shapes, and all else in them."""
    parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, tuple) else None
    if parts is None:
        return (tree,)
    shapes = [part.shape if isinstance(part, np.ndarray) else signature(part) for part in parts]
    return (*tree, *shapes) if isinstance(tree, dict) else tuple(shapes)


def _fill(tree: object, places: Iterator[np.ndarray]) -> None:
    for leaf in trees.leaves(tree):
        if isinstance(leaf, np.ndarray):
            next(places)[...] = leaf


class _Variant(NamedTuple):
    program: Program
    memory: Memory
    inputs: list[np.ndarray]
    outputs: object


class Fused(Generic[Result]):
    """Takes and gives arrays, in dicts and tuples if need be. Arguments that are no arrays pick the variant."""

    def __init__(self, function: Callable[..., object], new_memory: Callable[[], Memory], threads: int | None) -> None:
        self._function, self._new_memory = function, new_memory
        self._threads = threads or crew.usual_threads()
        self._variants: dict[tuple[object, ...], _Variant] = {}
        self.lock = threading.Lock()

    def start(self, *arguments: object) -> Callable[[], Result]:
        """Begin the work on other threads. What this gives waits for the result, and must be called before anything
        else touches the weights."""
        key = signature(arguments)
        variant = self._variants.get(key)
        if variant is None or not variant.memory.refresh():
            if len(self._variants) >= _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            variant = self._variants[key] = self._trace(arguments)
        program = variant.program
        _fill(arguments, iter(variant.inputs))
        worth_a_thread = self._threads > 1 and program.cost >= _LEAST_COST_TO_POST
        crew.start(program, max(program.lanes - 1, worth_a_thread))

        def result() -> Result:
            crew.finish(program)
            return trees.map_leaves(np.ndarray.copy, variant.outputs)

        return result

    def _trace(self, arguments: tuple[object, ...]) -> _Variant:
        inputs: list[np.ndarray] = []

        def take(leaf: object) -> object:
            if not isinstance(leaf, np.ndarray):
                return leaf
            view = arrays.empty(leaf.shape, pinned=True)
            inputs.append(view.array)
            return Symbol(view)

        def give(leaf: object) -> np.ndarray:
            view = symbol(leaf).view
            return arrays.copy(view, arrays.empty(view.array.shape, pinned=True)).array

        recording = trace.Trace(self._new_memory())
        token = trace.running.set(recording)
        try:
            outputs = trees.map_leaves(give, self._function(*trees.map_leaves(take, arguments)))
        finally:
            trace.running.reset(token)
        return _Variant(Program(recording.steps, self._threads), recording.memory, inputs, outputs)
