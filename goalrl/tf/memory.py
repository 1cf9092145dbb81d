"""Lending TensorFlow's variables to the fast path.

TensorFlow gives no access to a variable's memory, but it keeps the memory of a tensor that is assigned to one. So the
variable is given NumPy's. A read shares that memory and an assignment replaces it, so the loan is renewed after anyone
has used the variable's handle, and after TensorFlow has let go of the memory.
"""

import contextvars
import threading
import weakref

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from goalrl.fused.trace import UnfitError, aligned

in_own_graph = contextvars.ContextVar("in_own_graph", default=False)
"""goalrl's graphs keep no tensor that they have read."""
_renewing = threading.RLock()


class _Loan:
    doubts = 0
    """How often any loan has come into doubt, so that one comparison shows that none has."""

    def __init__(self) -> None:
        self.array: np.ndarray = np.empty(0, np.float32)
        self.is_sure = self.is_captured = False
        self._lent: weakref.ref[np.ndarray] | None = None

    def doubt(self, _: object = None) -> None:
        self.is_sure = False
        _Loan.doubts += 1

    def renew(self, variable: tf.Variable) -> np.ndarray | None:
        """The variable's memory, unless TensorFlow will not share it."""
        if self.is_sure:  # So that acting never waits for a thread that renews other loans.
            return self.array
        with _renewing:
            if not self.is_sure and not self.is_captured:
                with tf.device(variable.device):
                    self._lend(variable, variable.numpy())
            return self.array if self.is_sure else None

    def _lend(self, variable: tf.Variable, values: np.ndarray) -> None:
        if self._is_held():
            variable.assign(values, read_value=False)
        if self._lent is None or self._is_held():  # By a tensor that was read, and must keep its values.
            self.array = aligned(values.size).reshape(values.shape)
        self.array[...] = values
        self._lent = weakref.ref(lent := self.array[...], self.doubt)
        variable.assign(tf.experimental.dlpack.from_dlpack(lent.__dlpack__()), read_value=False)
        del lent
        self.is_sure = self._is_held()

    def _is_held(self) -> bool:
        return self._lent is not None and self._lent() is not None


class _Lendable(ResourceVariable):
    """Every operation on a variable asks for its handle. A graph asks once, and then runs unseen."""

    loan: _Loan

    @property
    def _handle(self) -> tf.Tensor:
        if not in_own_graph.get():
            self.loan.is_captured |= not tf.executing_eagerly()
            self.loan.doubt()
        return vars(self)["_handle"]

    @_handle.setter
    def _handle(self, handle: tf.Tensor) -> None:
        self.__dict__["_handle"] = handle
        self.loan.doubt()


def make_lendable(variable: tf.Variable) -> None:
    if type(variable) is ResourceVariable:
        variable.loan, variable.__class__ = _Loan(), _Lendable


def shared_array(variable: tf.Variable) -> np.ndarray | None:
    """The variable's memory, if it is on loan and nobody else holds it."""
    return variable.loan.array if isinstance(variable, _Lendable) and variable.loan.is_sure else None


class Memory:
    def __init__(self) -> None:
        self._shared: list[tuple[_Lendable, np.ndarray]] = []
        self._doubts = _Loan.doubts

    def share(self, variable: tf.Variable) -> np.ndarray:
        make_lendable(variable)
        if (array := shared_array(variable)) is None:
            if not (
                isinstance(variable, _Lendable) and variable.dtype == tf.float32 and variable.device[-5:] == "CPU:0"
            ):
                raise UnfitError("its weights are not plain float32 on the CPU")
            if (array := variable.loan.renew(variable)) is None:
                raise UnfitError("a tf.function or a sparse operation of yours uses its weights")
        self._shared.append((variable, array))
        return array

    def refresh(self) -> bool:
        if (doubts := _Loan.doubts) != self._doubts:
            if not all(variable.loan.renew(variable) is array for variable, array in self._shared):
                return False
            self._doubts = doubts
        return True
