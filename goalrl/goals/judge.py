"""What a step would have paid, and whether it would have ended the episode, under another goal."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.evidence import TOLERANCE, Evidence, Verdict
from goalrl.goals.fields import SUCCESS_KEYS, Goal, Info, as_if_reached, linked_keys, read_success
from goalrl.goals.functions import GoalCallable, GoalFunction
from goalrl.rows import State

_ROUNDING = 1e-5
Goals = tuple[Goal, Goal]
"""The achieved and the desired goal in one observation."""


class Scores(NamedTuple):
    """Steps `[n]` under new goals. None stands for "cannot be told" in `met` and "nowhere" in `ends`."""

    rewards: np.ndarray
    met: np.ndarray | None
    ends: np.ndarray | None
    fails: np.ndarray | None = None
    """Where the terminal function ends an episode short of its goal."""


class Judge:
    """Scores steps under any goal. Termination comes from the first of these that there is:

    1. `terminal_fn`;
    2. the `compute_terminated` beside `reward_fn`, unless the played steps contradict it;
    3. success, once most of the successes played have ended their episodes.

    Without a `reward_fn` it only takes down what was recorded, and cannot score.
    """

    def __init__(self, reward_fn: GoalCallable | None, terminal_fn: GoalCallable | None = None) -> None:
        if reward_fn is None and terminal_fn is not None:
            raise UsageError("terminal_fn needs a reward_fn beside it. Pass both, or neither.")
        self.reward = None if reward_fn is None else GoalFunction(reward_fn, "reward_fn")
        self.terminal: GoalFunction | None = None
        self._terminal_is_given = terminal_fn is not None
        if terminal_fn is not None:
            self.terminal = GoalFunction(terminal_fn, "terminal_fn")
        elif found := _find_compute_terminated(reward_fn):
            self.terminal = GoalFunction(found, "compute_terminated")
        self.functions = [function for function in (self.reward, self.terminal) if function]
        self.evidence = Evidence()
        self._warned: set[str] = set()

    def assess(self, before: Goals, after: Goals, info: Info, reward: float | None, terminal: bool) -> Verdict:
        """Judge a played step from the goals in its two observations, and learn nothing from it yet."""
        evidence, achieved, desired, flag = self.evidence, after[0], before[1], read_success(info)
        if self.reward is None:
            return Verdict(required_reward(reward), flag, bool(flag), terminal, shortfall=0.0, is_failure=flag is False)
        read: set[str] = set()
        computed = self.reward.one(achieved, desired, info, read)
        reward = computed if reward is None else float(reward)
        cost, shown_late = _cost(reward, computed), False
        # Some mazes show a new goal only one step after it has come into force.
        if cost and not _cost(reward, later := self.reward.one(achieved, after[1], info, read)):
            desired, computed, cost, shown_late = after[1], later, 0.0, True
        best, ends, could_end = evidence.best_reward, False, False
        if terminal or read or not evidence.can_skip_probe:
            reached_info = as_if_reached(info)
            best = self.reward.one(achieved, achieved, reached_info, read)
            could_end = self._ends(achieved, achieved, reached_info, read)
        if terminal or could_end or evidence.function_can_end or not evidence.can_skip_probe:
            ends = self._ends(achieved, desired, info, read)
        shortfall = abs(best - computed)
        success = shortfall <= (evidence.known_threshold or TOLERANCE) if flag is None else flag
        is_failure = flag is False
        if success and terminal and flag is None and read and not linked_keys(info):
            # A crash that pays the same wherever the goal is has no shortfall either.
            success = abs(self.reward.one(before[0], desired, info) - computed) > TOLERANCE
            is_failure = not success
        could_end |= ends
        return Verdict(
            reward, flag, success, terminal, shortfall, best, cost, shown_late, ends, could_end, read, is_failure
        )

    def explain(
        self, achieved: Goal, desired: Goal, later: Goal, recorded: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `cost` and `shown_late` of many steps at once, for a function that reads no info."""
        assert self.reward
        margins = _ROUNDING * np.maximum(1.0, np.abs(recorded))
        costs = recorded - self.reward(achieved, desired)
        shown_late = differs = np.abs(costs) > margins
        if differs.any():
            shown_late = differs & (np.abs(recorded - self.reward(achieved, later)) <= margins)
        return costs * (differs > shown_late), shown_late

    def learn(self, verdict: Verdict) -> bool:
        """Count a played step. Gives whether it is a crash: an ending that no other goal would undo."""
        self.evidence.count(verdict)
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

    def refuse_unclear_endings(self) -> None:
        """Unless a function tells them."""
        if not self._uses_function:
            raise UsageError(
                "Episodes end mostly near their goals, but the reward does not show which of those endings are "
                "successes, so hindsight cannot tell where they would end under other goals. Pass "
                'terminal_fn(achieved_goal, desired_goal, info), or set info["is_success"] in step.'
            )

    def score(self, achieved: Goal, desired: Goal, info: Info) -> Scores:
        """Judge steps `[n]` under new goals. Costs and crashes are left to the caller, who stores them."""
        assert self.reward
        evidence, threshold = self.evidence, self.evidence.threshold
        rewards = self.reward(achieved, desired, info)
        met = ends = fails = None
        if threshold is not None or evidence.ends_on_success or evidence.function_can_end:
            varies = evidence.best_reward_varies
            best = self.reward(achieved, achieved, as_if_reached(info)) if varies else evidence.best_reward
            shortfalls = np.abs(best - rewards)
            met = shortfalls <= (threshold or TOLERANCE)
        if not self._uses_function:
            ends = met if evidence.ends_on_success else None
        elif self.terminal and evidence.function_can_end:
            ends = self.terminal(achieved, desired, info) != 0
            fails = ends & evidence.misses(shortfalls)
        return Scores(rewards, None if threshold is None else met, ends, fails)

    def save(self) -> State:
        functions = {"reward": self.reward, "terminal": self.terminal}
        saved = {name: function and function.save() for name, function in functions.items()}
        return {"evidence": dataclasses.asdict(self.evidence), **saved}

    def load(self, state: State) -> None:
        self.evidence = Evidence(**state["evidence"])
        for function, saved in ((self.reward, state["reward"]), (self.terminal, state["terminal"])):
            if function and saved:
                function.load(saved)

    @property
    def _uses_function(self) -> bool:
        return self._terminal_is_given or (self.terminal is not None and self.evidence.function_credit >= 0)

    def _ends(self, achieved: Goal, desired: Goal, info: Info, read: set[str]) -> bool:
        try:
            return self.terminal is not None and self.terminal.one(achieved, desired, info, read) != 0
        except UsageError:
            # Many envs inherit an abstract compute_terminated. The played steps will contradict it.
            if self._terminal_is_given:
                raise
            return False

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, stacklevel=2)


def required_reward(reward: float | None) -> float:
    if reward is None:
        raise UsageError("This buffer has no reward_fn, so the rewards must be given.")
    return float(reward)


def _cost(recorded: float, computed: float) -> float:
    """What the function leaves out, beyond the rounding of a reward that has passed through float32."""
    return recorded - computed if abs(recorded - computed) > _ROUNDING * max(1.0, abs(recorded)) else 0.0


def _find_compute_terminated(reward_fn: GoalCallable | None) -> GoalCallable | None:
    owner = getattr(reward_fn, "__self__", None)
    find: Callable[[str], GoalCallable] = getattr(owner, "get_wrapper_attr", lambda name: getattr(owner, name))
    try:
        return find("compute_terminated")
    except AttributeError:
        return None
