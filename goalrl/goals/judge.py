"""What a step would have paid, and whether it would have ended the episode, under another goal.

Envs seldom say all of this, so the rest is learned from the steps that were played. The measure of success
is a step's *shortfall*: how far its reward lies from what it would pay were its goal the one it achieved.
Costs that do not depend on the goal cancel in that difference, and so does the reward's convention.
"""

import dataclasses
import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import SUCCESS_KEYS, as_if_reached, linked_keys, read_success
from goalrl.goals.fingerprint import check_fingerprint, take_fingerprint
from goalrl.goals.functions import GoalCallable, GoalFunction
from goalrl.rows import State

TOLERANCE = 1e-6
STEPS_ALL_PROBED = 500
STEPS_BETWEEN_PROBES = 17
UNSEEN = sys.float_info.max  # JSON has no infinity.


class Goals(NamedTuple):
    """The goals in one observation."""

    achieved: Any
    desired: Any


class Verdict(NamedTuple):
    """One step as it was played."""

    reward: float
    cost: float
    """The recorded reward less the function's."""
    best_reward: float
    shortfall: float
    flag: bool | None
    """The success flag in `info`."""
    success: bool
    terminal: bool
    ends: bool
    """The terminal function's answer, if there is one."""
    could_end: bool
    read: set[str]


class Scores(NamedTuple):
    """Steps `[n]` under new goals. None stands for "cannot be told" in `met` and "nowhere" in `ends`."""

    rewards: np.ndarray
    met: np.ndarray | None
    ends: np.ndarray | None


@dataclasses.dataclass
class Evidence:
    """What the played steps have shown."""

    steps: int = 0
    steps_with_cost: int = 0
    best_reward: float = 0.0
    best_reward_varies: bool = False
    least_shortfall: float = UNSEEN
    largest_shortfall: float = 0.0
    largest_successful_shortfall: float = -1.0
    least_failing_shortfall: float = UNSEEN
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
    def is_sparse(self) -> bool:
        return self.largest_shortfall <= self.least_shortfall * 1.001

    @property
    def flags_conflict(self) -> bool:
        return self.largest_successful_shortfall >= self.least_failing_shortfall

    @property
    def threshold(self) -> float | None:
        """The shortfall up to which a step is a success, if that is known."""
        if self.largest_successful_shortfall < 0 or self.flags_conflict:
            return TOLERANCE if self.is_sparse else None
        if self.least_failing_shortfall == UNSEEN:
            return self.largest_successful_shortfall + TOLERANCE
        return (self.largest_successful_shortfall + self.least_failing_shortfall) / 2


