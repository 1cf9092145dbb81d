"""A few goals with their results, to tell whether a function came through a pickle unchanged.

A MuJoCo env is rebuilt from its constructor's arguments, and forgets a threshold that was set afterwards.
"""

import functools
from typing import Any

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import map_leaves
from goalrl.goals.functions import GoalFunction
from goalrl.rows import State

SCALES = np.geomspace(1e-3, 30, 160)
"""Float goals are also tried nearer and farther, so that some lie on each side of any threshold."""


def take_fingerprint(function: GoalFunction, steps: list[tuple[Any, Any, Any]]) -> State:
    """The function's results around some `(achieved, desired, info)`."""
    return {"steps": steps, "scales": SCALES, "results": _results(function, steps, SCALES)}


def check_fingerprint(function: GoalFunction, fingerprint: State) -> None:
    results = _results(function, fingerprint["steps"], fingerprint["scales"])
    differs = ~np.isclose(results, fingerprint["results"], rtol=1e-4, atol=1e-6, equal_nan=True)
    if differs.any():
        raise UsageError(
            f"After unpickling, {function.name} gives {results[differs][0]:g} for goals that gave "
            f"{fingerprint['results'][differs][0]:g} before. An env that is rebuilt from its constructor's "
            "arguments forgets what was set later, such as a threshold. Give that setting to the "
            "constructor, or use a plain function."
        )


def _results(function: GoalFunction, steps: list[tuple[Any, Any, Any]], scales: np.ndarray) -> np.ndarray:
    results = []
    for number, (achieved, desired, info) in enumerate(steps):
        moved = [map_leaves(functools.partial(_between, scale), achieved, desired) for scale in scales]
        for goal in [achieved, desired, *(moved if number == 0 else [])]:
            try:
                results.append(function.one(achieved, goal, info))
            except UsageError:  # These goals may lie where the function was never meant to work.
                results.append(np.nan)
    return np.array(results)


def _between(scale: float, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    if desired.dtype.kind != "f":
        return desired
    direction = desired - achieved if np.any(desired != achieved) else np.ones_like(desired)
    return achieved + float(scale) * direction
