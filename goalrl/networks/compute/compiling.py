"""Running shared code: on the fast path where it fits, and else on the framework."""

import contextvars
import functools
import types
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Generic, TypeVar, cast

import numpy as np

from goalrl.errors import UsageError
from goalrl.fused import ops as fused_ops
from goalrl.fused import symbols, trace
from goalrl.fused.assembler import HAS_FAST_BFLOAT16
from goalrl.fused.function import Fused, Pause
from goalrl.maths import Ops, Tensor
from goalrl.networks.compute.backends import Backend, Module, Variable, load_backend
from goalrl.networks.compute.watching import Watch

Result = TypeVar("Result")
_watch: contextvars.ContextVar[Watch] = contextvars.ContextVar("watch")
"""That of the function which is being traced."""


class Compiled(Generic[Result]):
    """A function of tensors, called with arrays in dicts and tuples. Its results are arrays, or from a GPU, `Remote`.

    It is compiled at the first call, and again after a user has changed one of the `watched` networks and variables;
    `on_change` is called before. If it misses the fast path, a warning names the `owner`, unless that is None.
    """

    def __init__(
        self,
        function: Callable[..., object],
        backend: Backend,
        devices: Sequence[str],
        *,
        watched: Iterable[object] = (),
        on_change: Callable[[], None] = lambda: None,
        fused: bool = True,
        bfloat16: bool = False,
        threads: int | None = None,
        owner: str | None = None,
    ) -> None:
        self._function, self._runtime, self._device = function, backend.runtime, devices[0]
        self._watched, self._on_change = list(watched), on_change
        self._may_fuse = fused and tuple(devices) == ("cpu",) and (HAS_FAST_BFLOAT16 or not bfloat16)
        self._bfloat16, self._threads, self._owner = bfloat16, threads, owner
        self._watch: Watch | None = None
        self._fused: Fused[Result] | None = None
        self.pause: Pause | None = None
        """That under which calls begin, if any."""

    @property
    def is_fused(self) -> bool:
        """Whether the last call took the fast path."""
        return self._fused is not None

    def __call__(self, *arguments: object) -> Result:
        return self.start(*arguments)()

    def start(self, *arguments: object) -> Callable[[], Result]:
        """Begin the work. Call what this gives, for the result, before anything else touches the weights."""
        if self._watch is None or self._watch.changed():
            self._compile()
        obstacle = None
        if fused := self._fused:
            try:
                return fused.start(*arguments, pause=self.pause)
            except MemoryError as error:
                raise self._does_not_fit(error) from error
            except Exception as error:  # A framework's own function may fail on a symbol in any way.
                obstacle = _describe(error), isinstance(error, trace.CompilerError)
        if self.pause:
            return self.pause.put_off(self._on_framework, arguments, obstacle)
        result = self._on_framework(arguments, obstacle)
        return lambda: result

    def _on_framework(self, arguments: tuple[object, ...], obstacle: tuple[str, bool] | None) -> Result:
        try:
            result = self._plain(*arguments)  # A real fault is raised from here.
        except Exception as error:
            if isinstance(error, MemoryError) or self._runtime.is_out_of_memory(error):
                raise self._does_not_fit(error) from error
            raise
        if obstacle:
            self._fused, (cause, is_ours) = None, obstacle
            if owner := self._owner or (is_ours and "goalrl"):
                warnings.warn(
                    f"{owner} misses the fast path, since {cause}. fused=False hides this warning.", stacklevel=3
                )
        return result

    def _does_not_fit(self, error: Exception) -> UsageError:
        return UsageError(
            f"A batch does not fit in the memory of {self._device!r}. Lower batch_size or hidden_sizes, or "
            f"pass fewer observations at once. {_first_line(error)}"
        )

    def _compile(self) -> None:
        self._watch = None
        self._on_change()
        watch, function = self._runtime.Watch(self._watched), self._function

        def traced(*arguments: object) -> object:
            _watch.set(watch)  # A trace has a context of its own.
            return function(*arguments)

        self._plain: Callable[..., Result] = self._runtime.compile(function, self._device, self._bfloat16)
        self._fused = (
            Fused[Result](traced, self._runtime.Memory, self._threads, self._bfloat16) if self._may_fuse else None
        )
        self._watch = watch


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".")


def _describe(error: Exception) -> str:
    if isinstance(error, trace.UnfitError | trace.CompilerError):
        return _first_line(error)
    return (
        f"tracing it failed, as it does on the framework's own functions ({type(error).__name__}: {_first_line(error)})"
    )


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


def depend_on(module: object) -> None:
    """Have the function that is being traced compiled again once this network or layer changes."""
    if watch := _watch.get(None):
        watch.add(module)


class Traceable:
    """A built-in layer: on the fast path, `traced` is called in its place, with its weights after the inputs."""

    traced: Callable[..., symbols.Symbol]
    weight_names: tuple[str, ...]
    option_names: ClassVar[tuple[str, ...]] = ()
    """The other attributes that the result depends on. `traced` takes them as keywords."""

    def __call__(self, *inputs: Tensor, **keywords: object) -> Tensor:
        if not is_tracing():
            return super().__call__(*inputs, **keywords)  # type: ignore[misc]
        depend_on(self)
        if (weights := self.plain_weights()) is None:
            raise trace.UnfitError("one of its layers has hooks, computed weights or a forward pass of its own")
        options = {name: getattr(self, name) for name in self.option_names}
        return cast(Tensor, self.traced(*inputs, *map(symbols.variable, weights), **options))

    def plain_weights(self) -> list[Variable] | None:
        """Those of `weight_names`, unless the framework would do more with them than `traced` does."""
        raise NotImplementedError


def layer_by_name(network: object, name: str) -> Module:
    """Calls whatever is assigned to that attribute at the time, as a framework's own module would."""

    def call(*inputs: Tensor) -> Tensor:
        layer = getattr(network, name)
        if is_tracing():
            depend_on(network)
            if not isinstance(layer, Traceable):
                raise trace.UnfitError(f"it runs your own {type(layer).__name__}")
        return layer(*inputs)

    return call
