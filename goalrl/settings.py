"""Dataclasses of settings that check, tidy and describe their own values."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from goalrl.errors import UsageError, unknown


def setting(default: Any, meaning: str, *, low: float = 0, high: float = math.inf) -> Any:
    """A field with its meaning, for help texts, and the closed range of its numbers."""
    return dataclasses.field(default=default, metadata={"meaning": meaning, "low": low, "high": high})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Accepts `1e6` for a count and a list for a tuple, and names whatever else does not fit."""

    def __init_subclass__(cls) -> None:
        """A subclass that only changes a default keeps the setting's meaning and range."""
        for field in dataclasses.fields(cls):
            default = vars(cls).get(field.name, field)
            if not isinstance(default, dataclasses.Field):
                setattr(cls, field.name, dataclasses.field(default=default, metadata=field.metadata))

    def __post_init__(self) -> None:
        annotations = _annotations(type(self))
        for field in dataclasses.fields(self):
            limits = {name: field.metadata[name] for name in ("low", "high") if name in field.metadata}
            value = checked(field.name, getattr(self, field.name), annotations[field.name], **limits)
            object.__setattr__(self, field.name, value)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Build from keywords; an unknown one is an error that names the nearest."""
        for name in values:
            if name not in cls.names():
                raise unknown(f"{owner} setting", name, cls.names())
        return cls(**values)

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names()}


def checked(name: str, value: Any, annotation: Any, *, low: float = 0, high: float = math.inf) -> Any:
    """`value` as the annotated type, or an error that says what `name` must be."""
    try:
        return _convert(value, annotation, low, high)
    except TypeError:
        raise UsageError(f"{name} must be {_describe(annotation, low, high)}, not {value!r}.") from None


_annotations: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)
_UNIONS = (types.UnionType, typing.Union)


def _convert(value: Any, annotation: Any, low: float, high: float) -> Any:
    """`value` as the annotated type. Raises TypeError if it is not one, or lies out of range."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return value
    if origin in _UNIONS:  # Only `X | None` occurs.
        return None if value is None else _convert(value, arguments[0], low, high)
    if origin is tuple:
        if isinstance(value, list | tuple | np.ndarray):
            return tuple(_convert(item, arguments[0], low, high) for item in value)
    elif origin is typing.Literal:
        if isinstance(value, str) and value in arguments:
            return value
    elif isinstance(value, bool | np.bool_):
        if annotation is bool:
            return bool(value)
    elif annotation in (int, float):
        in_range = isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high
        if in_range and (annotation is float or value % 1 == 0):
            return annotation(value)
    elif isinstance(value, origin or annotation):
        return value
    raise TypeError


def _describe(annotation: Any, low: float, high: float) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNIONS:
        return f"{_describe(arguments[0], low, high)}, or None"
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0], low, high)}"
    if origin is typing.Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if annotation in (int, float):
        limits = f" from {low} to {high}" if high < math.inf else f" of at least {low}"
        return ("a whole number" if annotation is int else "a number") + (limits if low > -math.inf else "")
    return {bool: "True or False", str: "a string", Mapping: "a dict"}.get(origin or annotation, "a function")
