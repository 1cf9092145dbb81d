"""Parquet files, whose columns hold numbers, lists of them, or encoded images."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from goalrl.errors import UsageError, require
from goalrl.replay.datasets.pictures import decode_image, picture_column
from goalrl.replay.datasets.table import PIECE_BYTES, Column, Table, reading

if TYPE_CHECKING:
    import av
    import pyarrow
    from pyarrow.parquet import ParquetFile

_IMAGES_AT_ONCE = 16


@contextlib.contextmanager
def opened(path: Path) -> Iterator["ParquetFile"]:
    library = require("pyarrow.parquet", "parquet")
    with reading(path, "Parquet"), library.ParquetFile(path, buffer_size=PIECE_BYTES, pre_buffer=False) as file:
        yield file


def read_parquet(paths: Sequence[Path], count: int | None = None) -> Table:
    """The rows of these files, one after another. There are `count` in all, if metadata vouches for them.

    Otherwise a column's dtype may differ by file.
    """
    count, unlike = (sum(map(_rows_in, paths)), paths[1:]) if count is None else (count, ())
    with opened(paths[0]) as file:
        return {name: functools.partial(_column, paths, name, count, unlike) for name in file.schema_arrow.names}


def _rows_in(path: Path) -> int:
    with opened(path) as file:
        return int(file.metadata.num_rows)


def _column(paths: Sequence[Path], name: str, count: int, unlike: Sequence[Path]) -> Column:
    def batches(size: int, files: Sequence[Path] = paths) -> Iterator[tuple[Path, "pyarrow.Array"]]:
        for path in files:
            with opened(path) as file:
                if name not in file.schema_arrow.names:
                    raise UsageError(f"{path} lacks the column {name!r} of {paths[0].name}. Add it, or move the file.")
                for batch in file.iter_batches(size, columns=[name], use_threads=False):
                    yield path, batch.column(name)

    def frames() -> Iterator["av.VideoFrame"]:
        for path, images in batches(_IMAGES_AT_ONCE):
            with reading(path, "Parquet with images"):
                yield from map(decode_image, images.field("bytes").to_pylist())

    def pieces() -> Iterator[np.ndarray]:
        for path, values in batches(column.piece_rows // 4 + 1):
            yield as_array(values, name, path, example.shape[1:]).astype(column.dtype, copy=False)

    if not count:
        return Column.of(np.zeros(0))
    path, first = next(batches(1))
    if str(first.type).startswith("struct<") and first.type.get_field_index("bytes") >= 0:
        frame = next(frames())
        return picture_column(frames, count, frame.height, frame.width)
    example = as_array(first, name, path)
    heads = (head for other in unlike for head in itertools.islice(batches(1, [other]), 1))
    dtypes = {example.dtype, *(as_array(values, name, other).dtype for other, values in heads)}
    column = Column((count, *example.shape[1:]), np.result_type(*dtypes), pieces)
    return column


def as_array(values: "pyarrow.Array", name: str, path: Path, shape: Sequence[int] | None = None) -> np.ndarray:
    """With an axis for each level of lists. Its rows must have this `shape`, if one is given."""
    count, widths = len(values), []
    values = getattr(values, "storage", values)
    while hasattr(values, "value_lengths"):
        lengths = _in_numpy(values.value_lengths())
        widths.append(int(lengths[0]) if (lengths == lengths[0]).all() else -1)
        values = values.flatten()
    array = _in_numpy(values)
    if -1 in widths or widths != list(widths if shape is None else shape):
        raise UsageError(f"The rows of the column {name!r} in {path} have unequal shapes.")
    if values.null_count and not str(values.type).endswith(("float", "double")):  # There they become NaN.
        raise UsageError(f"The column {name!r} in {path} has missing values. Fill them in, or drop those rows.")
    return array.reshape(count, *widths)


def _in_numpy(values: "pyarrow.Array") -> np.ndarray:
    """Plain numbers go by DLPack, since `to_numpy` imports pandas, which takes more memory than most logs."""
    kind = str(values.type)
    if values.null_count or not kind.startswith(("int", "uint", "float", "double", "bool")):
        return np.asarray(values.to_numpy(zero_copy_only=False))
    return np.from_dlpack(values.cast("uint8")).view(bool) if kind == "bool" else np.from_dlpack(values)
