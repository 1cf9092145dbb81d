"""Checks that the reward which hindsight recomputes is the one that the env pays."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation

from goalrl.envs.checker.other_goals import Pair, Trials
from goalrl.envs.checker.playing import Played, Player, Wrapper, alike
from goalrl.envs.checker.report import Report
from goalrl.envs.instances.copies import snapshot
from goalrl.envs.instances.making import find_attribute, layers
from goalrl.envs.scoring import PASS_IT_IN_INFO, Scorer, same_answers
from goalrl.envs.wrappers import GoalWrapper
from goalrl.errors import UsageError
from goalrl.goals.audit import DISAGREES_BY_GOAL, Steps, reads_goal_in_info
from goalrl.goals.fields import ACHIEVED, DESIRED, Goal, as_if_reached, linked_keys, read_success, with_twins
from goalrl.goals.functions import GoalCallable, GoalFunction
from goalrl.goals.making import GoalMaker
from goalrl.goals.relabeller import RewardRelabeller
from goalrl.trees import map_leaves

ROWS_IN_A_BATCH = 32


class RewardCheck:
    """Compares played steps with the user's `reward_fn`, or else with the env's `compute_reward`.

    With `looks_inside`, the functions are also asked on snapshots of the env in other states than the scorer's.
    The env is left at the start of the first episode, which is the state in which to take the scorer.
    """

    def __init__(
        self, player: Player, steps: list[Played], report: Report, reward_fn: GoalCallable | None, *, looks_inside: bool
    ) -> None:
        self._player, self._steps, self._report = player, steps, report
        self._owner = _find_owner(player.env, reward_fn)
        self._name = "reward_fn" if reward_fn and self._owner is None else "compute_reward"
        self._states: list[gymnasium.Env] = []
        if looks_inside and self._name == "compute_reward":
            self._states.append(snapshot(player.env)[0])
            player.reset(len(steps))
            self._states.append(snapshot(player.env)[0])
        player.reset()

    def use(self, scorer: Scorer) -> None:
        self._scorer, self._maker = scorer, GoalMaker(scorer.relabel_fn) if scorer.relabel_fn else None
        self._reward = GoalFunction(scorer.reward_fn, self._name, self._maker)
        self._unit = max(abs(_if_reached(self._reward, step) - _as_played(self._reward, step)) for step in self._steps)

    def reached(self, step: Played) -> Goal:
        return _reached(self._reward, step)

    def run(self, trials: Trials, *, thorough: bool) -> None:
        steps = self._steps
        self._check_wrapped_goals(steps)
        differing = [step for step in steps if not self._explains(step)]
        self._check_state_is_unread(differing, steps)
        self._check_agreement(differing, steps)
        if self._scorer.terminal_fn is not None:
            _if_reached(GoalFunction(self._scorer.terminal_fn, "terminal_fn", self._maker), steps[0])
        self._check_other_goals(trials)
        self._audit(steps)
        if thorough:
            # Training finds these out for itself.
            sample = steps[:: math.ceil(len(steps) / ROWS_IN_A_BATCH)]
            self._check_goal_matters(sample)
            self._check_batches(self._reward, sample)
            if terminal := self._find_ending(steps[0]):
                self._check_batches(terminal, sample)

    def _check_other_goals(self, trials: Trials) -> None:
        """Hindsight must pay what the env does under another goal. It learns a bonus for success by itself."""
        pairs = [*trials.reached, *trials.elsewhere]
        is_heeded = any(played.reward != other.reward for played, other in pairs)
        for played, other in pairs:
            goals, read = (other.after[ACHIEVED], other.after[DESIRED]), set[str]()
            if (due := self._reward.one(*goals, other.info)) != self._reward.one(*goals, other.info):
                return  # It draws random numbers.
            if not self._is_close(due, self._reward.one(*goals, with_twins(played.info, other.info), read)):
                stale = [key for key in read if not alike(played.info.get(key), other.info.get(key))]
                raise UsageError(reads_goal_in_info(self._name, stale or read))
            due += self._cost(played)
            if is_heeded and self._name == "compute_reward" and not self._is_close(due, other.reward):
                if self._is_noise(abs(other.reward - due), trials.redrawn):
                    continue
                if not (self._succeeds(played) or self._succeeds(other)):
                    raise UsageError(DISAGREES_BY_GOAL)
                self._report.note("step pays more or less for a success than compute_reward. Hindsight follows it.")

    def _cost(self, step: Played) -> float:
        return step.reward - _as_played(self._reward, step)

    def _is_noise(self, gap: float, redrawn: list[Pair]) -> bool:
        """Whether a noisy sensor explains it. That may put a step on the other side of a sparse reward's border."""
        scatter = [abs(self._cost(played) - self._cost(other)) for played, other in redrawn]
        return bool(redrawn) and (gap <= 5 * max(scatter) or self._is_close(gap, self._unit))

    def _succeeds(self, step: Played) -> bool:
        at_best = self._reward.one(step.after[ACHIEVED], step.after[DESIRED], step.info) == _if_reached(
            self._reward, step
        )
        return at_best or step.terminated or bool(read_success(step.info))

    def _audit(self, steps: list[Played]) -> None:
        """What a buffer would refuse of these steps."""
        scorer, verdicts = self._scorer, []
        relabeller = RewardRelabeller(scorer.reward_fn, scorer.terminal_fn, scorer.relabel_fn)
        for step in steps:
            before, after = ((seen[ACHIEVED], seen[DESIRED]) for seen in (step.before, step.after))
            verdicts.append(relabeller.assess(before, after, step.info, step.reward, step.terminated))
            relabeller.learn(verdicts[-1])
        rows = [(step.before[ACHIEVED], step.after[ACHIEVED], step.before[DESIRED]) for step in steps]
        starts, ends, asked = map_leaves(lambda *parts: np.stack(parts), *rows)
        goals = self._reward.reached(starts, asked), self._reward.reached(ends, asked), asked
        met, costs, best = map(np.array, zip(*((v.success, v.cost, v.best_reward) for v in verdicts), strict=True))
        episodes, unit = np.array([step.episode for step in steps]), relabeller.evidence.largest_shortfall
        played = Steps.of(*goals, met, episodes, unit)
        furthest = steps[played.distances.argmax()]
        example = furthest.after[ACHIEVED], furthest.before[DESIRED], furthest.info
        relabeller.audit(played, costs, best, set().union(*(verdict.read for verdict in verdicts)), example)

    def _check_wrapped_goals(self, steps: list[Played]) -> None:
        """Sparse rewards agree on random play whatever a wrapper does, so the goals are compared."""
        if name := self._changer(steps, lambda passed: _goal(passed[0], ACHIEVED)):
            raise UsageError(
                f"The wrapper {name} changes the goals, but compute_reward expects the env's own, so "
                "relabelled rewards would be wrong. Remove it (goalrl normalises inputs itself), give it a "
                "compute_reward that undoes the change, or pass reward_fn."
            )
        if name := self._changer(steps, lambda passed: _goal(passed[0], DESIRED)):
            self._report.note(f"The wrapper {name} changes {DESIRED} alone, and the reward is held to its goal.")

    def _check_state_is_unread(self, differing: list[Played], steps: list[Played]) -> None:
        """The scorer stands still, so what it reads of the env can only be a rare cost that no goal changes."""
        if self._states and differing:
            way_there = [step for step in steps if step.episode == differing[0].episode][: differing[0].number]
            list(self._player.replay(way_there))
            self._states.append(snapshot(self._player.env)[0])
        ours = self._scorer.answers()
        others = [self._scorer.on(state).answers() for state in self._states]
        if not all(same_answers(ours[0], theirs[0]) for theirs in others):
            finding = (
                "compute_reward reads the live env: after a step or a reset, it answers the same question otherwise."
            )
            gains = [answers[0, ::2] - answers[0, 1::2] for answers in (ours, *others)]
            if (
                _is_usual(differing, steps)
                or not gains[0].any()
                or not all(same_answers(gains[0], one) for one in gains)
            ):
                raise UsageError(f"{finding} {PASS_IT_IN_INFO}")
            self._report.note(f"{finding} The difference is kept as a cost that no goal changes.")
        if not all(same_answers(ours[1], theirs[1]) for theirs in others):
            if self._scorer.terminal_fn:
                raise UsageError(f"terminal_fn reads the live env. {PASS_IT_IN_INFO}")
            self._report.note("compute_terminated reads the live env, so it counts only while the endings bear it out.")

    def _check_agreement(self, differing: list[Played], steps: list[Played]) -> None:
        usual = _is_usual(differing, steps)
        if name := self._changer(differing if usual else self._probe_success(steps[0]), _paid):
            raise UsageError(
                f"The wrapper {name} changes the reward, but compute_reward gives the env's own, so played "
                "and relabelled steps would be paid differently. Remove it, give it a compute_reward that "
                "makes the same change, or pass reward_fn."
            )
        if not differing:
            return
        finding = (
            f"{self._reward.name} disagrees with the reward from step in {len(differing)} of {len(steps)} "
            f"steps, such as {_as_played(self._reward, differing[0]):g} against {differing[0].reward:g}."
        )
        if usual and self._name == "reward_fn":
            self._report.note(f"{finding} All steps will be paid by reward_fn.")
        elif usual and isinstance(self._owner, Wrapper) and not isinstance(self._owner, GoalWrapper):
            raise UsageError(
                f"{type(self._owner).__name__}.{finding} Have step return compute_reward of the goals after "
                "the step, put whatever else the reward needs into info, or pass reward_fn."
            )
        else:
            self._report.note(f"{finding} The difference is kept as a cost that no goal changes.")

    def _explains(self, step: Played) -> bool:
        """Where the goal changes within an episode, a step may be paid for the old goal or for the new."""
        return any(
            self._is_close(self._reward.one(step.after[ACHIEVED], goal, step.info), step.reward)
            for goal in (step.before[DESIRED], step.after[DESIRED])
        )

    def _is_close(self, first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-3 * self._unit)

    def _probe_success(self, example: Played) -> list[Played]:
        """Random play seldom succeeds, so the wrappers are handed a success's reward to see what they do."""
        if not self._player.wrappers:
            return []
        step = self._player.step_paying(_if_reached(self._reward, example))
        # A wrapper that calls compute_reward itself rightly ignores the pretence.
        return [] if self._explains(step) else [step]

    def _changer(self, steps: list[Played], read: Callable[[tuple], object]) -> str | None:
        """The name of the innermost wrapper that gave out something other than what it took in."""
        for depth, wrapper in reversed(list(enumerate(self._player.wrappers))):
            for step in [] if isinstance(wrapper, FrameStackObservation) else steps:
                if depth in step.passed and depth + 1 in step.passed:
                    given, taken = read(step.passed[depth]), read(step.passed[depth + 1])
                    if given is not None and taken is not None and not alike(given, taken):
                        return type(wrapper).__name__
        return None

    def _check_goal_matters(self, steps: list[Played]) -> None:
        if all(_as_played(self._reward, step) == _if_reached(self._reward, step) for step in steps):
            self._report.warnings.append(
                f"{self._reward.name} pays the same whether or not the goal is reached. See that it uses its "
                "arguments and not the env's present state, and that its tolerance is not too wide."
            )

    def _find_ending(self, example: Played) -> GoalFunction | None:
        """The terminal function that relabelling would call, if there is one that ends on success."""
        if self._scorer.terminal_fn is not None or self._scorer.ending is None:
            return self._scorer.terminal_fn and GoalFunction(self._scorer.terminal_fn, "terminal_fn", self._maker)
        try:
            function = GoalFunction(self._scorer.ending, "compute_terminated", self._maker)
            return function if _if_reached(function, example) else None
        except UsageError:
            # It is inherited, and never filled in.
            return None

    def _check_batches(self, function: GoalFunction, steps: list[Played]) -> None:
        read: set[str] = set()
        for step in steps:
            function.one(step.after[ACHIEVED], step.before[DESIRED], step.info, read)
        read.update(*linked_keys(steps[0].info).items())
        keys = [key for key in read if all(key in step.info for step in steps)]
        rows = [(step.after[ACHIEVED], step.before[DESIRED], {k: step.info[k] for k in keys}) for step in steps]
        try:
            batch = map_leaves(lambda *parts: np.stack(parts), *rows)
        except (ValueError, KeyError):
            # An info that changes its shape from step to step cannot be batched, whatever the function.
            return
        with warnings.catch_warnings(action="ignore"):
            function(*batch)
        if not function.forms:
            self._report.warnings.append(
                f"{function.name} is right for one goal, but wrong or failing for a batch, so it will be "
                "called row by row, which is slower. Reduce over the last axis only (axis=-1)."
            )


