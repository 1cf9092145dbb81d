"""The public methods of every space, written once over a few that each kind supplies."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from goalrl.errors import UsageError

Stack = TypeVar("Stack")


class Flattenable(ABC, Generic[Stack]):
    """A space whose values can be laid out as vectors.

    Inside, all work is done on a *stack*: the space's own structure, with arrays `[n, ...]` for leaves.
    A `name` is the path of a value, such as `desired_goal/position`, for error messages.
    """

    @property
    @abstractmethod
    def flat_dim(self) -> int:
        """The length of a flattened value."""

    def flatten(self, x: object) -> np.ndarray:
        """One value as a new vector `[flat_dim]`."""
        return self._encode(self._stack_one(x, ""), "")[0]

    def unflatten(self, x: object) -> Any:
        """The value, in the space's dtypes, that a vector `[flat_dim]` stands for."""
        return self._unstack(self._decode(self._as_flat(x, "", batched=False)[None], ""))[0]

    def flatten_n(self, xs: object) -> np.ndarray:
        """Many values, as a sequence or already stacked, as `[n, flat_dim]`."""
        return self._encode(self._stack(xs, ""), "")

    def unflatten_n(self, xs: object) -> Any:
        """The values that `[n, flat_dim]` stands for: an array, or a list of dicts or tuples."""
        return self._unstack(self._decode(self._as_flat(xs, "", batched=True), ""))

    @abstractmethod
    def _stack_one(self, value: object, name: str) -> Stack:
        """Check one value and give it as a stack of one."""

    @abstractmethod
    def _stack(self, values: object, name: str) -> Stack:
        """Check many values, in any of the forms that `batch_columns` takes, and give their stack."""

    @abstractmethod
    def _encode(self, stack: Stack, name: str) -> np.ndarray:
        """From a stack to `[n, flat_dim]`."""

    @abstractmethod
    def _decode(self, flat: np.ndarray, name: str) -> Stack:
        """From `[n, flat_dim]` to a stack."""

    def _unstack(self, stack: Stack) -> Any:
        """From a stack to a sequence of values."""
        return stack

    def _as_flat(self, values: object, name: str, *, batched: bool) -> np.ndarray:
        flat = as_numbers(values, name)
        if batched and flat.shape == (0,):
            return flat.reshape(0, self.flat_dim)
        if flat.shape[batched:] != (self.flat_dim,):
            expected = f"(n, {self.flat_dim})" if batched else f"({self.flat_dim},)"
            raise UsageError(
                f"{subject(name)} has shape {flat.shape}, but the flat form of {self} has shape {expected}."
            )
        return flat


def subject(name: str) -> str:
    """How a message that starts with a value calls it."""
    return repr(name) if name else "The value"


def as_numbers(values: object, name: str) -> np.ndarray:
    """A numeric array, without a copy where `values` is one."""
    try:
        array = _as_array(values)
        if array.dtype == object:
            array = np.asarray(array.tolist())
    except ValueError:
        raise UsageError(f"{subject(name)} holds arrays of different shapes; all must have one.") from None
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{subject(name)} must hold numbers, not {values!r:.80}.")
    return array


def _as_array(values: object) -> np.ndarray:
    try:
        return np.asarray(values)
    except (RuntimeError, TypeError):
        # A tensor refuses if it needs gradients, lies on a GPU, or has a dtype that NumPy lacks.
        if hasattr(values, "detach"):
            with contextlib.suppress(TypeError):
                return values.numpy(force=True)  # type: ignore[attr-defined]
        if hasattr(values, "tolist"):
            return np.asarray(values.tolist())
        if isinstance(values, Sequence):
            return np.asarray([_as_array(value) for value in values])
        raise


def cast(array: np.ndarray, dtype: DTypeLike, name: str) -> np.ndarray:
    """A copy in `dtype`. Floats may lose precision, but whole-number types refuse what they cannot hold."""
    if array.dtype == dtype or np.dtype(dtype).kind == "f":
        return array.astype(dtype)
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype)
    if (lost := result != array).any():
        raise UsageError(f"{subject(name)} holds {array[lost][0]}, which its space's {dtype} cannot hold.")
    return result
