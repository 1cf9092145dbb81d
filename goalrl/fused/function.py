"""A function of arrays, traced for each set of shapes and run as a program."""

import contextvars
import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from goalrl import trees
from goalrl.fused import arrays, thread_pool, trace
from goalrl.fused.program import Program
from goalrl.fused.symbols import Symbol, symbol
from goalrl.fused.trace import Memory
from goalrl.replay.checks import total_memory

Result = TypeVar("Result")
MOST_VARIANTS = 16
_MOST_IDLE_BYTES = 64 * 2**20
"""In programs for other shapes than the latest. Beside the run of a larger one, tracing it again costs little."""
_LEAST_COST_TO_POST = 4_000_000


def signature(tree: dict[str, object] | tuple[object, ...], found: list[np.ndarray]) -> tuple[object, ...]:
    """What a trace depends on: the arguments' structure, shapes and other values. `found` gets their arrays."""
    key: list[object] = [*tree] if isinstance(tree, dict) else []
    for part in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(part, np.ndarray):
            found.append(part)
            key.append(part.shape)
        else:
            key.append(signature(part, found) if isinstance(part, (dict, tuple)) else (None, part))
    return tuple(key)


class Pause:
    """Work that is begun under a pause changes no weight until the pause ends, or until its result is asked for."""

    def __init__(self) -> None:
        self._put_off: list[Callable[[], object]] = []

    def put_off(self, work: Callable[..., Result], *arguments: object) -> Callable[[], Result]:
        results: list[Result] = []

        def once() -> Result:
            if not results:
                results.append(work(*arguments))
            return results[0]

        self._put_off.append(once)
        return once

    def end(self) -> None:
        while self._put_off:
            self._put_off.pop(0)()


class _Variant(NamedTuple):
    program: Program
    memory: Memory
    inputs: list[np.ndarray]
    outputs: object
    workers: int


class Fused(Generic[Result]):
    """Takes and gives arrays, in dicts and tuples if need be. Arguments that are no arrays pick the variant.

    A call takes its variant out and puts it back at the end. So there is no lock: another thread traces its own, and
    after Ctrl-C or a fork, one that was in use is simply gone.
    """

    def __init__(
        self,
        function: Callable[..., object],
        new_memory: Callable[[], Memory],
        threads: int | None,
        bfloat16: bool = False,
    ) -> None:
        self._function, self._new_memory, self._bfloat16 = function, new_memory, bfloat16
        self._threads = threads or thread_pool.usual_threads()
        self._idle: dict[tuple[object, ...], list[_Variant]] = {}

    def start(self, *arguments: object, pause: Pause | None = None) -> Callable[[], Result]:
        """Begin the work. What this gives waits for the result: call it once, before anything else touches weights."""
        given: list[np.ndarray] = []
        key = signature(arguments, given)
        try:
            variant = self._idle[key].pop()
        except LookupError:
            variant = None
        if variant is None or not variant.memory.refresh():
            self._make_room([array.shape for array in given])
            variant = self._trace(arguments)
        program, _, inputs, outputs, workers = variant
        for place, array in zip(inputs, given, strict=True):
            place[...] = array
        if workers:
            thread_pool.start(program, workers, paused=pause is not None)
            wait: Callable[[], None] = functools.partial(thread_pool.finish, program)
            if pause:
                pause.put_off(thread_pool.resume, program, workers)
        elif pause:
            wait = pause.put_off(thread_pool.run_alone, program)
        else:
            thread_pool.run_alone(program)

        def result() -> Result:
            if workers or pause:
                wait()
            copies = _copied(outputs)
            self._idle.setdefault(key, []).append(variant)
            return copies  # type: ignore[return-value]

        return result

    def _make_room(self, shapes: list[tuple[int, ...]]) -> None:
        """Keep the newest variants that fit."""
        room = _MOST_IDLE_BYTES
        for count, (key, variants) in enumerate(reversed(self._idle.copy().items()), 1):
            size = sum(each.program.size for each in variants if [array.shape for array in each.inputs] != shapes)
            if count >= MOST_VARIANTS or size > room:
                self._idle.pop(key, None)
            else:
                room -= size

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

        def record() -> object:
            trace.running.set(recording)
            return trees.map_leaves(give, self._function(*trees.map_leaves(take, arguments)))

        recording = trace.Trace(self._new_memory(), self._bfloat16)
        outputs = contextvars.copy_context().run(record)  # Ctrl-C could skip a `finally` that ended the trace.
        program = Program(recording.steps, self._threads)
        if program.size > _MOST_IDLE_BYTES and program.size > (memory := total_memory()):  # None is written yet.
            raise MemoryError(f"It needs {program.size / 1e9:,.1f} GB of {memory / 1e9:,.1f}")
        worth_a_thread = self._threads > 1 and program.cost >= _LEAST_COST_TO_POST
        return _Variant(program, recording.memory, inputs, outputs, max(program.lanes - 1, worth_a_thread))


def _copied(tree: object) -> object:
    if type(tree) is dict:  # The usual case, without a call for each array.
        return {key: part.copy() if type(part) is np.ndarray else _copied(part) for key, part in tree.items()}
    return trees.map_leaves(np.ndarray.copy, tree)
