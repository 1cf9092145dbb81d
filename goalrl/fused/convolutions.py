"""Convolutions and their gradients, as products that read each patch where it lies in its image.

An image is one row of floats. A patch begins at one of its `corners`, and the numbers in it lie `taps` further on.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from goalrl.fused import arrays, ops
from goalrl.fused.assembler import Assembler, Vector, Whole, kernel
from goalrl.fused.products import Columns, Tile, panels, read, summed, write
from goalrl.fused.symbols import Symbol, summed_to
from goalrl.fused.trace import UnfitError, View, current

_GROUPS, _FEWEST_IMAGES_OF_A_GROUP = 8, 8
"""The filters' gradient is summed in groups of images, which threads can share."""


@kernel
def gather_patches(code: Assembler, tile: Tile, by_images: bool) -> None:
    """For each image: `result[row] = start[row] + sum(image[downs[row] + alongs[inner]] * right[inner])`.

    `by_images`, each has a result of its own. Otherwise they add to one result, and fetching ahead only costs time.
    """
    result, start, right, images = (code.array(rank) for rank in (3, 3, 3, 2))
    downs, alongs = code.array(1), code.array(1)
    count, height, width = result.shape

    # A batch of images does not fit in the cache, so the next one is fetched bit by bit while this one is read.
    pace = images.shape[1] * tile.rows // (height * alongs.shape[0]) + 1

    def fill(image: Whole, top: Whole, columns: Columns) -> None:
        rows, ahead = tile.rows_from(top, height), top // tile.rows * alongs.shape[0]
        for row in rows if by_images else ():
            for column, _ in columns:
                result.prefetch(image, row, column)
        lines = [images.onwards(image, downs.whole(row)) for row in rows]

        def factors(inner: Whole) -> tuple[Iterable[Vector], list[Vector]]:
            along = alongs.whole(inner)
            if by_images:
                images.prefetch(image + 1, (ahead + inner) * pace)
            return (line.one(along) for line in lines), read(right, columns, image, inner)

        sums = summed(code, [read(start, columns, image, row) for row in rows], alongs.shape[0], factors)
        for row, vectors in zip(rows, sums, strict=True):
            write(result, columns, vectors, image, row)

    for image in code.range(0, count):
        for columns in tile.columns(code, width):
            for top in code.range(0, height, tile.rows):
                fill(image, top, columns)


@kernel
def scatter_patches(code: Assembler, tile: Tile) -> None:
    """For each image and line of the filters: add `left[row] @ right[line]` from `corners[row] + lines[line]` on."""
    images, left, right, corners, lines = (code.array(rank) for rank in (2, 3, 3, 1, 1))
    count, height, depth = left.shape

    def add(image: Whole, line: Whole, top: Whole, columns: Columns) -> None:
        rows = tile.rows_from(top, height)
        patches = [images.onwards(image, corners.whole(row) + lines.whole(line)) for row in rows]
        for patch in patches:
            for column, _ in columns:
                patch.prefetch(column)

        def factors(inner: Whole) -> tuple[Iterable[Vector], list[Vector]]:
            left.prefetch(image + 1, top, inner * tile.rows)
            return (left.one(image, row, inner) for row in rows), read(right, columns, line, inner)

        for number, vectors in enumerate(summed(code, [[0.0] * tile.vectors] * tile.rows, depth, factors)):
            for _ in code.only_if(top + number, "slt", height):
                patch = patches[number]
                write(patch, columns, list(map(operator.add, read(patch, columns), vectors)))

    for image in code.range(0, count):
        for line in code.range(0, lines.shape[0]):
            for columns in tile.columns(code, right.shape[2]):
                for top in code.range(0, height, tile.rows):
                    add(image, line, top, columns)


