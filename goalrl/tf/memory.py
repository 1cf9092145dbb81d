"""Lending TensorFlow's variables to the fast path.

TensorFlow gives no access to a variable's memory, but it keeps the memory of a tensor that is assigned to one. So the
variable is given NumPy's. When anything else is assigned, TensorFlow lets go of that memory, which is how we find out.
"""

import weakref

import numpy as np
import tensorflow as tf

from goalrl.fused.trace import UnfitError, aligned


class _Loan:
    lapses = 0
    """How many loans have ended, so that one comparison shows that none has."""

    def __init__(self, variable: tf.Variable) -> None:
        self.array = aligned(variable.shape.num_elements()).reshape(variable.shape)
        self.renew(variable)

    def renew(self, variable: tf.Variable) -> None:
        self.array[...] = variable.numpy()
        lent = self.array[...]
        self.lent = weakref.ref(lent, _Loan._note_lapse)
        with tf.device(variable.device):
            variable.assign(tf.experimental.dlpack.from_dlpack(lent.__dlpack__()), read_value=False)

    @classmethod
    def _note_lapse(cls, _: object) -> None:
        cls.lapses += 1


def shared_array(variable: tf.Variable) -> np.ndarray | None:
    """The variable's memory, if it is on loan."""
    loan: _Loan | None = getattr(variable, "_goalrl_loan", None)
    return loan.array if loan and loan.lent() is not None else None


class Memory:
    def __init__(self) -> None:
        self._variables: list[tf.Variable] = []
        self._lapses = _Loan.lapses

    def share(self, variable: tf.Variable) -> np.ndarray:
        if variable.dtype != tf.float32 or not variable.device.endswith("CPU:0") or not self._lend(variable):
            raise UnfitError("its weights are not plain float32 on the CPU")
        self._variables.append(variable)
        return variable._goalrl_loan.array

    def refresh(self) -> bool:
        lapses, self._lapses = self._lapses, _Loan.lapses
        return lapses == self._lapses or all(map(self._lend, self._variables))

    @staticmethod
    def _lend(variable: tf.Variable) -> bool:
        """False if TensorFlow took a copy instead."""
        if not hasattr(variable, "_goalrl_loan"):
            variable._goalrl_loan = _Loan(variable)
        elif shared_array(variable) is None:
            variable._goalrl_loan.renew(variable)
        return shared_array(variable) is not None
