"""What the reader of each file format gives: named columns, which are read only when needed and a piece at a time."""

import contextlib
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from goalrl.errors import UsageError

PIECE_BYTES = 2**19
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Column:
    shape: tuple[int, ...]
    dtype: np.dtype
    pieces: Callable[[], Iterable[np.ndarray]]
    """Gives all the rows anew, in arrays of any length."""
    resized: Callable[[int, int], "Column"] | None = None
    """For pictures that are decoded: the same with another height and width."""

    @classmethod
    def of(cls, array: np.ndarray) -> "Column":
        return cls(array.shape, array.dtype, lambda: [array])

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def piece_rows(self) -> int:
        return max(PIECE_BYTES // max(self.row_bytes, 1), 1)

    @property
    def is_picture(self) -> bool:
        return is_picture(self)

    def whole(self) -> np.ndarray:
        return Cursor(self).read(self.shape[0])

    def kept(self) -> "Column":
        """The same, read only once."""
        whole = functools.cache(self.whole)
        return Column(self.shape, self.dtype, lambda: [whole()])

    def only(self, chosen: np.ndarray) -> "Column":
        """With just the rows that are flagged."""

        def pieces() -> Iterator[np.ndarray]:
            stop = 0
            for piece in self.pieces():
                start, stop = stop, stop + len(piece)
                if chosen[start:stop].any():
                    yield piece[chosen[start:stop]]

        resize = self.resized
        resized = (lambda height, width: resize(height, width).only(chosen)) if resize else None
        return Column((int(chosen.sum()), *self.shape[1:]), self.dtype, pieces, resized)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Column":
        """With each piece changed. A row may become several, but each as many."""
        example = change(np.zeros((1, *self.shape[1:]), self.dtype))
        shape = (self.shape[0] * len(example), *example.shape[1:])
        return Column(shape, example.dtype, lambda: map(change, self.pieces()))


Table = dict[str, Callable[[], Column]]
"""A column is opened only if it is used, so the others may hold anything."""


class Cursor:
    """Reads a column from its first row on."""

    def __init__(self, column: Column) -> None:
        self._column, self._pieces = column, iter(column.pieces())
        self._rest = np.zeros((0, *column.shape[1:]), column.dtype)

    def read(self, count: int) -> np.ndarray:
        """The next rows, which must not be written to."""
        if (taken := self._take(count)).shape[0] == count:
            return taken
        rows, filled = np.empty((count, *self._column.shape[1:]), self._column.dtype), len(taken)
        rows[:filled] = taken
        while filled < count:
            taken = self._take(count - filled)
            rows[filled : filled + len(taken)] = taken
            filled += len(taken)
        return rows

    def _take(self, most: int) -> np.ndarray:
        if most and not len(self._rest):
            self._rest = next(self._pieces)
        taken, self._rest = self._rest[:most], self._rest[most:]
        return taken


def is_picture(column: Column | np.ndarray) -> bool:
    return column.dtype == np.uint8 and len(column.shape) > 2


def in_step(columns: Sequence[Column]) -> Iterator[list[np.ndarray]]:
    """The same rows of columns that are equally long, a piece at a time."""
    cursors, count = [Cursor(column) for column in columns], columns[0].shape[0]
    for start in range(0, count, step := min(column.piece_rows for column in columns)):
        yield [cursor.read(min(step, count - start)) for cursor in cursors]


def side_by_side(columns: Sequence[Column]) -> Column:
    """Their numbers as one vector in each row."""
    return Column(
        (columns[0].shape[0], sum(math.prod(column.shape[1:]) for column in columns)),
        np.result_type(*(column.dtype for column in columns)),
        lambda: (np.hstack([part.reshape(len(part), -1) for part in parts]) for parts in in_step(columns)),
    )


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Names the file and the cause, where a library fails on it."""
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, LookupError, zipfile.BadZipFile, zlib.error) as error:
        first_bytes(path)
        raise UsageError(
            f"Cannot read {path} as {kind}: it is cut short or damaged ({error}). Fetch or write it again."
        ) from None


def first_bytes(path: Path) -> bytes:
    """Refuses a file that is missing, or that only stands for the data."""
    try:
        with path.open("rb") as file:
            head = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise UsageError(f"Cannot open {path}: {error.strerror}.") from None
    if head == _LFS_POINTER:
        raise UsageError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    return head
