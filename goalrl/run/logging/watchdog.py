"""Warns when a run is plainly going nowhere."""

import math
import warnings

from goalrl.run.logging.metrics import number
from goalrl.run.protocols import Metrics

_PATIENCE_STEPS = 5_000
_DIVERGED_FACTOR = 5.0
_STUCK_CAUSES = {
    0.0: (
        "No relabelled sample has succeeded",
        "The reward function probably does not pay when the achieved goal equals the desired one, "
        "or gets them in other units or another order.",
    ),
    1.0: (
        "Every relabelled sample has succeeded",
        "The achieved goal probably never moves, or the tolerance is so wide that any goal is met.",
    ),
}


class Watchdog:
    """A logger that gives each of its warnings once, with the likely cause."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._success = math.nan
        self._success_since = 0
        self._return_bound = math.inf

    def write(self, step: int, metrics: Metrics) -> None:
        if "replay/relabelled_success" in metrics:
            self._check_hindsight(step, number(metrics["replay/relabelled_success"]))
        self._return_bound = abs(number(metrics.get("train/return_bound", self._return_bound)))
        if abs(number(metrics.get("train/q", 0.0))) > _DIVERGED_FACTOR * max(self._return_bound, 1.0):
            self._warn(
                "diverged",
                f"The values are diverging: Q is {metrics['train/q']:.3g} at step {step:,}, and no return "
                f"can exceed {self._return_bound:.3g} in size. "
                "Lower learning_rate, updates_per_step or discount.",
            )

    def close(self) -> None:
        """There is nothing to release."""

    def _check_hindsight(self, step: int, success: float) -> None:
        if success != self._success:
            self._success, self._success_since = success, step
        elif success in _STUCK_CAUSES and (steps := step - self._success_since) >= _PATIENCE_STEPS:
            finding, cause = _STUCK_CAUSES[success]
            self._warn(finding, f"{finding} for {steps:,} steps. {cause} Run `goalrl check` on the env.")

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, stacklevel=1)
