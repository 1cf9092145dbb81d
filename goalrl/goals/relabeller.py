"""What a step would have paid, and whether it would have ended the episode, under another goal."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.audit import DISAGREES_BY_GOAL, Steps, reads_goal_in_info
from goalrl.goals.evidence import TOLERANCE, UNSEEN, Evidence, Verdict
from goalrl.goals.fields import (
    SUCCESS_KEYS,
    Goal,
    Info,
    as_if_reached,
    linked_keys,
    read_success,
    read_successes,
    take_rows,
)
from goalrl.goals.functions import GoalCallable, GoalFunction, Question
from goalrl.goals.making import GoalMaker
from goalrl.rows import State
from goalrl.stepwise import Flags, Numbers, count, negated, size, where
from goalrl.trees import map_leaves

_ROUNDING = 1e-5
_STEPS_THAT_IGNORE_GOALS = 200
_LEAST_FLIPS = 12
_ENDINGS_TRIED = 4
Goals = tuple[Goal, Goal]
"""The achieved and the desired goal in one observation."""


class Scores(NamedTuple):
    """Steps `[n]` under new goals. None stands for "cannot be told" in `met` and "nowhere" in `ends`."""

    rewards: np.ndarray
    met: np.ndarray | None
    ends: np.ndarray | None
    fails: np.ndarray | None = None
    """Where the terminal function ends an episode short of its goal."""


class RewardRelabeller:
    """Scores steps under any goal. Termination comes from the first of these that there is:

    1. `terminal_fn`;
    2. the `compute_terminated` beside `reward_fn`, unless the played steps contradict it;
    3. success, once most of the successes played have ended their episodes.

    Without a `reward_fn` it only takes down what was recorded, and cannot score.
    """

    def __init__(
        self,
        reward_fn: GoalCallable | None,
        terminal_fn: GoalCallable | None = None,
        relabel_fn: GoalCallable | None = None,
    ) -> None:
        for name, function in (("terminal_fn", terminal_fn), ("relabel_fn", relabel_fn)):
            if reward_fn is None and function is not None:
                raise UsageError(f"{name} needs a reward_fn beside it. Pass both, or neither.")
        self.maker = None if relabel_fn is None else GoalMaker(relabel_fn)
        self.reward = None if reward_fn is None else GoalFunction(reward_fn, "reward_fn", self.maker)
        self.terminal: GoalFunction | None = None
        self._terminal_is_given = terminal_fn is not None
        if terminal_fn is not None:
            self.terminal = GoalFunction(terminal_fn, "terminal_fn", self.maker)
        elif found := _find_compute_terminated(reward_fn):
            self.terminal = GoalFunction(found, "compute_terminated", self.maker)
        self.functions = [function for function in (self.reward, self.terminal) if function]
        self.evidence = Evidence()
        self._is_envs_own = _is_compute_reward(reward_fn)
        self._name = "compute_reward" if self._is_envs_own else "reward_fn"

    def assess(self, before: Goals, after: Goals, info: Info, reward: Numbers | None, terminal: Flags) -> Verdict:
        """Judge a played step from the goals in its two observations, and learn nothing from it yet.

        If `terminal` is an array, these are steps `[n]` with an `info` of arrays.
        """
        evidence, achieved, desired, batched = self.evidence, after[0], before[1], isinstance(terminal, np.ndarray)
        flag = read_successes(info) if batched else read_success(info)
        is_failure = flag is not None and negated(flag)
        if self.reward is None:
            flagged = flag is not None and flag
            return Verdict(required_reward(reward), flag, flagged, terminal, shortfall=0.0, is_failure=is_failure)
        pay, read = self.reward if batched else self.reward.one, set[str]()
        computed = pay(achieved, desired, info, read)
        for key in read.intersection(SUCCESS_KEYS, info) if read and flag is not None else ():
            if count(pay(achieved, desired, {**info, key: np.asarray(info[key]) == 0}) != computed):
                self._refuse_info([key])
        reward = computed if reward is None else required_reward(reward)
        unit = evidence.largest_shortfall or float(np.ptp(computed))
        cost = _cost(reward, computed, unit)
        shown_late: Flags = False
        if count(cost != 0):  # Some mazes show a new goal only one step after it has come into force.
            later = pay(achieved, after[1], info, read)
            if count(shown_late := (cost != 0) & (_cost(reward, later, unit) == 0)):
                desired = map_leaves(functools.partial(where, shown_late), after[1], desired)
                computed, cost = where(shown_late, later, computed), where(shown_late, 0.0, cost)
        best: Numbers = evidence.best_reward
        ends: Flags = False
        could_end: Flags = False
        is_due = count(terminal) or not evidence.can_skip_probe(size(terminal))
        if is_due or read:
            reached = achieved, self.reward.reached(achieved, desired, batched=batched), as_if_reached(info)
            best, could_end = pay(*reached, read), self._ends(reached, terminal, read)
        if self.maker:  # A step may meet no goal at all, so the best reward is the best yet.
            best = float(max(np.max(best), np.max(computed), evidence.best_reward if evidence.steps else -np.inf))
        if is_due or evidence.function_can_end or count(could_end):
            ends = self._ends((achieved, desired, info), terminal, read)
        shortfall = abs(best - computed)
        success: Flags = shortfall <= (evidence.known_threshold or evidence.tolerance) if flag is None else flag
        if flag is None and count(terminal):
            if read and not linked_keys(info) and count(is_doubtful := success & terminal):
                # A crash that pays the same wherever the goal is has no shortfall either.
                is_failure = is_doubtful & (abs(pay(before[0], desired, info) - computed) <= evidence.tolerance)
                success = success & negated(is_failure)
            if evidence.goals_are_noisy:  # It may have been paid as a success all the same.
                success = success | (terminal & (evidence.flips(np.asarray(cost), np.asarray(False)) != 0))
        return Verdict(
            reward, flag, success, terminal, shortfall, best, cost, shown_late, ends, could_end | ends, read, is_failure
        )

    def learn(self, verdict: Verdict) -> Flags:
        """Count played steps. Gives which are crashes: endings that no other goal would undo."""
        if self.maker:
            self.evidence.best_reward = float(verdict.best_reward)
        self.evidence.count(verdict)
        if not count(verdict.terminal):
            return False
        return verdict.terminal & negated(verdict.ends if self._uses_function else verdict.success)

    def crashes(self, crashed: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """Which endings are crashes, by all that is known now, from what `learn` and their verdicts said."""
        unexplained = crashed if self._uses_function else crashed | (misses > 0)
        return unexplained & ~self.evidence.hits(misses)

    def audit(self, steps: Steps, costs: np.ndarray, best: np.ndarray, read: Set[str], example: Question) -> None:
        """Find the bonus for success in these played steps, and refuse what else hindsight would carry over wrongly."""
        evidence = self.evidence
        is_heeded = evidence.largest_shortfall or self.maker
        if not is_heeded and np.count_nonzero(steps.distances) >= _STEPS_THAT_IGNORE_GOALS:
            self._refuse_ignored_goals(read, example)
        if steps.met.all():
            return
        if evidence.reads_info and not self.maker:
            # A step that no goal would make a success, such as a collision, looks like one with a low best reward.
            best = np.where(steps.met, np.maximum(best, np.median(best[~steps.met])), best)
            if steps.follow_goal(best, evidence.failures_best_rewards, evidence.baseline_best_rewards):
                self._refuse_info(read)
            evidence.baseline_best_rewards = evidence.baseline_best_rewards or steps.baseline(best)
        self._audit_costs(steps, costs)

    def costs_under(
        self, costs: np.ndarray, recorded: np.ndarray, met_before: np.ndarray | None, met: np.ndarray | None
    ) -> np.ndarray:
        """What `step` would pay beside the function, by what it paid under the played goal. See `costs_need_goals`."""
        evidence = self.evidence
        own = costs
        if met_before is not None and met is not None:
            own = costs - evidence.bonus * met_before - evidence.goals_are_noisy * evidence.flips(costs, met_before)
        # A recorded step holds no more than a penalty, so it gets what the env usually adds.
        return np.where(recorded, costs + evidence.usual_cost, own) + (0.0 if met is None else evidence.bonus * met)

    @property
    def costs_need_goals(self) -> bool:
        """Whether `costs_under` must know which steps met the played goal."""
        return self.keeps_costs and (self.evidence.bonus != 0 or self.evidence.goals_are_noisy)

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[None]:
        """For learning from recorded episodes, whose successes and endings never outvote the env's."""
        before, self.evidence.is_borrowed = copy.copy(self.evidence), False
        try:
            yield
        except BaseException:
            self.evidence.is_borrowed = before.is_borrowed
            raise
        if before.successes and not before.is_borrowed:
            self.evidence.take_endings(before)
        else:
            self.evidence.is_borrowed = True

    @property
    def keeps_costs(self) -> bool:
        """Whether what `step` paid beside the function is paid under any goal.

        A function of the user's own that explains few steps is meant to replace the env's reward.
        """
        evidence = self.evidence
        replaces = evidence.costs_follow_goal or 2 * evidence.steps_with_cost > evidence.steps
        return evidence.steps_with_cost > 0 and (self._is_envs_own or not replaces)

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
            met = shortfalls <= (threshold or evidence.tolerance)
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
        evidence = self.evidence
        if evidence.function_reads_success and not evidence.function_heeds_goals:
            return False  # It takes success from info, where that belongs to the goal that was played.
        return self._terminal_is_given or (self.terminal is not None and evidence.function_credit >= 0)

    def _ends(self, steps: Question, terminal: Flags, read: set[str]) -> Flags:
        if self.terminal is None:
            return False
        try:
            if not isinstance(terminal, np.ndarray):
                return self.terminal.one(*steps, read) != 0
            # Many never end an episode, and give one answer for a batch. So a few are asked singly, endings first.
            rows = () if self.evidence.function_can_end else np.argsort(~terminal, kind="stable")[:_ENDINGS_TRIED]
            if len(rows) and not any(self.terminal.one(*take_rows(steps, row), read) for row in rows):
                return False
            return self.terminal(*steps, read) != 0
        except UsageError:
            # Many envs inherit an abstract compute_terminated. The played steps will contradict it.
            if self._terminal_is_given:
                raise
            return False

    def _audit_costs(self, steps: Steps, costs: np.ndarray) -> None:
        evidence = self.evidence
        evidence.usual_cost = float(np.median(costs[~steps.met]))
        if (bonus := steps.bonus(costs, evidence.baseline_costs)) is not None:
            evidence.bonus = bonus
        # Noise flips steps both ways, and a tolerance that has changed only one way. A few flips cannot tell.
        flips = evidence.flips(costs, steps.met)
        fewer, more = sorted(np.count_nonzero(flips[side]) for side in (steps.met, ~steps.met))
        evidence.goals_are_noisy |= bool(10 * fewer > more)
        costs = costs - evidence.bonus * steps.met - flips * (evidence.goals_are_noisy or more < _LEAST_FLIPS)
        if not steps.follow_goal(costs, evidence.failures_costs, evidence.baseline_costs):
            evidence.baseline_costs = evidence.baseline_costs or steps.baseline(costs)
        elif self._is_envs_own:
            raise UsageError(DISAGREES_BY_GOAL)
        else:
            evidence.costs_follow_goal = True

    def _refuse_ignored_goals(self, read: Set[str], example: Question) -> None:
        """No step has yet been paid otherwise than if it had reached its goal."""
        evidence = self.evidence
        has_failed, has_succeeded = (
            evidence.least_failing_shortfall < UNSEEN,
            evidence.largest_successful_shortfall >= 0,
        )
        if evidence.reads_info and not has_succeeded and self._heeds_goals_given_info(read, *example):
            return
        if evidence.reads_info and (has_failed or not has_succeeded):
            self._refuse_info(read)
        if has_failed:
            raise UsageError(
                f"{self._name} pays the same whether or not the goal is reached. Compute it from its arguments, "
                "and see that its tolerance is not too wide."
            )

    def _heeds_goals_given_info(self, read: Set[str], achieved: object, desired: object, info: Info) -> bool:
        """Success may also need what random play has not yet come upon, such as a grasp or a standstill."""
        assert self.reward
        for value in (0, 1, 1000):
            with contextlib.suppress(UsageError, ValueError):
                other = {**info, **{key: np.full_like(info[key], value) for key in read if key in info}}
                if self.reward.one(achieved, desired, other) != self.reward.one(achieved, achieved, other):
                    return True
        return False

    def _refuse_info(self, read: Iterable[str]) -> None:
        raise UsageError(reads_goal_in_info(self._name, read))


def required_reward(reward: Numbers | None) -> Numbers:
    if reward is None:
        raise UsageError("This buffer has no reward_fn, so the rewards must be given.")
    return reward if isinstance(reward, np.ndarray) and reward.ndim else float(reward)


def _cost(recorded: Numbers, computed: Numbers, unit: float) -> Numbers:
    """What the function leaves out, beyond the rounding of a reward that has passed through float32."""
    is_real = abs(recorded - computed) > _ROUNDING * unit + TOLERANCE * abs(recorded)  # type: ignore[operator]
    return where(is_real, recorded - computed, 0.0)


def _is_compute_reward(function: GoalCallable | None) -> bool:
    method = getattr(getattr(function, "__self__", None), "compute_reward", None)
    return function is not None and (function == method or getattr(function, "__name__", None) == "compute_reward")


def _find_compute_terminated(reward_fn: GoalCallable | None) -> GoalCallable | None:
    owner = getattr(reward_fn, "__self__", None)
    find: Callable[[str], GoalCallable] = getattr(owner, "get_wrapper_attr", lambda name: getattr(owner, name))
    try:
        return find("compute_terminated")
    except AttributeError:
        return None
