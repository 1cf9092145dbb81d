"""A trace made ready to run: unused steps dropped, memory reused, and the work dealt to lanes.

The steps are grouped into *phases*. Within one, each *lane* touches nothing that another lane writes, so any thread may
take any lane, and the result is the same to the bit. The first phases only read the variables, so a run can be paused
after them while others read those too.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from goalrl.fused.trace import Buffer, Step, aligned

_LEAST_COST_OF_A_LANE = 8_000_000
"""About a tenth of a millisecond. Waking a thread for less gains nothing."""
_FEWEST_ROWS_OF_A_LANE = 8


class _Touch(NamedTuple):
    block: int
    """The address of the memory that these bytes lie in."""
    start: int
    stop: int
    writes: bool


class _Call(NamedTuple):
    words: list[int]
    touches: list[_Touch]
    cost: int


class _Phase:
    def __init__(self, lanes: int) -> None:
        self.calls: list[list[_Call]] = [[] for _ in range(lanes)]
        self.costs = [0] * lanes
        self._spans: dict[int, dict[tuple[int, bool], tuple[int, int]]] = collections.defaultdict(dict)

    def allows(self, lane: int, call: _Call) -> bool:
        return not any(
            other != lane and (writes or touch.writes) and touch.start < stop and start < touch.stop
            for touch in call.touches
            for (other, writes), (start, stop) in self._spans[touch.block].items()
        )

    def add(self, lane: int, call: _Call) -> None:
        self.calls[lane].append(call)
        self.costs[lane] += call.cost
        for block, start, stop, writes in call.touches:
            known = self._spans[block].get((lane, writes), (start, stop))
            self._spans[block][lane, writes] = min(start, known[0]), max(stop, known[1])


class Program:
    """At `address` is what `thread_pool` reads, a cache line for each: the run's number, the phases that may be begun
    and the count of lanes; then for every phase, how many lanes are done; and for each of its lanes, its last run and
    its calls' span.
    """

    def __init__(self, steps: Sequence[Step], threads: int) -> None:
        steps = _needed(steps)
        self.cost = sum(step.cost for step in steps)
        self.lanes = max(1, min(threads, self.cost // _LEAST_COST_OF_A_LANE))
        self._places = _place(steps)
        reading = list(itertools.takewhile(lambda step: not _writes_pinned(step), steps))
        phases = self._deal(reading)
        self._reading_phases = len(phases)
        phases += self._deal(steps[len(reading) :])
        self._phases = len(phases)

        calls = [call.words for phase in phases for lane in phase.calls for call in lane]
        self._words = np.array([word for words in calls for word in words], np.int64)
        lengths = np.array([len(words) for words in calls], np.int64)
        self._calls = self._words.ctypes.data + 8 * (lengths.cumsum() - lengths)
        counts = np.array([[len(lane) for lane in phase.calls] for phase in phases])
        stops = self._calls.ctypes.data + 8 * counts.cumsum().reshape(counts.shape)
        lines = aligned(16 * (1 + len(phases) * (1 + self.lanes))).view(np.int64).reshape(-1, 8)
        lines[...] = 0
        lines[0, 1:3] = len(phases), self.lanes
        spans = lines[1:].reshape(len(phases), -1, 8)[:, 1:]
        spans[..., 1], spans[..., 2] = stops - 8 * counts, stops
        self._lines, self.address = lines, lines.ctypes.data
        self._places = {place: place for place in self._places.values()}  # The memory in use, and no more.
        self.size = sum(place.array.nbytes for place in self._places)

    def allow(self, *, writing: bool) -> None:
        """Whether a run may go on to the phases that change variables."""
        self._lines[0, 1] = self._phases if writing else self._reading_phases

    def _deal(self, steps: Iterable[Step]) -> list[_Phase]:
        phases = [_Phase(self.lanes)]
        for step in steps:
            pieces = self._pieces(step)
            if len(pieces) > 1:
                if not all(phases[-1].allows(*piece) for piece in enumerate(pieces)):
                    phases.append(_Phase(self.lanes))
                for lane, piece in enumerate(pieces):
                    phases[-1].add(lane, piece)
                continue
            by_load = sorted(range(self.lanes), key=phases[-1].costs.__getitem__)
            if (lane := next((lane for lane in by_load if phases[-1].allows(lane, pieces[0])), -1)) < 0:
                phases.append(_Phase(self.lanes))
            phases[-1].add(max(lane, 0), pieces[0])
        return phases

    def _pieces(self, step: Step) -> list[_Call]:
        """One for each lane if the step can be cut by rows, or else the whole."""
        rows, trial = len(step.operands[0].array), _Phase(self.lanes)
        if self.lanes > 1 and step.by_rows and rows >= self.lanes * _FEWEST_ROWS_OF_A_LANE:
            for lane in range(self.lanes):
                piece = self._call(step, slice(rows * lane // self.lanes, rows * (lane + 1) // self.lanes), self.lanes)
                if not trial.allows(lane, piece):
                    break
                trial.add(lane, piece)
            else:
                return [calls[0] for calls in trial.calls]
        return [self._call(step, slice(None), 1)]

    def _call(self, step: Step, rows: slice, pieces: int) -> _Call:
        words, touches = [step.kernel], []
        for number, (buffer, array) in enumerate(step.operands):
            array, block = array[rows] if number < step.by_rows else array, self._places[buffer].address
            start = block + array.ctypes.data - buffer.address
            words += [start, *array.shape, *array.strides]
            if self.lanes > 1:
                reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
                low, high = sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)
                touches.append(_Touch(block, start + low, start + high + 4, number < step.outputs))
        return _Call(words, touches, step.cost // pieces)


def _writes_pinned(step: Step) -> bool:
    return any(view.buffer.pinned for view in step.operands[: step.outputs])


def _needed(steps: Sequence[Step]) -> list[Step]:
    """Those that lead to a result or to a variable, which are pinned."""
    kept: list[Step] = []
    wanted: set[Buffer] = set()
    for step in reversed(steps):
        if _writes_pinned(step) or any(view.buffer in wanted for view in step.operands[: step.outputs]):
            kept.append(step)
            wanted.update(view.buffer for view in step.operands)
    return kept[::-1]


def _place(steps: Sequence[Step]) -> dict[Buffer, Buffer]:
    """Give each buffer the memory of its size that was freed last, which is likely to be in the cache still."""
    last_uses = {view.buffer: number for number, step in enumerate(steps) for view in step.operands}
    places: dict[Buffer, Buffer] = {}
    free: dict[int, list[Buffer]] = collections.defaultdict(list)
    for number, step in enumerate(steps):
        buffers = dict.fromkeys(view.buffer for view in step.operands)
        if step.in_place and not (output := step.operands[0].buffer).pinned and output not in places:
            spent = (each for each in buffers if each in places and last_uses[each] == number and not each.pinned)
            if source := next((each for each in spent if _lies_alike(step, each, output)), None):
                places[output] = places[source]
                del buffers[source]
        for buffer in buffers:
            if buffer not in places:
                spare = [] if buffer.pinned else free[buffer.array.size]
                places[buffer] = spare.pop() if spare else buffer
        for buffer in buffers:
            if last_uses[buffer] == number and not buffer.pinned:
                free[buffer.array.size].append(places[buffer])
    return places


def _lies_alike(step: Step, *buffers: Buffer) -> bool:
    """Whether the step's views of these buffers would all be the same, if the buffers were one."""
    views = (view for view in step.operands if view.buffer in buffers)
    return len({(each.array.size, array.ctypes.data - each.address, array.strides) for each, array in views}) == 1
