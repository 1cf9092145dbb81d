"""The kernels. Each lists the arrays that it writes first, and sums in an order that no number of threads changes."""

import operator
from collections.abc import Callable, Iterator

from goalrl.fused.assembler import WIDTH, Assembler, Cell, Vector, Whole, kernel

Formula = Callable[..., Vector | tuple[Vector, ...]]
Combine = Callable[[Vector, Vector], Vector]
NORM_EPSILON = 1e-5


def _nested(code: Assembler, sizes: list[Whole]) -> Iterator[tuple[Whole, ...]]:
    if not sizes:
        yield ()
        return
    for index in code.range(0, sizes[0]):
        for rest in _nested(code, sizes[1:]):
            yield index, *rest


@kernel
def elementwise(code: Assembler, formula: Formula, outputs: int, rank: int, steps: tuple[int | None, ...]) -> None:
    arrays = [code.array(rank, step) for step in steps]
    *outer, inner = arrays[0].shape
    for index in _nested(code, outer):
        for start, mask in code.vectors(inner):
            results = formula(*(array.get(*index, start, mask=mask) for array in arrays[outputs:]))
            for array, result in zip(arrays, results if isinstance(results, tuple) else (results,), strict=False):
                array.put(result, *index, start, mask=mask)


@kernel
def reduce_rows(code: Assembler, combine: Combine, neutral: float) -> None:
    """`[n]` from `[n, m]`."""
    result, x = code.array(1), code.array(2)
    for row in code.range(0, x.shape[0]):
        total = Cell(code, neutral)
        for start, mask in code.vectors(x.shape[1]):
            total.value = combine(total.value, x.get(row, start, mask=mask, beyond=neutral))
        result.put_one(total.value.fold(combine), row)


@kernel
def reduce_columns(code: Assembler, combine: Combine, neutral: float) -> None:
    """`[n, k]` from `[n, m, k]`."""
    result, x = code.array(2), code.array(3)
    for block in code.range(0, x.shape[0]):
        for start, mask in code.vectors(x.shape[2]):
            result.put(code.floats(neutral), block, start, mask=mask)
        for row in code.range(0, x.shape[1]):
            for start, mask in code.vectors(x.shape[2]):
                total = combine(result.get(block, start, mask=mask), x.get(block, row, start, mask=mask))
                result.put(total, block, start, mask=mask)


@kernel
def transpose(code: Assembler) -> None:
    """Of a matrix at least a vector long each way, by squares. The last square overlaps the one before it."""
    result, x = code.array(2), code.array(2)
    half = WIDTH // 2
    zips = [[lane // 2 + offset + WIDTH * (lane % 2) for lane in range(WIDTH)] for offset in (0, half)]
    for down in code.range(0, x.shape[0], WIDTH):
        for across in code.range(0, x.shape[1], WIDTH):
            top, left = down.at_most(x.shape[0] - WIDTH), across.at_most(x.shape[1] - WIDTH)
            square = [x.get(top + row, left) for row in range(WIDTH)]
            for _ in range(half.bit_length()):
                square = [square[row].shuffle(square[row + half], lanes) for row in range(half) for lanes in zips]
            for row, vector in enumerate(square):
                result.put(vector, left + row, top)


@kernel
def layer_norm(code: Assembler) -> None:
    """Also keeps, for the gradient, the standardised rows and the inverse of each one's deviation."""
    result, standard, inverse, x = code.array(2), code.array(2), code.array(1), code.array(2)
    weight, bias = code.array(1), code.array(1)
    height, width = x.shape
    share = 1 / width.as_vector()
    # Each pass goes over several rows, so that one row's sums need not be waited for.
    for top in code.range(0, height, 8):
        bottom = (top + 8).at_most(height)
        for row in code.range(top, bottom):
            total = Cell(code, 0.0)
            for start, mask in code.vectors(width):
                total.value += x.get(row, start, mask=mask)
            mean = total.value.fold(operator.add) * share
            for start, mask in code.vectors(width):
                standard.put(x.get(row, start, mask=mask) - mean, row, start, mask=mask)
        for row in code.range(top, bottom):
            total = Cell(code, 0.0)
            for start, mask in code.vectors(width):
                centred = standard.get(row, start, mask=mask)
                total.value += centred * centred
            inverse.put_one(1 / (total.value.fold(operator.add) * share + NORM_EPSILON).apply("sqrt"), row)
        for row in code.range(top, bottom):
            scale = inverse.one(row)
            for start, mask in code.vectors(width):
                standard.put(scaled := standard.get(row, start, mask=mask) * scale, row, start, mask=mask)
                result.put(scaled * weight.get(start, mask=mask) + bias.get(start, mask=mask), row, start, mask=mask)


@kernel
def layer_norm_gradient(code: Assembler) -> None:
    result, gradient, standard, inverse, weight = (code.array(rank) for rank in (2, 2, 2, 1, 1))
    height, width = result.shape
    share = 1 / width.as_vector()
    for row in code.range(0, height):
        plain, aligned = Cell(code, 0.0), Cell(code, 0.0)
        for start, mask in code.vectors(width):
            scaled = gradient.get(row, start, mask=mask) * weight.get(start, mask=mask)
            plain.value += scaled
            aligned.value += scaled * standard.get(row, start, mask=mask)
        mean, slope = (cell.value.fold(operator.add) * share for cell in (plain, aligned))
        scale = inverse.one(row)
        for start, mask in code.vectors(width):
            scaled = gradient.get(row, start, mask=mask) * weight.get(start, mask=mask)
            result.put((scaled - mean - slope * standard.get(row, start, mask=mask)) * scale, row, start, mask=mask)


@kernel
def look_up(code: Assembler, backwards: bool) -> None:
    """Rows of a table by their ids, or `backwards`, rows added to the table."""
    result, source, ids = code.array(2), code.array(2), code.array(1)
    last = (result if backwards else source).shape[0] - 1
    for row in code.range(0, ids.shape[0]):
        entry = ids.one(row).apply("fabs").first_as_whole().at_most(last)
        for start, mask in code.vectors(result.shape[1]):
            if backwards:
                total = result.get(entry, start, mask=mask) + source.get(row, start, mask=mask)
                result.put(total, entry, start, mask=mask)
            else:
                result.put(source.get(entry, start, mask=mask), row, start, mask=mask)
