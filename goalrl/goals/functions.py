"""Calling a user's reward or terminal function, in batches only where that gives the right answer."""

import contextlib
import copy
import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import Goal, Info, as_if_reached, count_rows, take_rows
from goalrl.goals.making import GoalMaker
from goalrl.settings import signature
from goalrl.stateful import Stateful
from goalrl.trees import map_leaves

GoalCallable = Callable[..., Any]
Question = tuple[object, object, Info]
"""The arguments of a goal function, for one step or for a batch."""

BATCHED_FORMS = ("dict of arrays", "array of dicts")
"""The ways to hand `info` to a batched call. The second is Stable-Baselines3's."""
ROWS_BEFORE_TRUST = 64
CALLS_BETWEEN_AUDITS = 100
ROWS_IN_AN_AUDIT = 16


class GoalFunction(Stateful):
    """A function of `(achieved_goal, desired_goal, info)` that gives one number for each step.

    The answer for a single step is taken as the truth. A batched form is used once it has agreed with it
    on enough rows, successes and failures among them, and is audited now and then from there on.
    """

    # A batch may round differently from its rows, so an exact resume must call in the same way.
    saved = ("forms", "_rows_agreed", "_calls")
    _takes_tensors = False
    fault: str | None = None
    """Why the function may not be called any more, if that is so."""

    def __init__(self, function: GoalCallable, name: str = "reward_fn", maker: GoalMaker | None = None) -> None:
        if not callable(function):
            raise UsageError(f"{name} must be a function of (achieved_goal, desired_goal, info), not {function!r}.")
        self.function = function
        self.name, self.maker = name, maker
        self.forms = list(BATCHED_FORMS)
        """The batched forms not yet seen to be wrong."""
        self._rows_agreed = 0
        self._calls = 0
        self._warned = False

    def one(self, achieved: object, desired: object, info: Info, read: set[str] | None = None) -> float:
        """The result for one step. The keys of `info` that the function looks at are added to `read`."""
        self.check_usable()
        try:
            result, watched = self._answer(achieved, desired, info)
        except UsageError as error:
            result, watched = self._on_tensors(achieved, desired, info, error)
        if not math.isfinite(result):
            raise UsageError(f"{self.name} gave {result} for achieved {achieved} and desired {desired}.")
        if read is not None:
            read |= watched.read
        return result

    def __call__(
        self, achieved: object, desired: object, info: Info | None = None, read: set[str] | None = None
    ) -> np.ndarray:
        """The results `[n]`, as float64, for goals `[n, ...]` and an `info` of arrays `[n, ...]`."""
        steps: Question = (achieved, desired, dict(info or {}))
        self.check_usable()
        self._calls += 1
        trusted = self._rows_agreed >= ROWS_BEFORE_TRUST
        if self.forms and not trusted:
            self._compare(take_rows(steps, slice(ROWS_BEFORE_TRUST)))
        elif self.forms and self._calls % CALLS_BETWEEN_AUDITS == 0:
            self._compare(take_rows(steps, slice(ROWS_IN_AN_AUDIT)))
        if self.forms and self._rows_agreed >= ROWS_BEFORE_TRUST:
            results = self._batched(self.forms[0], steps, read)
            if results is not None:
                return results
        return self._by_rows(steps, read)

    def reached(self, achieved: Goal, desired: Goal, *, batched: bool = True) -> Goal:
        """A goal that `achieved` meets: itself, unless there is a `relabel_fn`."""
        if self.maker is None:
            return achieved
        return self.maker(achieved, desired) if batched else self.maker.one(achieved, desired)

    def check_usable(self) -> None:
        if self.fault:
            raise UsageError(self.fault)

    def _compare(self, steps: Question) -> None:
        """Drop the batched forms that differ from the rows, on these steps and on variations of them."""
        achieved, desired, info = cast(tuple[Goal, Goal, Info], steps)
        count, met = count_rows(achieved), self.reached(achieved, desired)
        reached = (achieved, met, as_if_reached(info))
        swapped = (achieved, take_rows(met, slice(None, None, -1)), info)
        probe = map_leaves(lambda *parts: np.concatenate(parts), steps, reached, swapped)
        expected = self._by_rows(probe)
        self.forms = [form for form in self.forms if _agree(self._batched(form, probe), expected)]
        if count > 1 and expected.min() < expected.max():
            self._rows_agreed += count
        if not self.forms and not self._warned:
            self._warned = True
            warnings.warn(
                f"{self.name} does not give the right result for a batch of goals, so it is called row by "
                "row, which is slower. To speed it up, reduce over the last axis only (axis=-1).",
                stacklevel=2,
            )

    def _by_rows(self, steps: Question, read: set[str] | None = None) -> np.ndarray:
        return np.array([self.one(*take_rows(steps, row), read) for row in range(count_rows(steps[0]))])

    def _batched(self, form: str, steps: Question, read: set[str] | None = None) -> np.ndarray | None:
        """The results of one batched call, or None if it fails or they are not a number for each row."""
        achieved, desired, info = steps
        count, info = count_rows(achieved), _as_tensors(info) if self._takes_tensors else info
        infos = [info] if form == "dict of arrays" else [take_rows(info, row) for row in range(count)]
        if read is not None:
            infos = [_WatchedInfo(each, read) for each in infos]
        given = infos[0] if form == "dict of arrays" else _object_array(infos)
        try:
            results = np.asarray(self.function(self._given(achieved), self._given(desired), given), np.float64)
            results = results.reshape(count)
        except Exception:
            return None
        return results if np.count_nonzero(np.isfinite(results)) == count else None

    def _answer(self, achieved: object, desired: object, info: Info) -> tuple[float, "_WatchedInfo"]:
        given = self._given
        watched = _WatchedInfo(given(info) if self._takes_tensors else info)
        try:
            return _number(self.function(given(achieved), given(desired), watched)), watched
        except Exception as error:
            return self._as_batch_of_one(achieved, desired, info, error)

    def _on_tensors(
        self, achieved: object, desired: object, info: Info, error: UsageError
    ) -> tuple[float, "_WatchedInfo"]:
        """The functions of a simulator in PyTorch may take no arrays of NumPy."""
        if (
            not self._takes_tensors
            and "torch" in sys.modules
            and isinstance(error.__cause__, TypeError | AttributeError)
        ):
            self._takes_tensors = True
            with contextlib.suppress(UsageError):
                return self._answer(achieved, desired, info)
            self._takes_tensors = False
        raise error

    @property
    def _given(self) -> Callable[[Any], Any]:
        """Makes the copies that the function gets, since some work in place."""
        return _as_tensors if self._takes_tensors else _copy

    def _as_batch_of_one(
        self, achieved: object, desired: object, info: Info, error: Exception
    ) -> tuple[float, "_WatchedInfo"]:
        """Some functions take nothing but batches."""
        achieved, desired = map_leaves(_add_axis, (achieved, desired))
        with_axis = _info_with_axis(info)
        columns, single = _WatchedInfo(_as_tensors(with_axis) if self._takes_tensors else with_axis), _WatchedInfo(info)
        for given, watched in ((columns, columns), (_object_array([single]), single)):
            with contextlib.suppress(Exception):
                return _number(self.function(self._given(achieved), self._given(desired), given)), watched
        raise UsageError(
            f"{self.name}(achieved_goal, desired_goal, info) must give one number for one step, but it "
            f"failed with {type(error).__name__}: {error}. That step's info has the keys {list(info)}."
        ) from error


