"""Refusing bad input before it changes anything."""

import contextlib
import math
from pathlib import Path

import numpy as np
import psutil

from goalrl.errors import UsageError
from goalrl.settings import checked
from goalrl.stepwise import FEWEST_IN_BULK

MOST_WINDOWS, MOST_ROWS = 10**7, 10**6
"""The limits of a batch's size, and of a window's length."""
OWN_GROUPS, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def whole_number(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """`1e6` counts as whole. A plain int passes at once, since every step and sample comes by here."""
    return value if type(value) is int and least <= value <= most else checked(name, value, int, low=least, high=most)


def number(name: str, value: object, most: float = math.inf, least: float = 0) -> float:
    return checked(name, value, float, low=least, high=most)


def window_count(batch_size: int, window_bytes: int = 0, least: int = 1) -> int:
    """A batch size that is within the limit, and whose batch fits in memory."""
    count = whole_number("batch_size", batch_size, least, MOST_WINDOWS)
    if count * window_bytes > 10**8:  # Reading the memory's limit takes longer than a usual sample.
        check_memory(count, window_bytes, "batch_size")
    return count


def takes_bulk(buffer: object, kind: type, envs: np.ndarray) -> bool:
    """Whether a round is to be stored at once. A subclass with an `add` of its own must see each row."""
    return len(envs) >= FEWEST_IN_BULK and getattr(buffer.add, "__func__", None) is kind.add  # type: ignore[attr-defined]


def check_finite(name: str, values: np.ndarray, *, by_step: bool = False) -> None:
    """With `by_step`, the first axis counts steps, and the first bad one is named."""
    if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
        where = f" at step {np.argwhere(~np.isfinite(values))[0, 0]}" if by_step else ""
        raise UsageError(f"{name!r} holds NaN or infinity{where}, so nothing was stored. Check its source.")


def total_memory() -> int:
    """The host's memory or, if less, the limit of a control group that holds this process: a container or a job."""
    limits = [psutil.virtual_memory().total]
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # Versions 1 and 2 of control groups.
        for group in (Path(path[1:]), *Path(path[1:]).parents):
            with contextlib.suppress(OSError, ValueError):  # It has no such file, or the file says "max".
                limits.append(int((CONTROL_GROUPS / controllers / group / name).read_text()))
    return min(limits)


def check_dataset_fits(rows: int, bytes_each: int) -> None:
    if rows * bytes_each > (memory := total_memory()) or rows >= 2**31:
        raise UsageError(
            f"The dataset's {rows:,} rows need {rows * bytes_each / 1e9:,.1f} GB, and there is {memory / 1e9:,.1f} GB "
            f"of memory, for at most {2**31 - 1:,} rows. Use a part of it, or a larger machine."
        )


def check_memory(count: int, bytes_each: float, name: str = "capacity") -> None:
    if count * bytes_each > (memory := total_memory()):
        raise UsageError(
            f"A {name} of {count:,} needs {count * bytes_each / 1e9:,.1f} GB ({bytes_each:,.0f} "
            f"bytes each), but there is {memory / 1e9:,.1f} GB of memory. Lower the {name}."
        )
