"""Running shared code: on the fast path where it fits, and else on the framework."""

import functools
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, cast

import numpy as np

from goalrl.fused import ops as fused_ops
from goalrl.fused import symbols, trace
from goalrl.fused.function import Fused
from goalrl.maths import Ops, Tensor
from goalrl.networks.backends import Backend, Variable, load_backend

Result = TypeVar("Result")


class Compiled(Generic[Result]):
    """A function of tensors, called with arrays in dicts and tuples. Its results are arrays, or from a GPU, `Remote`.

    If it misses the fast path, a warning names the `owner`, unless that is None.
    """

    def __init__(
        self,
        function: Callable[..., object],
        backend: Backend,
        devices: Sequence[str],
        *,
        fused: bool = True,
        bfloat16: bool = False,
        threads: int | None = None,
        owner: str | None = None,
    ) -> None:
        self._plain: Callable[..., Result] = backend.runtime.compile(function, devices[0], bfloat16)
        is_fit = fused and tuple(devices) == ("cpu",)
        self._fused = Fused[Result](function, backend.runtime.Memory, threads) if is_fit else None
        self._owner = owner

    @property
    def is_fused(self) -> bool:
        return self._fused is not None

    def __call__(self, *arguments: object) -> Result:
        if fused := self._fused:
            with fused.lock:  # Several threads may act with one policy.
                return self.start(*arguments)()
        return self._plain(*arguments)

    def start(self, *arguments: object) -> Callable[[], Result]:
        """Begin the work. Call what this gives, for the result, before anything else touches the weights."""
        cause = None
        if self._fused:
            try:
                return self._fused.start(*arguments)
            except Exception as error:  # A framework's own function may fail on a symbol in any way.
                cause = str(error) if isinstance(error, trace.UnfitError) else "it calls the framework's own functions"
        result = self._plain(*arguments)  # A real fault is raised from here.
        if cause:
            self._fused = None
            if self._owner:
                warnings.warn(
                    f"{self._owner} misses the fast path, since {cause}. fused=False hides this warning.", stacklevel=2
                )
        return lambda: result


class Remote:
    """A result that stays on its device until it is read, since reading waits for all the work before it."""

    def __init__(self, read: Callable[[], np.ndarray]) -> None:
        self._read = read

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._read(), dtype)

    def __float__(self) -> float:
        return float(self._read())


def pack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """All the inputs of a call as one array, which goes to a device in one copy."""
    return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)], dtype=np.float32, casting="unsafe")


def is_tracing() -> bool:
    return trace.running.get() is not None


def as_tensor(variable: Variable) -> Tensor:
    """A variable as shared code may compute with it."""
    return cast(Tensor, symbols.variable(variable) if is_tracing() else variable)


@functools.cache
def load_ops(backend_name: str) -> Ops:
    """The back end's array functions, which give way to the fast path's while that is traced."""
    native = load_backend(backend_name).ops

    def either(name: str) -> Callable[..., object]:
        plain, fused = getattr(native, name), getattr(fused_ops, name)
        return lambda *arguments, **keywords: (fused if is_tracing() else plain)(*arguments, **keywords)

    return cast(Ops, types.SimpleNamespace(**{name: either(name) for name in vars(Ops) if name[0] != "_"}))


class Traceable:
    """A built-in layer: on the fast path, `traced` is called in its place, with its weights after the inputs."""

    traced: Callable[..., symbols.Symbol]

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not is_tracing():
            return super().__call__(*inputs)  # type: ignore[misc]
        return cast(Tensor, self.traced(*inputs, *map(symbols.variable, self.traced_weights())))

    def traced_weights(self) -> list[Variable]:
        raise NotImplementedError