class Judge:
    """Scores steps under any goal. Termination comes from the first of these that there is:

    1. `terminal_fn`;
    2. the `compute_terminated` beside `reward_fn`, unless the played steps contradict it;
    3. success, once most of the successes played have ended their episodes.
    """

    def __init__(self, reward_fn: GoalCallable, terminal_fn: GoalCallable | None = None) -> None:
        self.reward = GoalFunction(reward_fn, "reward_fn")
        self.terminal: GoalFunction | None = None
        self._terminal_is_given = terminal_fn is not None
        if terminal_fn is not None:
            self.terminal = GoalFunction(terminal_fn, "terminal_fn")
        elif found := _find_compute_terminated(reward_fn):
            self.terminal = GoalFunction(found, "compute_terminated")
        self.evidence = Evidence()
        self._warned: set[str] = set()

    @property
    def keeps_costs(self) -> bool:
        """Whether `reward_fn` explains most steps, so that what it leaves out can be taken for a cost."""
        return 0 < 2 * self.evidence.steps_with_cost <= self.evidence.steps

    def assess(self, before: Goals, after: Goals, info: Mapping[str, Any], reward: Any, terminal: bool) -> Verdict:
        """Judge a played step from the goals in its two observations, and change nothing."""
        evidence, achieved, desired = self.evidence, after.achieved, before.desired
        read: set[str] = set()
        computed = self.reward.one(achieved, desired, info, read)
        reward = computed if reward is None else float(reward)
        if _cost(reward, computed):
            # Some mazes show a new goal only one step after it has come into force.
            shown_late = self.reward.one(achieved, after.desired, info, read)
            if not _cost(reward, shown_late):
                desired, computed = after.desired, shown_late
        best, ends, could_end = evidence.best_reward, False, False
        if terminal or read or not evidence.can_skip_probe:
            reached_info = as_if_reached(info)
            best = self.reward.one(achieved, achieved, reached_info, read)
            could_end = bool(self._ends(achieved, achieved, reached_info, read))
        if terminal or could_end or evidence.function_can_end or not evidence.can_skip_probe:
            ends = self._ends(achieved, desired, info, read)
        cost, shortfall, flag = _cost(reward, computed), abs(best - computed), read_success(info)
        success = shortfall <= (evidence.threshold or TOLERANCE) if flag is None else flag
        if success and terminal and flag is None and read and not linked_keys(info):
            # A crash that pays the same wherever the goal is has no shortfall either.
            success = abs(self.reward.one(before.achieved, desired, info) - computed) > TOLERANCE
        return Verdict(reward, cost, best, shortfall, flag, success, terminal, ends, could_end or ends, read)

    def learn(self, verdict: Verdict) -> bool:
        """Count a played step. Gives whether it is a crash: an ending that no other goal would undo."""
        self._learn_rewards(verdict)
        evidence = self.evidence
        if verdict.success and verdict.terminal:
            evidence.successes_that_ended += 1
        elif not verdict.terminal and (verdict.success or verdict.shortfall <= TOLERANCE):
            evidence.successes_that_went_on += 1
        evidence.function_can_end |= verdict.could_end
        evidence.reads_info |= bool(verdict.read)
        if verdict.ends or (verdict.success and verdict.terminal):
            evidence.function_credit += 1 if verdict.ends == verdict.terminal else -1
        return verdict.terminal and not (verdict.ends if self._uses_function else verdict.success)

    def warn(self, verdict: Verdict) -> None:
        """Say, once for each kind, where a step that was learned from casts doubt on hindsight."""
        if verdict.cost:
            self._warn_once(
                "cost",
                f"A step was recorded with reward {verdict.reward:g}, but reward_fn gives "
                f"{verdict.reward - verdict.cost:g} for its original goal. While most steps agree, the "
                "difference is kept as a cost that does not depend on the goal. If most differ, relabelled "
                "steps get reward_fn's value alone: then pass a reward_fn that matches the env's reward.",
            )
        if not verdict.read.isdisjoint(SUCCESS_KEYS):
            self._warn_once(
                "flag",
                "reward_fn or terminal_fn reads the success flag in info, which belongs to the original "
                "goal and is not relabelled. Compute success from the two goals.",
            )
        unexplained = verdict.terminal and (verdict.flag is None or self.evidence.flags_conflict)
        if unexplained and not self._uses_function and self.evidence.threshold is None:
            self._warn_once(
                "ending",
                "Episodes end, but the rewards and success flags do not show which endings are "
                "successes, so relabelled steps may end wrongly. Pass "
                "terminal_fn(achieved_goal, desired_goal, info).",
            )

    def score(self, achieved: Any, desired: Any, info: Mapping[str, Any]) -> Scores:
        """Judge steps `[n]` under new goals. Costs and crashes are left to the caller, who stores them."""
        evidence, threshold = self.evidence, self.evidence.threshold
        rewards = self.reward(achieved, desired, info)
        ends_on_success = evidence.successes_that_ended > evidence.successes_that_went_on
        met = ends = None
        if threshold is not None or ends_on_success:
            varies = evidence.best_reward_varies
            best = self.reward(achieved, achieved, as_if_reached(info)) if varies else evidence.best_reward
            met = np.abs(best - rewards) <= (threshold or TOLERANCE)
        if not self._uses_function:
            ends = met if ends_on_success else None
        elif self.terminal and evidence.function_can_end:
            ends = self.terminal(achieved, desired, info) != 0
        return Scores(rewards, None if threshold is None else met, ends)

    def fingerprints(self, steps: list[tuple[Any, Any, Any]]) -> State:
        """What the functions give around some `(achieved, desired, info)`."""
        return {each.name: take_fingerprint(each, steps) for each in (self.reward, self.terminal) if each}

    def check(self, fingerprints: State) -> None:
        """Refuse functions that no longer give what they gave."""
        for function in (self.reward, self.terminal):
            if function and function.name in fingerprints:
                check_fingerprint(function, fingerprints[function.name])

    def save(self) -> State:
        return {
            "evidence": dataclasses.asdict(self.evidence),
            "reward": self.reward.save(),
            "terminal": self.terminal.save() if self.terminal else None,
        }

    def load(self, state: State) -> None:
        self.evidence = Evidence(**state["evidence"])
        self.reward.load(state["reward"])
        if self.terminal and state["terminal"]:
            self.terminal.load(state["terminal"])

    @property
    def _uses_function(self) -> bool:
        return self._terminal_is_given or (self.terminal is not None and self.evidence.function_credit >= 0)

    def _ends(self, achieved: Any, desired: Any, info: Mapping[str, Any], read: set[str]) -> bool:
        try:
            return self.terminal is not None and self.terminal.one(achieved, desired, info, read) != 0
        except UsageError:
            # Many envs inherit an abstract compute_terminated. The played steps will contradict it.
            if self._terminal_is_given:
                raise
            return False

    def _learn_rewards(self, verdict: Verdict) -> None:
        evidence, shortfall = self.evidence, verdict.shortfall
        if not evidence.steps:
            evidence.best_reward = verdict.best_reward
        evidence.best_reward_varies |= abs(verdict.best_reward - evidence.best_reward) > TOLERANCE
        evidence.steps += 1
        evidence.steps_with_cost += verdict.cost != 0
        if shortfall > TOLERANCE:
            evidence.least_shortfall = min(evidence.least_shortfall, shortfall)
            evidence.largest_shortfall = max(evidence.largest_shortfall, shortfall)
        if verdict.flag:
            evidence.largest_successful_shortfall = max(evidence.largest_successful_shortfall, shortfall)
        elif verdict.flag is not None and not verdict.terminal:
            # A crash can happen on the goal itself, so only the failures that went on mark the boundary.
            evidence.least_failing_shortfall = min(evidence.least_failing_shortfall, shortfall)

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, stacklevel=2)


class StepJudge(Judge):
    """For want of a reward function, a goal is met at the very step that it was taken from, and nowhere else."""

    def __init__(self) -> None:
        super().__init__(lambda achieved, desired, info: -1.0)

    def assess(self, before: Goals, after: Goals, info: Mapping[str, Any], reward: Any, terminal: bool) -> Verdict:
        if reward is None:
            raise UsageError("This buffer has no reward_fn, so the rewards must be given.")
        flag = read_success(info)
        return Verdict(float(reward), 0.0, 0.0, 1.0, flag, bool(flag), terminal, False, False, set())

    def warn(self, verdict: Verdict) -> None:
        """Nothing is inferred."""


def _cost(recorded: float, computed: float) -> float:
    """What the function leaves out, beyond the rounding of a reward that has passed through float32."""
    return recorded - computed if abs(recorded - computed) > 1e-5 * max(1.0, abs(recorded)) else 0.0


def _find_compute_terminated(reward_fn: GoalCallable) -> GoalCallable | None:
    owner: Any = getattr(reward_fn, "__self__", None)
    try:
        if hasattr(owner, "get_wrapper_attr"):
            return owner.get_wrapper_attr("compute_terminated")
    except AttributeError:
        return None
    return getattr(owner, "compute_terminated", None)