class _WatchedInfo(dict):
    """An `info` that notes which of its keys are looked at."""

    __slots__ = ("read",)

    def __init__(self, info: Info, read: set[str] | None = None) -> None:
        dict.__init__(self, info)
        self.read: set[str] = set() if read is None else read


def _watched(method: Callable[..., object], *, takes_key: bool) -> Callable[..., object]:
    def watched(info: _WatchedInfo, *arguments: str, **keywords: object) -> object:
        info.read.update(arguments[:1] if takes_key else info.keys())
        return method(info, *arguments, *keywords.values())

    return watched


for _name in ("__getitem__", "__contains__", "get", "pop", "__iter__", "items", "values"):
    setattr(_WatchedInfo, _name, _watched(getattr(dict, _name), takes_key=_name not in ("__iter__", "items", "values")))


def _number(result: object) -> float:
    return float(result if isinstance(result, (float, int, np.number)) else np.asarray(result).item())


def _copy(goals: object) -> object:
    return goals.copy() if isinstance(goals, np.ndarray) else map_leaves(copy.copy, goals)


def _as_tensors(values: Any) -> Any:
    def convert(leaf: object) -> object:
        is_numeric = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biuf"
        return sys.modules["torch"].from_numpy(np.array(leaf)) if is_numeric else leaf

    return map_leaves(convert, values)


def _add_axis(leaf: object) -> np.ndarray:
    return np.asarray(leaf)[None]


def _info_with_axis(info: Info) -> Info:
    columns: dict[str, object] = {}
    for key, value in info.items():
        try:
            columns[key] = _info_with_axis(value) if isinstance(value, Mapping) else _add_axis(value)
        except ValueError:
            columns[key] = _object_array([value])
    return columns


def _object_array(items: Sequence[object]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _agree(results: np.ndarray | None, expected: np.ndarray) -> bool:
    noise = 1e-4 * np.ptp(expected)
    return results is not None and np.allclose(results, expected, rtol=1e-6, atol=noise)


def takes_goals(function: object) -> bool:
    """Many envs without goals have a helper called `compute_reward` too, which takes an action or nothing."""
    try:
        return callable(function) and len(signature(function).parameters) >= 2
    except ValueError:  # It is compiled.
        return True
