"""Constructor arguments on their way into a pickle."""

import functools
import types
from typing import Any

import cloudpickle


def portable(argument: Any) -> Any:
    """`argument`, or for a function, something that plain `pickle` opens as that function, a lambda too."""
    return _Function(argument) if isinstance(argument, types.FunctionType | functools.partial) else argument


class _Function:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)
