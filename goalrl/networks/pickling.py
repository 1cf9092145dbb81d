"""Constructor arguments on their way into a pickle."""

import functools
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from goalrl.errors import UsageError
from goalrl.networks.compute.backends import load_backend, may_hold_weights


def portable(argument: Any) -> object:
    """`argument`, or something that plain `pickle` opens as its like.

    That covers lambdas, and Keras models whose classes Keras itself would not find again. Those come back
    with new weights, which the network that holds them then replaces. A PyTorch module comes back on the CPU.
    """
    if type(argument) in (list, tuple):
        return type(argument)(map(portable, argument))
    if isinstance(argument, types.FunctionType | functools.partial):
        return _Call(cloudpickle.loads, cloudpickle.dumps(argument))
    if may_hold_weights(argument) and hasattr(argument, "from_config") and not hasattr(argument, "backend_name"):
        try:
            return _Call(type(argument).from_config, argument.get_config())
        except NotImplementedError as error:
            raise UsageError(
                f"Keras cannot describe this {type(argument).__name__}, so it cannot be pickled. "
                "Pass a function that builds it, or give it a get_config."
            ) from error
    if may_hold_weights(argument) and hasattr(argument, "modules") and not hasattr(argument, "backend_name"):
        return load_backend("torch").runtime.on_cpu(argument)  # type: ignore[attr-defined]
    return argument


class _Call:
    """Opens as `function(argument)`."""

    def __init__(self, function: Callable[..., object], argument: object) -> None:
        self.function, self.argument = function, argument

    def __reduce__(self) -> tuple[object, ...]:
        return self.function, (self.argument,)
