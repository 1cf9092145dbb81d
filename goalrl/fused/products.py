"""Products of matrices, worked out in tiles whose sums stay in the processor's registers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from goalrl.fused import arrays
from goalrl.fused.assembler import REGISTERS, WIDTH, Array, Assembler, Cell, Index, Mask, Vector, Whole, kernel
from goalrl.fused.trace import View, current

_PANEL = REGISTERS // 8 * WIDTH
_MOST_SUMS = REGISTERS * 3 // 4
_MOST_ROWS = 9
"""Each takes a register for its address."""
Columns = list[tuple[Whole, Mask]]
"""Where each vector of a tile's row starts, and its mask."""


class Tile(NamedTuple):
    rows: int
    vectors: int
    is_ragged: bool
    """If so, one tile with a short last vector spans the width."""

    def columns(self, code: Assembler, width: Whole) -> Iterator[Columns]:
        last = code.first_lanes(width - (self.vectors - 1) * WIDTH) if self.is_ragged else None
        for column in code.range(0, width, self.vectors * WIDTH):
            yield [(column + number * WIDTH, mask) for number, mask in enumerate([None] * (self.vectors - 1) + [last])]

    def rows_from(self, top: Whole, height: Whole) -> list[Whole]:
        """Past the last row, that row is worked out again."""
        return [(top + number).at_most(height - 1) for number in range(self.rows)]


def panels(height: int, width: int) -> Iterator[tuple[Tile, slice]]:
    """The parts of a result's width, and for each the tallest tile that works out few rows twice."""
    whole = width - width % _PANEL
    for start, stop in ((0, whole), (whole, width)):
        if start < stop:
            vectors = math.ceil(min(stop - start, _PANEL) / WIDTH)
            most = min(_MOST_SUMS // vectors, _MOST_ROWS)
            rows = min(most, most - 1, most - 2, key=lambda count: -height % count * 16 // height)
            yield Tile(1 if height < 3 else rows, vectors, (stop - start) % WIDTH > 0), slice(start, stop)


def read(array: Array, columns: Columns, *index: Index) -> list[Vector]:
    return [array.get(*index, start, mask=mask) for start, mask in columns]


def write(array: Array, columns: Columns, vectors: Iterable[Vector], *index: Index) -> None:
    for vector, (start, mask) in zip(vectors, columns, strict=True):
        array.put(vector, *index, start, mask=mask)


def summed(
    code: Assembler,
    starts: Sequence[Sequence[Vector | float]],
    depth: Whole,
    factors: Callable[[Whole], tuple[Iterable[Vector], list[Vector]]],
    in_pairs: bool = False,
) -> list[list[Vector]]:
    """A tile. At each step along the depth, `factors` gives a number for each row and a vector for each column."""
    sums = [[Cell(code, value) for value in row] for row in starts]
    for inner in code.range(0, depth):
        scales, vectors = factors(inner)
        for cells, scale in zip(sums, scales, strict=True):
            for cell, vector in zip(cells, vectors, strict=True):
                cell.value = cell.value.plus_pairs(vector, scale) if in_pairs else cell.value + scale * vector
    return [[cell.value for cell in cells] for cells in sums]


@kernel
def multiply(code: Assembler, tile: Tile, in_pairs: bool) -> None:
    """`left @ right + bias`."""
    result, left, right, bias = code.array(2), code.array(2, None), code.array(2), code.array(1)
    height, width = result.shape

    def fill(rows: list[Whole], columns: Columns) -> None:
        def factors(inner: Whole) -> tuple[Iterable[Vector], list[Vector]]:
            return (left.one(row, inner) for row in rows), read(right, columns, inner)

        sums = summed(code, [read(bias, columns)] * tile.rows, left.shape[1], factors, in_pairs)
        for row, vectors in zip(rows, sums, strict=True):
            write(result, columns, vectors, row)

    for columns in tile.columns(code, width):
        for top in code.range(0, height, tile.rows):
            fill(tile.rows_from(top, height), columns)


def product(left: View, right: View, bias: View | None = None, *, in_bfloat16: bool = False) -> View:
    """Of two matrices. `in_bfloat16` rounds the factors, and leaves the sums in float32."""
    if in_pairs := in_bfloat16 and len(right.array) % 2 == 0:
        left, right = _paired(left, 1), _paired(right, 0)
    right = arrays.in_rows(right)
    (height, depth), width = left.array.shape, right.array.shape[1]
    result = arrays.empty((height, width))
    bias = bias or current().remember(("zeros", width), lambda: arrays.constant(np.zeros(width)))
    for tile, span in panels(height, width):
        first, *others = (arrays.viewed(view, view.array[..., span]) for view in (result, right, bias))
        cost = height * depth * tile.vectors * WIDTH * math.ceil((span.stop - span.start) / _PANEL)
        current().add(multiply(tile, in_pairs), [first, left, *others], by_rows=2, cost=cost)
    return result


def _paired(matrix: View, axis: int) -> View:
    """Half as long on that axis: in the place of each float stand two bfloat16, one from each half."""
    if matrix.array.strides[0] == 4 != matrix.array.strides[1]:
        return arrays.flipped(_paired(arrays.flipped(matrix), 1 - axis))
    halves = [arrays.viewed(matrix, half) for half in np.split(matrix.array, 2, axis)]
    return current().derive(("paired", axis), matrix, lambda: arrays.compute(Vector.paired_with, *halves))
