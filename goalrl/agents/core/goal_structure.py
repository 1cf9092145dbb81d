"""Looks for equal goals and for parts of the goal, and has the buffer and the policy work with what it finds."""

import math
from typing import cast

import numpy as np
from gymnasium.spaces import Box

from goalrl import rows
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.errors import UsageError
from goalrl.goals.equality import MOST_NUMBERS, Equality, find_equality
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals, holds_floats
from goalrl.goals.finding import find_parts, remeasured
from goalrl.goals.parts import Parts
from goalrl.goals.play import as_parts, find_objects
from goalrl.goals.vectors import flat_goal, goal_size, side_by_side
from goalrl.networks.goal_stages import EqualGoals, MoveByMove, PartByPart
from goalrl.networks.policy import Policy
from goalrl.replay import OnlineHERBuffer
from goalrl.replay.goal_probe import GoalProbe
from goalrl.replay.part_goals import GoalForms
from goalrl.stateful import Stateful

_GROWTH, _LEAST_NEW_STEPS = 1.3, 300
"""From one look to the next."""
_EXAMPLES = 8


class GoalStructure(Stateful):
    """What it has found is in the stages of the `policies`, of which the first is trained, and is stored with them."""

    saved = ("next_look",)

    def __init__(self, *policies: Policy) -> None:
        self._policies, self.next_look = policies, 0
        space = policies[0].env_spec.observation_space
        leaves = rows.leaf_spaces(space, rows.observation_name(space))
        read = {segment.name for segment in policies[0].inputs.vectors}
        goals = [name for name in leaves if name.partition("/")[0] in (ACHIEVED, DESIRED)]
        self._applies = has_float_goals(space) and read.issuperset(goals) and goal_size(space) <= MOST_NUMBERS
        others = [name for name, leaf in leaves.items() if name in read and name not in goals and holds_floats(leaf)]
        self._columns = sorted(name for name in goals if name.startswith(ACHIEVED)) + others
        self._leaves = leaves
        self._probe: GoalProbe | None = None

    @property
    def equality(self) -> Equality | None:
        return next((stage.equality for stage in self._policies[0].stages if isinstance(stage, EqualGoals)), None)

    @property
    def parts(self) -> Parts | None:
        return next((stage.parts for stage in self._policies[0].stages if isinstance(stage, PartByPart)), None)

    @property
    def steps_for_a_part(self) -> int | None:
        return next((stage.steps for stage in self._policies[0].stages if isinstance(stage, PartByPart)), None)

    @property
    def play(self) -> MoveByMove | None:
        return next((stage for stage in self._policies[0].stages if isinstance(stage, MoveByMove)), None)

    def attach(self, replay: object, settings: AlgorithmSettings) -> None:
        self._probe = GoalProbe(replay) if isinstance(replay, OnlineHERBuffer) else None
        self.share(settings)
        if (self.parts or self.equality) and not (self._probe and self._probe.takes_other_goals):
            raise UsageError(
                f"The policy has the stages {self._policies[0].stages.names}, and this buffer cannot show goals as "
                "they do. Use an OnlineHERBuffer with a reward_fn and a replay_k above 0, or pass split_goals=False "
                "and equal_goals=False."
            )

    def look(self, step: int, settings: AlgorithmSettings, *, may_split: bool) -> bool:
        """Call it at each update. Gives whether the goal has just been split for the first time."""
        if not (probe := self._probe) or step < self.next_look:
            return False
        is_first, was_split = not self.next_look, self.parts is not None
        self.next_look = max(math.ceil(_GROWTH * step), step + _LEAST_NEW_STEPS)
        if not (self._applies and probe.takes_other_goals):
            return False
        if is_first and settings.equal_goals:
            equality = self._find_equality(probe)
            for policy in self._policies:
                if equality:
                    policy.stages.put(EqualGoals(equality), first=True)
                else:  # A warm start may bring one from another reward.
                    policy.stages.drop(EqualGoals)
        if may_split and settings.split_goals and (parts := self._find_parts(probe, is_first=is_first)):
            limit = self._policies[0].env_spec.max_episode_length or probe.longest_episode
            for policy in self._policies:
                policy.stages.put(PartByPart(parts, limit // len(parts.members)))
        self.share(settings)
        return self.parts is not None and not was_split

    def look_at_play(self, settings: AlgorithmSettings) -> None:
        """For an algorithm that clones: have the policies move the objects of the recorded episodes one by one."""
        encode = self._policies[0].actions.encode
        steps = self._probe.played(self._columns, encode, recorded=True) if self._probe and self._applies else None
        if steps is not None and (objects := find_objects(steps)):
            stage = MoveByMove(as_parts(objects, self._columns), objects.steps)
            for policy in self._policies:
                policy.stages.put(stage, first=True)
            self.share(settings)

    def share(self, settings: AlgorithmSettings) -> None:
        """Have the buffer's samples match the policies, which lose the stages that the settings switch off."""
        switches = {EqualGoals: settings.equal_goals} | dict.fromkeys((PartByPart, MoveByMove), settings.split_goals)
        for policy in self._policies:
            for kind in (kind for kind, is_on in switches.items() if not is_on):
                policy.stages.drop(kind)
        if self.parts and settings.planning is True:
            raise UsageError(
                "This policy takes its goal part by part, which planning=True cannot lead. Leave planning out, or pass "
                "split_goals=False."
            )
        if probe := self._probe:
            found = (self.equality, self.parts) if probe.takes_other_goals else (None, None)
            probe.show_goals_as(GoalForms(*found, (self.play.parts, self.play.steps) if self.play else None))

    def _find_equality(self, probe: GoalProbe) -> Equality | None:
        examples = probe.examples(_EXAMPLES)
        bounds = [cast(Box, self._leaves[name]) for name in self._columns if name.startswith(ACHIEVED)]
        widths = side_by_side([np.subtract(box.high, box.low, dtype=np.float64)[None] for box in bounds])[0]
        return find_equality(flat_goal(examples, ACHIEVED), flat_goal(examples, DESIRED), widths, probe.asker())

    def _find_parts(self, probe: GoalProbe, *, is_first: bool) -> Parts | None:
        """Parts that are known at the first look come from a warm start, whose tolerances may have been others."""
        known, shortfall = self.parts, probe.asker()

        def is_met(achieved: np.ndarray, desired: np.ndarray) -> bool:
            return shortfall(achieved, desired) <= (probe.threshold or 0.0)

        if known and is_first and (parts := remeasured(known, flat_goal(probe.examples(1), ACHIEVED)[0], is_met)):
            return parts
        if known and known.is_settled:
            return None
        if (steps := probe.played(self._columns, self._policies[0].actions.encode)) is None:
            return None
        return find_parts(steps, self._columns, is_met, are_expected=known is not None)
