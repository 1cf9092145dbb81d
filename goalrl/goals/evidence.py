"""What the played steps show about an env's rewards, successes and endings.

The measure of success is a step's *shortfall*: how far its reward lies from what it would pay were its goal
the one it achieved. Costs that do not depend on the goal cancel in that, and so does the reward's convention.
"""

import dataclasses
import math
import sys
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from goalrl.stepwise import Flags, Numbers, count, largest, least, negated, size, where

TOLERANCE = 1e-6
"""As a share of the largest shortfall."""
FLOAT32_ROUNDING = 2e-7
STEPS_ALL_PROBED = 500
STEPS_BETWEEN_PROBES = 17
NEAR = 0.1
"""The share of the largest shortfall below which a step counts as near its goal."""
JUST_UNDER = 0.999
UNSEEN = sys.float_info.max  # JSON has no infinity.


class Verdict(NamedTuple):
    """One step as it was played, or steps `[n]`."""

    reward: Numbers
    flag: Flags | None
    """The success flag in `info`."""
    success: Flags
    terminal: Flags
    shortfall: Numbers = 1.0
    best_reward: Numbers = 0.0
    cost: Numbers = 0.0
    """The recorded reward less the function's."""
    shown_late: Flags = False
    """Whether it was paid under the goal that only the observation after it shows."""
    ends: Flags = False
    """The terminal function's answer, if there is one."""
    could_end: Flags = False
    read: Set[str] = frozenset()
    is_failure: Flags = False
    """Whether it is known to be one, whatever its shortfall."""

    @property
    def miss(self) -> Numbers:
        """Of an ending: infinite for a known failure, and its shortfall where later steps must tell. Else 0."""
        if not count(self.terminal):
            return 0.0
        return where(self.terminal & negated(self.success), where(self.is_failure, math.inf, self.shortfall), 0.0)


@dataclasses.dataclass
class Endings:
    is_borrowed: bool = False
    """Whether this comes from recorded episodes. It then holds only until the env shows its own."""
    largest_successful_shortfall: float = -1.0
    least_failing_shortfall: float = UNSEEN
    least_unflagged_shortfall: float = UNSEEN
    """Among the steps without a success flag that did not end their episode."""
    least_ending_shortfall: float = UNSEEN
    """Among those that did."""
    near_misses: int = 0
    far_misses: int = 0
    """Endings without a success flag, though a step at least as near its goal went on."""
    successes_that_ended: int = 0
    successes_that_went_on: int = 0
    function_credit: int = 0
    """Endings that the terminal function got right, less those it got wrong."""


