"""What the played steps show about an env's rewards, successes and endings.

The measure of success is a step's *shortfall*: how far its reward lies from what it would pay were its goal
the one it achieved. Costs that do not depend on the goal cancel in that, and so does the reward's convention.
"""

import dataclasses
import sys
from collections.abc import Set
from typing import NamedTuple

TOLERANCE = 1e-6
STEPS_ALL_PROBED = 500
STEPS_BETWEEN_PROBES = 17
UNSEEN = sys.float_info.max  # JSON has no infinity.


class Verdict(NamedTuple):
    """One step as it was played."""

    reward: float
    flag: bool | None
    """The success flag in `info`."""
    success: bool
    terminal: bool
    shortfall: float = 1.0
    best_reward: float = 0.0
    cost: float = 0.0
    """The recorded reward less the function's."""
    shown_late: bool = False
    """Whether it was paid under the goal that only the observation after it shows."""
    ends: bool = False
    """The terminal function's answer, if there is one."""
    could_end: bool = False
    read: Set[str] = frozenset()


@dataclasses.dataclass
class Evidence:
    steps: int = 0
    steps_with_cost: int = 0
    best_reward: float = 0.0
    best_reward_varies: bool = False
    least_shortfall: float = UNSEEN
    largest_shortfall: float = 0.0
    largest_successful_shortfall: float = -1.0
    least_failing_shortfall: float = UNSEEN
    least_unflagged_shortfall: float = UNSEEN
    """Among the steps without a success flag that did not end their episode."""
    successes_that_ended: int = 0
    successes_that_went_on: int = 0
    reads_info: bool = False
    function_can_end: bool = False
    function_credit: int = 0
    """Endings that the terminal function got right, less those it got wrong."""

    @property
    def can_skip_probe(self) -> bool:
        """Whether trying a step with its goal reached has long told nothing new, and is not due again."""
        settled = self.steps > STEPS_ALL_PROBED and not (self.reads_info or self.best_reward_varies)
        return settled and self.steps % STEPS_BETWEEN_PROBES != 0

    @property
    def keeps_costs(self) -> bool:
        """Whether `reward_fn` explains most steps, so that what it leaves out can be taken for a cost."""
        return 0 < 2 * self.steps_with_cost <= self.steps

    @property
    def ends_on_success(self) -> bool:
        return self.successes_that_ended > self.successes_that_went_on

    @property
    def flags_conflict(self) -> bool:
        return self.largest_successful_shortfall >= self.least_failing_shortfall

    @property
    def threshold(self) -> float | None:
        """The shortfall up to which a step is a success, if that is known."""
        successful, failing = self.largest_successful_shortfall, self.least_failing_shortfall
        if successful < 0 or successful >= failing:
            is_sparse = self.largest_shortfall <= self.least_shortfall * 1.001
            return TOLERANCE if is_sparse else None
        if successful < self.least_unflagged_shortfall < failing and self.ends_on_success:
            failing = self.least_unflagged_shortfall  # Had it succeeded, it would have ended.
        return successful + TOLERANCE if failing == UNSEEN else (successful + failing) / 2

    def count(self, verdict: Verdict) -> None:
        _, flag, success, terminal, shortfall, best_reward, cost, _, ends, could_end, read = verdict
        if not self.steps:
            self.best_reward = best_reward
        self.best_reward_varies |= abs(best_reward - self.best_reward) > TOLERANCE
        self.steps += 1
        self.steps_with_cost += cost != 0
        if shortfall > TOLERANCE:
            self.least_shortfall = min(self.least_shortfall, shortfall)
            self.largest_shortfall = max(self.largest_shortfall, shortfall)
        if flag:
            self.largest_successful_shortfall = max(self.largest_successful_shortfall, shortfall)
        if terminal:
            self.successes_that_ended += success
        elif flag is None:
            self.least_unflagged_shortfall = min(self.least_unflagged_shortfall, shortfall)
            # Only a certain success counts. The threshold is a guess, and would confirm itself.
            self.successes_that_went_on += shortfall <= max(self.largest_successful_shortfall, TOLERANCE)
        else:
            self.successes_that_went_on += flag or shortfall <= TOLERANCE
            if not flag:  # A crash can happen on the goal itself, so only failures that went on mark the boundary.
                self.least_failing_shortfall = min(self.least_failing_shortfall, shortfall)
        self.function_can_end |= could_end
        self.reads_info |= bool(read)
        if ends or (success and terminal):
            self.function_credit += 1 if ends == terminal else -1
