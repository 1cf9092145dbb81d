"""A few goals with their results, to tell whether a function came through a pickle unchanged.

A MuJoCo env is rebuilt from its constructor's arguments, and forgets a threshold that was set afterwards.
"""

import functools

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.functions import GoalFunction, Question
from goalrl.rows import State
from goalrl.trees import map_leaves

SCALES = np.geomspace(1e-3, 30, 160)
"""Float goals are also tried nearer and farther, so that some lie on each side of any threshold."""


def take_fingerprints(functions: list[GoalFunction], steps: list[Question]) -> State:
    """Each function's results around some steps."""
    return {each.name: {"steps": steps, "scales": SCALES, "results": _results(each, steps)} for each in functions}


def find_change(functions: list[GoalFunction], fingerprints: State) -> str | None:
    """How the first function that no longer gives what it gave differs."""
    for function in functions:
        if taken := fingerprints.get(function.name):
            results = _results(function, taken["steps"], taken["scales"])
            noise = 1e-6 * np.abs(np.nan_to_num(results)).max(initial=0)
            if (differs := ~np.isclose(results, taken["results"], rtol=1e-4, atol=noise, equal_nan=True)).any():
                return (
                    f"Once unpickled, {function.name} gives {results[differs][0]:g} for goals that gave "
                    f"{taken['results'][differs][0]:g} before. An env that is rebuilt from its constructor's "
                    "arguments forgets what was set later, such as a threshold."
                )
    return None


def _results(function: GoalFunction, steps: list[Question], scales: np.ndarray = SCALES) -> np.ndarray:
    results = []
    for number, (achieved, desired, info) in enumerate(steps):
        met = function.reached(achieved, desired, batched=False)  # type: ignore[arg-type]
        moved = [map_leaves(functools.partial(_between, scale), met, desired) for scale in scales]
        for goal in [met, desired, *(moved if number == 0 else [])]:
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
