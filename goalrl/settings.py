"""Dataclasses of settings that check, tidy and describe their own values."""

import dataclasses
import enum
import functools
import inspect
import math
import numbers
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeGuard, TypeVar

import numpy as np

from goalrl.errors import UsageError, unknown

Value = TypeVar("Value")
Schedule = float | Mapping[int, float] | Callable[[int], float]
"""A number, or what it is to be at some env steps, with straight lines between, or a function of the step."""


class Role(enum.Flag):
    """How a run treats a setting. One of an agent or a buffer that has no role is fixed for the whole run."""

    NONE = 0
    NETWORK = enum.auto()
    """An option of the default networks, which a warm start cannot change."""
    WEIGHTS = enum.auto()
    """Another setting on which the weights depend."""
    RATE = enum.auto()
    """A resume keeps it, unless the call names another."""
    FEEDING = enum.auto()
    """How often an agent is trained, and on how much. `train` may set it on an agent that is already built."""
    MACHINE = enum.auto()
    """It may differ on a resume, and a warm start does not inherit it."""
    TASK = enum.auto()
    """A setting of the run that every resume inherits."""
    ONLINE = enum.auto()
    """It has no effect without an env."""
    LOOP = enum.auto()
    """The loop takes it as it is."""
    INCIDENTAL = enum.auto()
    """Runs that differ only in it are seeds of one experiment."""
    SPEED = enum.auto()
    """The same, unless they are compared in time."""


def setting(
    default: Value,
    meaning: str,
    *,
    low: float = 0,
    high: float = math.inf,
    before: object = ...,
    role: Role = Role.NONE,
) -> Value:
    """A field with its meaning, for help texts, the closed range of its numbers, and its roles in a run.

    `before` is what a run gets that was stored before there was this setting, if not the default.
    """
    metadata = {"meaning": meaning, "low": low, "high": high, "before": before, "role": role}
    return dataclasses.field(default=default, metadata=metadata)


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
    def names(cls, role: Role | None = None) -> list[str]:
        """All of them, or those with any of these roles."""
        fields = dataclasses.fields(cls)
        return [field.name for field in fields if role is None or role & field.metadata.get("role", Role.NONE)]

    @classmethod
    def as_before(cls) -> dict[str, object]:
        """For a stored run, the values of settings that it does not know."""
        befores = {field.name: field.metadata.get("before", ...) for field in dataclasses.fields(cls)}
        return {name: value for name, value in befores.items() if value is not ...}

    @classmethod
    def annotated_in(cls, owner: type) -> type[Self]:
        """The class with which `owner` annotates its attribute `settings`."""
        kind = inspect.get_annotations(owner, eval_str=True)["settings"]
        if not (isinstance(kind, type) and issubclass(kind, cls) and "__dataclass_fields__" in vars(kind)):
            raise UsageError(
                f"{owner.__name__}.settings must be annotated with a subclass of AlgorithmSettings that is decorated "
                f"with @dataclass(frozen=True, kw_only=True), not with {kind!r}."
            )
        return kind

    @classmethod
    def parse(cls, values: Mapping[str, object], owner: str) -> Self:
        """Build from keywords; an unknown one is an error that names the nearest."""
        for name in values:
            if name not in cls.names():
                refuse_removed(name)
                raise unknown(f"{owner} setting", name, cls.names())
        return cls(**values)

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names()}


def refuse_removed(name: str) -> None:
    """For a name that is not known, where the nearest one would mislead."""
    if name in ("practice", "rarity_limit", "overlap", "preset=large"):
        raise UsageError(f"{name} has been removed. Leave it out; a run that used it still resumes. See the changelog.")


def checked(name: str, value: object, annotation: object, *, low: float = 0, high: float = math.inf) -> Any:
    """`value` as the annotated type, or an error that says what `name` must be."""
    try:
        return _convert(value, annotation, low, high)
    except (TypeError, OverflowError):
        raise UsageError(f"{name} must be {_describe(annotation, low, high)}, not {value!r}.") from None


def is_sequence(value: object) -> TypeGuard[Iterable[object]]:
    """A list, a tuple, an array, or any of their likes, such as a configuration library gives."""
    return (isinstance(value, Sequence) and not isinstance(value, str | bytes)) or getattr(value, "ndim", 0) > 0


def signature(function: Callable[..., object]) -> inspect.Signature:
    """Of a user's function, whose annotations may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def scheduled(name: str, schedule: Schedule, step: int) -> float:
    if isinstance(schedule, float):
        return schedule
    if isinstance(schedule, Mapping):
        return float(np.interp(step, list(schedule), list(schedule.values())))
    return checked(f"{name}({step})", schedule(step) if callable(schedule) else schedule, float)


_annotations: Callable[[type], dict[str, object]] = functools.cache(typing.get_type_hints)
_UNIONS = (types.UnionType, typing.Union)


def _convert(value: Any, annotation: Any, low: float, high: float) -> Any:
    """`value` as the annotated type. Raises TypeError if it is not one, or lies out of range."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (Any, object):
        return value
    if annotation in (Schedule, Schedule | None) and value is not None:
        if isinstance(value, Mapping) and value:  # JSON and TOML make text of the steps.
            points = {_convert(_number(step), int, 0, math.inf): rate for step, rate in value.items()}
            return {step: _convert(points[step], float, low, high) for step in sorted(points)}
        return value if callable(value) else _convert(value, float, low, high)
    if origin in _UNIONS:  # Otherwise only `X | None` occurs.
        return None if value is None else _convert(value, arguments[0], low, high)
    if origin is tuple:
        if is_sequence(value):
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


def _number(text: object) -> object:
    try:
        return float(text) if isinstance(text, str) else text
    except ValueError:
        return text


def _describe(annotation: Any, low: float, high: float) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (Schedule, Schedule | None):
        return f"{_describe(float, low, high)}, a dict of steps to such numbers, or a function of the step"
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
