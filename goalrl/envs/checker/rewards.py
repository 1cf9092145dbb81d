"""Checks that the reward which hindsight recomputes is the one that the env pays."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from goalrl.envs.checker.playing import Outcome, Played, Player, alike
from goalrl.envs.checker.report import Report
from goalrl.envs.making import find_attribute, layers
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, as_if_reached, linked_keys, map_leaves
from goalrl.goals.functions import GoalCallable, GoalFunction

ROWS_IN_A_BATCH = 32


class RewardCheck:
    """Compares played steps with the user's `reward_fn`, or else with the env's `compute_reward`."""

    def __init__(
        self,
        env: gymnasium.Env,
        report: Report,
        reward_fn: GoalCallable | None,
        terminal_fn: GoalCallable | None,
    ) -> None:
        function = find_attribute(env, "compute_reward") if reward_fn is None else reward_fn
        if function is None:
            raise UsageError(
                "The env has no compute_reward(achieved_goal, desired_goal, info), which hindsight needs to "
                "score other goals. Add it, or pass reward_fn."
            )
        self._env = env
        self._report = report
        self._terminal_fn = terminal_fn
        self._owner = _find_owner(env, reward_fn)
        self._reward = GoalFunction(function, "reward_fn" if self._owner is None else "compute_reward")
        self.wrappers: list[Any] = []
        """The wrappers, outermost first, of which `compute_reward` knows nothing."""
        if self._owner is not None:
            self.wrappers = list(itertools.takewhile(lambda layer: layer is not self._owner, layers(env)))

    def run(self, player: Player, steps: list[Played], *, thorough: bool) -> None:
        self._check_wrapped_goals(steps)
        self._check_agreement(player, steps, thorough)
        if self._terminal_fn is not None:
            _if_reached(GoalFunction(self._terminal_fn, "terminal_fn"), steps[0])
        if thorough:
            # Training finds these out for itself, and gives its own warnings.
            sample = steps[:: math.ceil(len(steps) / ROWS_IN_A_BATCH)]
            self._check_goal_matters(sample)
            self._check_batches(self._reward, sample)
            if terminal := self._find_ending(steps[0]):
                self._check_batches(terminal, sample)

    def _check_wrapped_goals(self, steps: list[Played]) -> None:
        """Sparse rewards agree on random play whatever a wrapper does, so the goals are compared."""
        if name := self._changer(steps, lambda outcome: _goal(outcome.observation, ACHIEVED)):
            raise UsageError(
                f"The wrapper {name} changes the goals, but compute_reward expects the env's own, so "
                "relabelled rewards would be wrong. Remove it (goalrl normalises inputs itself), give it a "
                "compute_reward that undoes the change, or pass reward_fn."
            )
        if name := self._changer(steps, lambda outcome: _goal(outcome.observation, DESIRED)):
            self._report.warnings.append(
                f"The wrapper {name} changes {DESIRED} alone. See that it keeps the units of {ACHIEVED}, and "
                "that the reward and the success flag follow the new goal."
            )

    def _check_agreement(self, player: Player, steps: list[Played], thorough: bool) -> None:
        differing = [step for step in steps if not self._explains(step)]
        usual = _is_usual(differing, steps)
        if name := self._reward_changer(differing if usual else self._probe_success(player, steps[0])):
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
        if not usual:
            self._report.notes.append(f"{finding} The difference is kept as a cost that no goal changes.")
        elif self._owner is None:
            self._report.notes.append(f"{finding} Relabelled steps will be paid by reward_fn.")
        else:
            certain = thorough or isinstance(self._owner, gymnasium.Wrapper)
            (self._report.problems if certain else self._report.warnings).append(
                f"{type(self._owner).__name__}.{finding} Have step return compute_reward of the goals after "
                "the step, put whatever else the reward needs into info, or pass reward_fn."
            )

    def _explains(self, step: Played) -> bool:
        """Where the goal changes within an episode, a step may be paid for the old goal or for the new."""
        return any(
            math.isclose(
                self._reward.one(step.after[ACHIEVED], goal, step.info),
                step.reward,
                rel_tol=1e-4,
                abs_tol=1e-5,
            )
            for goal in (step.before[DESIRED], step.after[DESIRED])
        )

    def _probe_success(self, player: Player, example: Played) -> list[Played]:
        """Random play seldom succeeds, so the wrappers are handed a success's reward to see what they do."""
        if not self.wrappers:
            return []
        step = player.step_paying(_if_reached(self._reward, example))
        # A wrapper that calls compute_reward itself rightly ignores the pretence.
        return [] if self._explains(step) else [step]

    def _reward_changer(self, steps: list[Played]) -> str | None:
        return self._changer(steps, lambda outcome: outcome.reward)

    def _changer(self, steps: list[Played], read: Callable[[Outcome], Any]) -> str | None:
        """The name of the innermost wrapper that gave out something other than what it took in."""
        for depth, wrapper in reversed(list(enumerate(self.wrappers))):
            for step in steps:
                if depth in step.outcomes and depth + 1 in step.outcomes:
                    given, taken = read(step.outcomes[depth]), read(step.outcomes[depth + 1])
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
        if self._terminal_fn is not None:
            return GoalFunction(self._terminal_fn, "terminal_fn")
        try:
            function = GoalFunction(find_attribute(self._env, "compute_terminated"), "compute_terminated")
            return function if _if_reached(function, example) else None
        except UsageError:
            # It is absent, or inherited and never filled in.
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


def _find_owner(env: gymnasium.Env, reward_fn: GoalCallable | None) -> Any:
    """The layer whose `compute_reward` is in use, or None if the user brought a function of their own."""
    stack = list(layers(env))
    function = find_attribute(env, "compute_reward") if reward_fn is None else reward_fn
    holder = getattr(function, "__self__", None)
    if getattr(function, "__name__", None) == "compute_reward":
        if any(holder is layer for layer in stack):
            return holder
        if any(next(layers(holder)) is layer for layer in stack):
            return _find_owner(next(layers(holder)), None)
    return next(layer for layer in stack if hasattr(layer, "compute_reward")) if reward_fn is None else None


def _is_usual(differing: list[Played], steps: list[Played]) -> bool:
    """Whether most steps differ. Crash costs fall on endings, which count only if all steps end."""
    if all(step.terminated for step in steps):
        return 2 * len(differing) > len(steps)
    return 2 * sum(not step.terminated for step in differing) > sum(not step.terminated for step in steps)


def _goal(observation: Any, key: str) -> Any:
    return observation.get(key) if isinstance(observation, Mapping) else None


def _as_played(function: GoalFunction, step: Played) -> float:
    return function.one(step.after[ACHIEVED], step.before[DESIRED], step.info)


def _if_reached(function: GoalFunction, step: Played) -> float:
    return function.one(step.after[ACHIEVED], step.after[ACHIEVED], as_if_reached(step.info))