def conv(x: Symbol, weight: Symbol, bias: Symbol, *, stride: int, sides: Sequence[tuple[int, int]]) -> Symbol:
    """Over `[N, height, width, channels]`, with zeros added at the `sides`."""
    x = _padded(x, sides)
    (count, height, width, channels), (outputs, inputs, tall, wide) = x.shape, weight.shape
    if inputs != channels or bias.shape != (outputs,) or tall > height or wide > width:  # Kernels check no bounds.
        raise UnfitError(f"one of its layers has filters of {weight.shape} for images of {x.shape[1:]}")
    filters = ops.reshape(ops.transpose(weight, (0, 2, 3, 1)), (outputs, -1))
    images = arrays.in_rows(arrays.reshaped(x.view, (count, -1)))
    places = np.arange(height * width * channels).reshape(height, width, channels)
    grid = places[: height - tall + 1 : stride, : width - wide + 1 : stride, 0]
    corners, taps, lines = map(_offsets, (grid, places[:tall, :wide], places[:tall, 0, 0]))
    result = arrays.empty((count, grid.size, outputs))
    _gather(result, bias.view, arrays.in_rows(arrays.flipped(filters.view)), images, corners, taps, by_images=True)

    def filters_gradient(gradient: View) -> View:
        parts, gradient = [], arrays.in_rows(gradient)
        size = max(math.ceil(count / _GROUPS), _FEWEST_IMAGES_OF_A_GROUP)
        for first in range(0, count, size):
            right, group = (arrays.viewed(view, view.array[first : first + size]) for view in (gradient, images))
            parts.append(total := arrays.zeros(filters.shape[::-1]))
            _gather(total, total, right, group, taps, corners, by_images=False)
        return arrays.flipped(functools.reduce(functools.partial(arrays.compute, operator.add), parts))

    def images_gradient(gradient: View) -> View:
        total, gradient = arrays.zeros(images.array.shape), arrays.in_rows(gradient)
        by_lines = arrays.in_rows(filters.view)
        by_lines = arrays.viewed(by_lines, by_lines.array.reshape(outputs, tall, -1).swapaxes(0, 1))
        for tile, span in panels(grid.size, wide * channels):
            part, right = arrays.viewed(total, total.array[:, span.start :]), by_lines.array[..., span]
            operands = part, gradient, arrays.viewed(by_lines, right), corners, lines
            current().add(scatter_patches(tile), operands, by_rows=2, cost=count * grid.size * right.size)
        return arrays.reshaped(total, x.shape)

    sources = (x, images_gradient), (filters, filters_gradient), (bias, lambda g: summed_to(g, bias.shape))
    return ops.reshape(Symbol(result, *sources), (count, *grid.shape, outputs))


def _gather(result: View, start: View, right: View, images: View, downs: View, alongs: View, by_images: bool) -> None:
    """The first three are shared by all images, unless they have an axis for them."""
    count, (height, width), depth = len(images.array), result.array.shape[-2:], len(alongs.array)
    for tile, span in panels(height, width):
        parts = [
            arrays.viewed(view, np.broadcast_to(view.array, (count, rows, width))[..., span])
            for view, rows in ((result, height), (start, height), (right, depth))
        ]
        cost = parts[0].array.size * depth
        current().add(
            gather_patches(tile, by_images), [*parts, images, downs, alongs], by_rows=4 * by_images, cost=cost
        )


def _offsets(places: np.ndarray) -> View:
    return arrays.constant(places.ravel().astype(np.int32).view(np.float32))


def _padded(x: Symbol, sides: Sequence[tuple[int, int]]) -> Symbol:
    (top, bottom), (left, right) = sides
    if not (top or bottom or left or right):
        return x
    count, height, width, channels = x.shape
    result = arrays.empty((count, top + height + bottom, left + width + right, channels))
    inside = np.s_[:, top : top + height, left : left + width]
    arrays.copy(x.view, arrays.viewed(result, result.array[inside]))
    for border in (np.s_[:, :top], np.s_[:, top + height :], np.s_[:, :, :left], np.s_[:, :, left + width :]):
        arrays.copy(arrays.constant(0.0), arrays.viewed(result, result.array[border]))
    return Symbol(result, (x, lambda g: arrays.viewed(g, g.array[inside])))