@dataclasses.dataclass
class Evidence(Endings):
    steps: int = 0
    near_steps: int = 0
    steps_with_cost: int = 0
    best_reward: float = 0.0
    best_reward_varies: bool = False
    least_shortfall: float = UNSEEN
    largest_shortfall: float = 0.0
    failures_costs: list[float] = dataclasses.field(default_factory=list)
    failures_best_rewards: list[float] = dataclasses.field(default_factory=list)
    """The least and the largest."""
    baseline_costs: list[float] = dataclasses.field(default_factory=list)
    baseline_best_rewards: list[float] = dataclasses.field(default_factory=list)
    """As `Steps.baseline` first gave them."""
    usual_cost: float = 0.0
    goals_are_noisy: bool = False
    """Whether steps near the border of success are paid now as one side, now as the other, as with a noisy sensor."""
    bonus: float = 0.0
    """What a success is paid beside the reward function's value."""
    costs_follow_goal: bool = False
    reads_info: bool = False
    function_can_end: bool = False
    function_heeds_goals: bool = False
    """Whether it would have ended a step that went on, had that met its goal."""
    function_reads_success: bool = False
    """Whether it has ended a success with the help of `info`."""

    @property
    def tolerance(self) -> float:
        """The difference between two rewards that rounding explains."""
        return TOLERANCE * self.largest_shortfall + FLOAT32_ROUNDING * abs(self.best_reward)

    @property
    def is_sparse(self) -> bool:
        return self.largest_shortfall * JUST_UNDER <= self.least_shortfall

    @property
    def successes(self) -> int:
        return self.successes_that_ended + self.successes_that_went_on

    def can_skip_probe(self, steps: int) -> bool:
        """Whether trying a round of steps with their goals reached has long told nothing new, and is not due again."""
        rounds = self.steps // steps
        is_early = self.steps <= STEPS_ALL_PROBED or rounds <= STEPS_BETWEEN_PROBES
        return not (is_early or self.reads_info or self.best_reward_varies) and rounds % STEPS_BETWEEN_PROBES != 0

    @property
    def ends_on_success(self) -> bool:
        if self.successes:
            return self.successes_that_ended > self.successes_that_went_on
        return self.least_ending_shortfall < JUST_UNDER * self._least_going_on < JUST_UNDER * UNSEEN

    @property
    def endings_are_unclear(self) -> bool:
        """Whether episodes end far more often near the goal than elsewhere, but at no one distance from it."""
        far_steps = self.steps - self.near_steps
        return self.near_misses >= 20 and self.near_misses * far_steps > 10 * (self.far_misses + 1) * self.near_steps

    @property
    def known_threshold(self) -> float | None:
        """The shortfall up to which a step is a success, where flags or a sparse reward show it."""
        successful, failing = self.largest_successful_shortfall, self.least_failing_shortfall
        if successful < 0 or successful >= failing:
            return self.tolerance if self.is_sparse else None
        if successful < self.least_unflagged_shortfall < failing and self.ends_on_success:
            failing = self.least_unflagged_shortfall  # Had it succeeded, it would have ended.
        return successful + self.tolerance if failing == UNSEEN else (successful + failing) / 2

    @property
    def threshold(self) -> float | None:
        """The known one. Or else, in a task that ends on success, just under the nearest step that went on."""
        if (known := self.known_threshold) is None and self.ends_on_success and self._least_going_on < UNSEEN:
            return max(JUST_UNDER * self._least_going_on, self.tolerance)
        return known

    @property
    def _least_going_on(self) -> float:
        return min(self.least_failing_shortfall, self.least_unflagged_shortfall)

    def misses(self, shortfalls: np.ndarray) -> np.ndarray:
        """Which endings with these shortfalls are surely no successes."""
        if self.known_threshold == self.tolerance:
            return shortfalls > self.tolerance
        return shortfalls > max(JUST_UNDER * self._least_going_on, self.largest_successful_shortfall, self.tolerance)

    def hits(self, shortfalls: np.ndarray) -> np.ndarray:
        """Which endings that were in doubt, with these shortfalls, have proved to be successes."""
        return (shortfalls > 0) & (shortfalls <= (self.threshold or 0.0))

    def flips(self, costs: np.ndarray, met: np.ndarray) -> np.ndarray:
        """The part of each cost that only pays a failure as a success, or the reverse, under a sparse reward."""
        due = np.where(met, -1, 1) * (gap := self.largest_shortfall + self.bonus)
        is_flip = np.abs(costs - self.bonus * met - self.usual_cost - due) < gap / 2
        # If failures have costs of that size too, they are real ones.
        return due * is_flip * (self.is_sparse and min(self.failures_costs, default=0) > self.usual_cost - gap / 2)

    def count(self, verdict: Verdict) -> None:
        _, _, success, terminal, shortfall, best_reward, cost, _, ends, could_end, read, _ = verdict
        if self.is_borrowed and count(success | terminal):
            self.take_endings(Evidence())
        if not self.steps:
            self.best_reward = float(np.ravel(best_reward)[0])
        self.steps += size(terminal)
        self.steps_with_cost += count(cost != 0)
        self.largest_shortfall = largest(self.largest_shortfall, shortfall)
        tolerance = self.tolerance
        self.best_reward_varies |= count(((gap := best_reward - self.best_reward) > tolerance) | (gap < -tolerance)) > 0
        self.least_shortfall = least(self.least_shortfall, shortfall, falls_short := shortfall > tolerance)
        if count(failed := falls_short & negated(success)):
            _widen(self.failures_costs, cost, failed)
            _widen(self.failures_best_rewards, best_reward, failed)
        self._count_ending(verdict, tolerance)
        self.reads_info |= bool(read)
        if count(could_end):
            self.function_can_end = True
            self.function_heeds_goals |= count(could_end & negated(terminal)) > 0
        if answers := count(counts := ends | (success & terminal)):
            self.function_credit += 2 * count(counts & (ends == terminal)) - answers
            self.function_reads_success |= bool(read) and count(ends & success) > 0

    def _count_ending(self, verdict: Verdict, tolerance: float) -> None:
        flag, shortfall, went_on = verdict.flag, verdict.shortfall, negated(verdict.terminal)
        is_near = shortfall < NEAR * self.largest_shortfall
        self.near_steps += count(is_near)
        is_certain: Flags
        if flag is None:
            self.least_unflagged_shortfall = least(self.least_unflagged_shortfall, shortfall, went_on)
            # Only a certain success counts. The threshold is a guess, and would confirm itself.
            is_certain = shortfall <= max(self.largest_successful_shortfall, tolerance)
        else:
            self.largest_successful_shortfall = largest(self.largest_successful_shortfall, shortfall, flag)
            # A crash can happen on the goal itself, so only failures that went on mark the boundary.
            self.least_failing_shortfall = least(self.least_failing_shortfall, shortfall, went_on & negated(flag))
            is_certain = flag | (shortfall <= tolerance)
        self.successes_that_went_on += count(went_on & is_certain)
        if count(verdict.terminal):
            self.successes_that_ended += count(verdict.terminal & verdict.success)
            is_doubtful = ((miss := verdict.miss) > 0) & (miss < math.inf)
            self.least_ending_shortfall = least(self.least_ending_shortfall, shortfall, is_doubtful)
            self.near_misses += count(is_doubtful & is_near & (shortfall >= self._least_going_on))
            self.far_misses += count(is_doubtful & negated(is_near))

    def take_endings(self, other: "Evidence") -> None:
        """Replace all that is known of successes and endings."""
        for field in dataclasses.fields(Endings):
            setattr(self, field.name, getattr(other, field.name))


def _widen(bounds: list[float], values: Numbers, among: Flags) -> None:
    low, high = bounds or (UNSEEN, -UNSEEN)
    if count((values < low) | (values > high)):
        bounds[:] = least(low, values, among), largest(high, values, among)
