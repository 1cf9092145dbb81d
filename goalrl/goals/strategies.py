"""Where a transition's new goal comes from (Andrychowicz et al., 2017, section 4.5)."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from goalrl.errors import UsageError, unknown
from goalrl.settings import checked

StrategyFunction = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
"""`(steps, lengths, generator)`, each `[n]` but the last, to the observations `[n]` whose goals are taken.

Step `t` leads from observation `t` to `t + 1`, so an answer runs from 1 to its episode's length.
"""
Strategy = str | StrategyFunction | Mapping[str, float] | Mapping[str | StrategyFunction, float]


def future(steps: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return steps + 1 + (generator.random(len(steps)) * (lengths - steps)).astype(np.intp)


def final(steps: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return lengths


def episode(steps: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return 1 + (generator.random(len(steps)) * lengths).astype(np.intp)


@dataclasses.dataclass(frozen=True, repr=False)
class ahead:
    """The strategy that takes the goal achieved `k` steps later, or at the episode's end if that comes first."""

    k: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", checked("k in ahead(k)", self.k, int, low=1, high=10**9))
        for name in ("__name__", "__qualname__"):  # A run's record knows a function by its name.
            object.__setattr__(self, name, repr(self))

    def __repr__(self) -> str:
        return f"ahead({self.k})"

    def __call__(self, steps: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return np.minimum(steps + self.k, lengths)


@dataclasses.dataclass(frozen=True)
class geometric:
    """The strategy that takes a later goal of the episode, each step's being `discount` times as likely as the last."""

    discount: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "__name__", repr(self))

    def __call__(self, steps: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        rate, left = -math.log(min(max(self.discount, 1e-9), 1 - 1e-9)), lengths - steps
        waits = -np.log1p(generator.random(len(steps)) * np.expm1(-rate * left)) / rate
        return steps + np.minimum(1 + waits.astype(np.intp), left)


WITHIN_EPISODE: dict[str, StrategyFunction] = {"future": future, "final": final, "episode": episode}
WITHIN_EPISODE |= {"next": ahead(1), "geometric": geometric(0.99)}
ACROSS_EPISODES = ("random", "desired")


@dataclasses.dataclass(frozen=True)
class Picker:
    """A strategy that picks among a few stored achieved goals, from any episodes.

    `pick` takes the goals `[n, ...]` from which the steps start and those on offer, and gives an index `[n]`.
    """

    pick: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


_Part = str | StrategyFunction | Picker


class StrategyMix:
    """One strategy or several with weights, checked."""

    def __init__(self, strategy: Strategy | Mapping[_Part, float]) -> None:
        parts: list[object] = list(strategy) if isinstance(strategy, Mapping) else [strategy]
        weights = list(strategy.values()) if isinstance(strategy, Mapping) else [1.0]
        valid = all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights)
        if not valid or not sum(weights):
            raise UsageError(f"The weights of a strategy must be 0 or more, and not all 0: {strategy!r}.")
        self._given: list[tuple[Any, float]] = list(zip(parts, weights, strict=True))
        self._parts = [_resolve(part) for part in parts]
        self._bounds = np.cumsum(weights)[:-1] / sum(weights)

    def narrowed(self, soon: StrategyFunction, beside: Picker) -> "StrategyMix":
        """With `soon` in place of those that look far ahead in the episode, and `beside` of those that look outside."""
        weights: dict[_Part, float] = {}
        for (given, weight), part in zip(self._given, self._parts, strict=True):
            looks_ahead = given in ("future", future) or isinstance(part, geometric)
            key = beside if given in ACROSS_EPISODES else soon if looks_ahead else given
            weights[key] = weights.get(key, 0) + weight
        return StrategyMix(weights)

    def deal(self, count: int, generator: np.random.Generator) -> Iterator[tuple[_Part, np.ndarray | slice]]:
        """Each strategy, by name only if it is in `ACROSS_EPISODES`, and the index of the rows it gets."""
        if len(self._parts) == 1:
            yield self._parts[0], slice(None)
            return
        dealt = self._bounds.searchsorted(generator.random(count), side="right")
        for number, part in enumerate(self._parts):
            (rows,) = (dealt == number).nonzero()
            if len(rows):
                yield part, rows


def _resolve(part: object) -> _Part:
    if isinstance(part, Picker):
        return part
    if callable(part):
        return part if isinstance(part, ahead | geometric) else _checked(part)
    if not isinstance(part, str):
        raise UsageError(f"strategy must be a name, a dict of names to weights or a function, not {part!r}.")
    if part in ACROSS_EPISODES:
        return part
    if part not in WITHIN_EPISODE:
        raise unknown("strategy", part, [*WITHIN_EPISODE, *ACROSS_EPISODES])
    return WITHIN_EPISODE[part]


def _checked(function: StrategyFunction) -> StrategyFunction:
    """A user's strategy, kept from reaching into another episode."""

    def choose(steps: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        chosen = np.asarray(function(steps.copy(), lengths.copy(), generator))
        fits = chosen.shape == steps.shape and chosen.dtype.kind in "iu"
        if not fits or (chosen < 1).any() or (chosen > lengths).any():
            raise UsageError(
                "strategy(steps, lengths, generator) must give, for each step, a whole number from 1 to the "
                f"length of its episode. For lengths {lengths[:8]} it gave {chosen.ravel()[:8]}."
            )
        return chosen.astype(np.intp)

    return choose
