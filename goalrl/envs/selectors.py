"""Saying where a value lies in an env's step: by key, by attribute, by position or by a function."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.instances.making import find_attribute
from goalrl.errors import UsageError
from goalrl.settings import signature

Selector = str | int | slice | Sequence[int] | Callable[..., ArrayLike]


class _WithInfo:
    """Marks a function of `(observation, info)`, so that its signature is read only once."""

    def __init__(self, function: Callable[..., ArrayLike]) -> None:
        self.function = function

    def __call__(self, observation: object, info: object) -> ArrayLike:
        return self.function(observation, info)


def check_selector(name: str, selector: Selector) -> Selector:
    """In the form that `select` takes."""
    if callable(selector):
        return _WithInfo(selector) if _needs_two(selector) else selector
    if isinstance(selector, str | slice):
        return selector
    if (positions := np.ravel(selector)).dtype.kind not in "iu":
        raise UsageError(f"{name} must be a key, a slice, a list of positions or a function, not {selector!r:.80}.")
    return positions.tolist()


def _needs_two(function: Callable[..., ArrayLike]) -> bool:
    try:
        signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # Built-in functions may have no signature.
        pass
    return False


def held_by(env: gymnasium.Env, path: str) -> ArrayLike | None:
    """A copy of the env's attribute, such as `task.goal`, or what its method gives. None if there is no such one."""
    first, *others = path.split(".")
    value = functools.reduce(lambda part, name: getattr(part, name, None), others, find_attribute(env, first))
    return copy.deepcopy(value() if callable(value) else value)


def select(
    name: str,
    selector: Selector | None,
    env: gymnasium.Env,
    observation: Any,
    info: Mapping[str, Any],
    default: ArrayLike | None = None,
) -> ArrayLike:
    """A key is looked for in the observation, and then in `info`. One that is in neither gives `default`, or else
    names an attribute of the env."""
    if callable(selector):
        return selector(observation, info) if isinstance(selector, _WithInfo) else selector(observation)
    if isinstance(selector, str):
        keyed = {**info, **observation} if isinstance(observation, Mapping) else info
        if (value := keyed.get(selector, default)) is None and (value := held_by(env, selector)) is None:
            raise UsageError(
                f"{name} names the key {selector!r}, but the observation and info have only {list(keyed)}, and the "
                "env has no such attribute. It must be there from the reset on."
            )
        return value
    flat = np.asarray(observation)
    last = (selector.stop or 0) - 1 if isinstance(selector, slice) else 0
    try:
        if flat.ndim == 1 and last < len(flat) and (chosen := flat[selector]).size:
            return chosen
    except IndexError:
        pass
    raise UsageError(f"{name} is {selector}, which does not fit a flat observation like {observation!r:.80}.")


def without(observation: Any, selector: Selector | None) -> Any:
    """The observation, less what a key or positions select in it. What a function selects cannot be told."""
    if isinstance(selector, str) and isinstance(observation, Mapping):
        return {key: part for key, part in observation.items() if key != selector}
    if not isinstance(selector, slice | list):
        return observation
    if isinstance(observation, tuple):
        return tuple(observation[place] for place in np.delete(range(len(observation)), selector))
    return np.delete(observation, selector)


def space_without(space: gymnasium.Space, selector: Selector | None) -> gymnasium.Space:
    if isinstance(selector, str) and isinstance(space, gymnasium.spaces.Dict):
        return gymnasium.spaces.Dict(list(without(space.spaces, selector).items()))
    if not isinstance(selector, slice | list):
        return space
    if isinstance(space, gymnasium.spaces.Tuple):
        return gymnasium.spaces.Tuple(without(space.spaces, selector))
    if isinstance(space, gymnasium.spaces.MultiDiscrete):
        return gymnasium.spaces.MultiDiscrete(without(space.nvec, selector), start=without(space.start, selector))
    box: Any = gymnasium.spaces.flatten_space(space)
    return gymnasium.spaces.Box(without(box.low, selector), without(box.high, selector), dtype=box.dtype)