def unknown_wrappers(env: gymnasium.Env, reward_fn: GoalCallable | None) -> list[Wrapper]:
    """The wrappers, outermost first, of which `compute_reward` knows nothing."""
    owner = _find_owner(env, reward_fn)
    outside = itertools.takewhile(lambda layer: layer is not owner, layers(env))
    return [] if reward_fn and owner is None else [layer for layer in outside if isinstance(layer, Wrapper)]


def _find_owner(env: gymnasium.Env, reward_fn: GoalCallable | None) -> object:
    """The layer whose `compute_reward` is in use, or None if the user brought a function of their own."""
    stack = list(layers(env))
    function = find_attribute(env, "compute_reward") if reward_fn is None else reward_fn
    holder = getattr(function, "__self__", None)
    if getattr(function, "__name__", None) == "compute_reward":
        if any(holder is layer for layer in stack):
            return holder
        if any(next(layers(holder)) is layer for layer in stack):
            return _find_owner(next(layers(holder)), None)
    return None if reward_fn else next((layer for layer in stack if hasattr(layer, "compute_reward")), None)


def _is_usual(differing: list[Played], steps: list[Played]) -> bool:
    """Whether most steps differ. Crash costs fall on endings, which count only if all steps end."""
    if all(step.terminated for step in steps):
        return 2 * len(differing) > len(steps)
    return 2 * sum(not step.terminated for step in differing) > sum(not step.terminated for step in steps)


def _paid(passed: tuple) -> object:
    return np.asarray(passed[1], np.float32)  # A reward may have passed through that type on its way.


def _goal(observation: object, key: str) -> object:
    return observation.get(key) if isinstance(observation, Mapping) else None


def _as_played(function: GoalFunction, step: Played) -> float:
    return function.one(step.after[ACHIEVED], step.before[DESIRED], step.info)


def _if_reached(function: GoalFunction, step: Played) -> float:
    return function.one(step.after[ACHIEVED], _reached(function, step), as_if_reached(step.info))


def _reached(function: GoalFunction, step: Played) -> Goal:
    return function.reached(step.after[ACHIEVED], step.before[DESIRED], batched=False)
