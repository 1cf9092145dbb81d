"""What the search for a goal's structure takes from a hindsight buffer: played steps, and its reward's answers."""

import warnings
from collections.abc import Callable

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.equality import Shortfall
from goalrl.goals.fields import ACHIEVED, DESIRED, as_if_reached, take_rows
from goalrl.goals.grouping import Steps
from goalrl.goals.vectors import flat_goal, side_by_side
from goalrl.replay.online_her import OnlineHERBuffer
from goalrl.replay.part_goals import GoalForms
from goalrl.replay.trail import Trail
from goalrl.rows import Batch

_LEAST_STEPS, _MOST_STEPS, _MOST_NUMBERS = 50, 100_000, 2_000_000


class GoalProbe(Trail):
    _buffer: OnlineHERBuffer

    @property
    def takes_other_goals(self) -> bool:
        """Whether its samples can be given goals that nobody achieved or desired, and be scored under them."""
        played = self._buffer._played
        has_twins = any(not name.startswith(ACHIEVED) for name in played.layout.goal_links) or any(played.infos.links())
        scores = played.relabeller.reward is not None and self.relabels
        return scores and not has_twins

    @property
    def longest_episode(self) -> int:
        return int(self._buffer._played.store.used_episodes["last"].max())

    def asker(self) -> Shortfall:
        """A function that asks the reward about goals which may never have occurred, and that it may fail on."""
        relabeller, info = self._buffer._played.relabeller, as_if_reached(self._buffer._played.examples()[-1][2])

        def shortfall(achieved: np.ndarray, desired: np.ndarray) -> float:
            assert relabeller.reward
            one, other = take_rows(self._structured(achieved[None], desired[None]), 0)
            try:
                with warnings.catch_warnings(action="ignore"):
                    lost = abs(relabeller.reward.one(one, one, info) - relabeller.reward.one(one, other, info))
            except UsageError:
                return np.nan
            return lost * (lost > relabeller.evidence.tolerance)

        return shortfall

    def examples(self, count: int) -> np.ndarray:
        """The records of a few steps, spread over the latest."""
        store = self._buffer._played.store
        slots = np.concatenate([store.slots_of(episode) for episode in store.live_episodes()[-count:]])
        return store.table[slots[np.linspace(0, len(slots) - 1, count).astype(np.intp)]]

    def played(self, columns: list[str], encode: Callable[[Batch], np.ndarray], recorded: bool = False) -> Steps | None:
        """The env's oldest steps, which are the most aimless, with the numbers of these columns and encoded actions.

        Or else the first of those that were `recorded`.
        """
        layout, store = self._buffer._played.layout, self._buffer._played.store
        live = store.live_episodes()
        entries = store.episodes[live]
        is_whole = (entries["recorded"] == recorded) & (entries["first"] == 0)
        most = min(_MOST_STEPS, _MOST_NUMBERS // sum(store.table[name][0].size for name in columns))
        lengths = entries["last"] * is_whole
        slots = [
            store.slots_of(episode)[:-1][:most] for episode in live[is_whole & (lengths.cumsum() - lengths < most)]
        ]
        if sum(map(len, slots)) < _LEAST_STEPS:
            return None
        starts = np.concatenate(slots)
        before, after = (
            side_by_side([store.table[name][each] for name in columns]).astype(np.float64)
            for each in (starts, store.arrivals(starts))
        )
        actions = encode({name: store.table[name][starts] for name in layout.actions})
        episodes, ages = store.places[starts].T
        return Steps(before, after - before, flat_goal(store.table, DESIRED, starts), actions, ages, episodes)

    def show_goals_as(self, forms: GoalForms) -> None:
        """Have samples show their goals as a policy with these stages sees them."""
        self._buffer._forms = forms
