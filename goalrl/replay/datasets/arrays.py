"""Tables of NumPy arrays: an `.npz` file, which is never unpickled, a dict, or a pandas or Polars frame."""

import functools
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.lib import format as npy

from goalrl.errors import UsageError
from goalrl.replay.datasets.table import Column, Table, reading
from goalrl.replay.paths import plain

if TYPE_CHECKING:
    import pandas

_NPZ = "an .npz file"
_MISSING = ("None", "nan", "<NA>", "NaT")


def read_npz(path: Path) -> Table:
    with reading(path, _NPZ), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy"): functools.partial(_stored, path, name) for name in archive.namelist()}


def _stored(path: Path, name: str) -> Column:
    def pieces() -> Iterator[np.ndarray]:
        with reading(path, _NPZ), zipfile.ZipFile(path) as archive, archive.open(name) as file:
            _header(file)
            step = shape[0] if is_by_columns else column.piece_rows
            for start in range(0, shape[0], step):
                count = min(step, shape[0] - start)
                values = np.frombuffer(file.read(count * column.row_bytes), dtype)
                yield values.reshape(count, *shape[1:], order="F" if is_by_columns else "C")

    with reading(path, _NPZ), zipfile.ZipFile(path) as archive, archive.open(name) as file:
        shape, is_by_columns, dtype = _header(file)
    if dtype.hasobject:
        raise UsageError(
            f"{name.removesuffix('.npy')!r} in {path} holds objects. They are not read, since that could run code. "
            "Save a dict of observations as arrays named 'observations/KEY'."
        )
    column = Column(shape, dtype, pieces)
    return column


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def read_dict(arrays: Mapping[str, object], prefix: str = "") -> Table:
    table: Table = {}
    for key, values in arrays.items():
        name = f"{prefix}{key}"
        is_nested = isinstance(values, Mapping)
        table |= read_dict(values, f"{name}/") if is_nested else {name: functools.partial(_given, name, values)}  # type: ignore[arg-type]
    return table


def read_frame(frame: "pandas.DataFrame") -> Table:
    """Polars' frames answer to the same calls."""
    if hasattr(frame, "index") and set(frame.index.names) - {None, *frame.columns}:
        frame = frame.reset_index()
    return {str(name): functools.partial(_series, str(name), frame[name]) for name in frame.columns}


def _series(name: str, series: "pandas.Series") -> Column:
    if len(series.shape) > 1:
        raise UsageError(f"The frame has several columns named {name!r}. Keep one.")
    if getattr(series.dtype, "tz", None):
        series = series.dt.tz_convert(None)
    if str(series.dtype).startswith("List") and (widths := series.list.len()).n_unique() == 1:
        series = series.list.to_array(widths[0])  # Or else Polars makes an object of each row.
    return _given(name, series.to_numpy())


def _given(name: str, values: object) -> Column:
    try:
        array = np.asarray(plain(values))
        typed = np.array(array.tolist()) if array.dtype.hasobject else array
    except ValueError:
        raise UsageError(f"The rows of the column {name!r} have unequal shapes, or some are missing.") from None
    for row, value in enumerate(array.ravel() if array.dtype.hasobject and typed.dtype.kind in "OU" else ()):
        if not isinstance(value, str) and str(value) in _MISSING:
            raise UsageError(f"The column {name!r} is missing in row {row}. Fill it in, or drop such rows.")
    return Column.of(typed)
