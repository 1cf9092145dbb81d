"""Stops a run whose losses or weights are no longer finite, before they can replace sound ones."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.run.logging.metrics import is_scalar, number
from goalrl.run.protocols import Metrics

DIVERGED = "train/diverged"
"""The metric that such a run logs last."""


class DivergedError(UsageError, FloatingPointError):
    """Training has left the finite numbers."""


def check_losses(metrics: Metrics, step: int) -> None:
    for name, value in metrics.items():
        if "loss" in name and is_scalar(value) and not math.isfinite(number(value)):
            raise _diverged(f"{name} is {number(value)}", step)


class WeightCheck:
    """Checks the entries of an agent's state that it names as `learned_parts`.

    If it names none, infinity and NaN may be its own marks. Then the arrays count that were finite in the first state.
    """

    def __init__(self) -> None:
        self._finite_at_first: set[str] | None = None

    def check(self, agent: object, saved: State, step: int) -> None:
        parts = getattr(agent, "learned_parts", None)
        arrays = dict(_float_arrays({key: saved[key] for key in saved if parts is None or key in parts}, "state"))
        unsound = [place for place, array in arrays.items() if not np.isfinite(array).all()]
        if parts is None:
            if self._finite_at_first is None:
                self._finite_at_first = arrays.keys() - unsound
            unsound = [place for place in unsound if place in self._finite_at_first]
        if unsound:
            raise _diverged(f"the agent's {unsound[0]} is not finite", step)


def _float_arrays(value: object, place: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
        yield place, value
    elif isinstance(value, Mapping | list | tuple):
        for key in value if isinstance(value, Mapping) else range(len(value)):
            yield from _float_arrays(value[key], f"{place}[{key!r}]")


def _diverged(finding: str, step: int) -> DivergedError:
    return DivergedError(
        f"Training has diverged by step {step:,}: {finding}. Lower learning_rate, or look for huge rewards, "
        "or for a division by zero in a loss or a network of your own."
    )
