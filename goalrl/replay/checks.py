"""Refusing bad input before it changes anything."""

import math
from typing import Any

import numpy as np
import psutil

from goalrl.errors import UsageError
from goalrl.settings import checked


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`1e6` counts as whole. A plain int passes at once, since every step and sample comes by here."""
    return value if type(value) is int and value >= least else checked(name, value, int, low=least)


def number(name: str, value: Any, most: float = math.inf, least: float = 0) -> float:
    return checked(name, value, float, low=least, high=most)


def check_finite(name: str, values: np.ndarray, *, by_step: bool = False) -> None:
    """With `by_step`, the first axis counts steps, and the first bad one is named."""
    if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
        where = f" at step {np.argwhere(~np.isfinite(values))[0, 0]}" if by_step else ""
        raise UsageError(f"{name!r} holds NaN or infinity{where}, so nothing was stored. Check its source.")


def total_memory() -> int:
    return psutil.virtual_memory().total


def check_memory(capacity: int, bytes_each: float) -> None:
    if capacity * bytes_each > total_memory():
        raise UsageError(
            f"A capacity of {capacity:,} needs {capacity * bytes_each / 1e9:,.1f} GB ({bytes_each:,.0f} "
            f"bytes each), but there is {total_memory() / 1e9:,.1f} GB of memory. Lower the capacity."
        )
