"""Hindsight applied as samples are drawn."""

from collections.abc import Mapping

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import goal_column
from goalrl.goals.functions import GoalCallable
from goalrl.goals.relabeller import RewardRelabeller
from goalrl.goals.strategies import Picker, Strategy, StrategyFunction, StrategyMix
from goalrl.replay.checks import number
from goalrl.replay.goal_buffer import GoalBuffer
from goalrl.replay.hindsight import overlay, relabel
from goalrl.replay.part_goals import NEXT_MOVED, GoalForms, next_moved
from goalrl.replay.store.episodes import Windows
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.spec import EnvSpec


class OnlineHERBuffer(GoalBuffer):
    """Relabels each window of a sample with the chance `replay_k / (replay_k + 1)`.

    `reward_fn` and `terminal_fn` take `(achieved_goal, desired_goal, info)`, with the goal achieved after the
    step. Without a `reward_fn`, a new goal pays 0, and ends the window, at the step that it was taken from,
    and -1 elsewhere. `relabel_fn(achieved, desired, generator)` makes the new goal, where that is not a copy of an
    achieved one.

    `strategy` is `"future"`, `"final"`, `"episode"`, `"random"`, `"desired"`, a function, or a dict of
    these to weights. The share `focus` of each sample comes from the steps up to the last one of their
    episode that moved the achieved goal. The other settings are `ReplayBuffer`'s.
    """

    _kind = "OnlineHERBuffer"
    _forms = GoalForms()

    def __init__(
        self,
        env_spec: EnvSpec,
        capacity_in_transitions: int,
        replay_k: float,
        reward_fn: GoalCallable | None,
        *,
        terminal_fn: GoalCallable | None = None,
        relabel_fn: GoalCallable | None = None,
        strategy: Strategy = "future",
        focus: float = 0.0,
        prioritized: bool = False,
        seed: int | None = None,
        **exponents: float,
    ) -> None:
        replay_k, self._focus = number("replay_k", replay_k), number("focus", focus, most=1)
        self._relabel_share = replay_k / (replay_k + 1)
        self._functions = reward_fn, terminal_fn, relabel_fn
        self._given_strategy, self._given_goals = StrategyMix(strategy), dict[str, StrategyMix]()
        self.narrow(None)
        super().__init__(env_spec, capacity_in_transitions, prioritized=prioritized, seed=seed, **exponents)
        self._arguments |= {"replay_k": replay_k, "reward_fn": reward_fn, "terminal_fn": terminal_fn}
        self._arguments |= {"relabel_fn": relabel_fn, "strategy": strategy, "focus": self._focus}

    def set_goals(self, goals: Mapping[str, Strategy]) -> None:
        """Also give every window of a sample a new goal under each of these names, drawn by its strategy.

        The columns that a goal changes stand as `goals/<name>/<column>`. An empty dict means none.
        """
        if not isinstance(goals, Mapping) or not all(
            isinstance(name, str) and name and "/" not in name for name in goals
        ):
            raise UsageError(f"goals must be a dict of names, without slashes, to strategies, not {goals!r}.")
        self._given_goals = {name: StrategyMix(strategy) for name, strategy in goals.items()}
        self.narrow(None)  # An earlier agent's planner may have narrowed them.

    def narrow(self, near: tuple[StrategyFunction, Picker] | None) -> None:
        """For a planner: draw only near goals, named ones too, as `StrategyMix.narrowed` does. None undoes that."""
        self._strategy = self._given_strategy.narrowed(*near) if near else self._given_strategy
        self._goals = {name: mix.narrowed(*near) if near else mix for name, mix in self._given_goals.items()}

    def _new_episodes(self) -> GoalEpisodes:
        return GoalEpisodes(self._layout, self._new_store(), RewardRelabeller(*self._functions), self._focus > 0)

    def _relabel(self, windows: Windows) -> None:
        batch, played, generator = windows.batch, self._played, self._generator
        batch["leads_to_goal"] = np.zeros(windows.slots.shape, bool)
        if self._forms.play:
            batch[NEXT_MOVED] = next_moved(*self._forms.play, played, windows)
        for name, strategy in self._goals.items():
            batch |= {
                goal_column(name, key): part for key, part in overlay(played, windows, strategy, generator).items()
            }
        # The starts are in random order, so the first ones will do, and slices are much faster than indices.
        count = generator.binomial(len(windows.slots), self._relabel_share) if self._relabel_share else 0
        if count or played.relabeller.reward:
            self._count(relabel(played, windows, self._strategy, count, generator, self._forms))
