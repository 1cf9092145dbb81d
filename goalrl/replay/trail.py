"""What a planner takes from a hindsight buffer: where its episodes went, and what its reward function calls close."""

from typing import NamedTuple

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED, as_if_reached, holds_floats, take_rows
from goalrl.goals.relabeller import Goals
from goalrl.goals.strategies import Picker, StrategyFunction
from goalrl.goals.vectors import goal_columns, read_goal, side_by_side
from goalrl.replay.goal_buffer import GoalBuffer
from goalrl.replay.online_her import OnlineHERBuffer
from goalrl.spaces.frames import frame_layout

_PAIRS = 400


class Rows(NamedTuple):
    achieved: np.ndarray
    desired: np.ndarray
    follows: np.ndarray
    """Whether a step led to this row from the one before it."""
    crashed: np.ndarray


class Stretches(NamedTuple):
    """The achieved goal at their `start`, `before` their last step and at their `end`."""

    start: np.ndarray
    before: np.ndarray
    end: np.ndarray
    desired: np.ndarray
    lengths: np.ndarray
    crashed: np.ndarray


class Trail:
    """A view of a buffer, with each goal as one array. It draws nothing from the buffer's generator."""

    def __init__(self, buffer: GoalBuffer) -> None:
        self._buffer, self._is_narrowed = buffer, False

    @property
    def relabels(self) -> bool:
        """Whether achieved goals stand in for desired ones."""
        return self._buffer._arguments.get("replay_k") != 0 and not self.makes_goals

    @property
    def makes_goals(self) -> bool:
        """Whether a `relabel_fn` makes the new goals, whose numbers may then mean anything."""
        return self._buffer._played.relabeller.maker is not None

    @property
    def steps(self) -> int:
        """How many were ever added."""
        return self._buffer._played.relabeller.evidence.steps

    @property
    def unfinished(self) -> int:
        """How many episodes are under way: one for each env."""
        return len(self._buffer._played.store.open)

    @property
    def has_played(self) -> bool:
        """Whether it holds more than the demonstrations that it keeps."""
        return bool(len(self._buffer._played.store.starts.newest(1)))

    @property
    def has_recorded(self) -> bool:
        """Whether it holds a dataset or demonstrations."""
        return bool(self._buffer._played.store.used_episodes["recorded"].any())

    @property
    def threshold(self) -> float | None:
        """How far a success's reward may fall short of the best, if that is known."""
        return self._buffer._played.relabeller.evidence.threshold

    @property
    def best_reward(self) -> float:
        return self._buffer._played.relabeller.evidence.best_reward

    def episodes(self) -> Rows:
        """All that are stored."""
        return self.steps_of(self._buffer._played.store.live_episodes().tolist())[0]

    def latest(self, steps: int) -> Rows:
        """Each of the latest steps, as two rows."""
        store = self._buffer._played.store
        starts = store.starts.newest(steps)
        return self._rows(
            np.stack([starts, store.arrivals(starts)], axis=1).ravel(), np.arange(2 * len(starts)) % 2 > 0
        )

    def stretches(self, steps: int, length: int) -> Stretches:
        """Those that end with each of the latest steps: of that `length`, or back to their episode's start."""
        store = self._buffer._played.store
        ends = store.arrivals(befores := store.starts.newest(steps))
        episodes, places = store.locate(ends)
        lengths = np.minimum(places - episodes["first"], length)
        starts = store.index[episodes["base"] + places - lengths]
        arrived = self._rows(ends, lengths > 0)
        return Stretches(
            read_goal(store.table, ACHIEVED, starts),
            read_goal(store.table, ACHIEVED, befores),
            arrived.achieved,
            read_goal(store.table, DESIRED, starts),
            lengths,
            arrived.crashed,
        )

    def finished(self, since: int) -> tuple[list[int], int]:
        """The episodes from the serial number `since` up to the oldest unfinished one, but for crashes; and its number.

        Later ones wait, even if they have ended: the quickest of many envs' episodes are the successes.
        """
        store = self._buffer._played.store
        live = store.live_episodes()
        entries, unfinished = store.episodes[live], store.episodes["serial"][list(store.open.values())]
        following = int(unfinished[unfinished >= since].min(initial=entries["serial"][-1] + 1))
        counts = (entries["serial"] >= since) & (entries["serial"] < following)
        return live[counts & ~self._buffer._played.relabeller.evidence.misses(entries["miss"])].tolist(), following

    def steps_of(self, episodes: list[int]) -> tuple[Rows, np.ndarray]:
        """The rows of these episodes, one after another, and where each episode begins."""
        store = self._buffer._played.store
        entries = store.episodes[episodes]
        lengths = entries["last"] - entries["first"] + 1
        begins = lengths.cumsum() - lengths
        places = np.arange(lengths.sum()) - begins.repeat(lengths)
        slots = store.index[(entries["base"] + entries["first"]).repeat(lengths) + places]
        return self._rows(slots, places > 0), begins

    def readings(self, episode: int) -> tuple[np.ndarray, np.ndarray]:
        """An episode's achieved goals, and the other floats `[T, C]` of its observations, but for frames."""
        layout, store = self._buffer._played.layout, self._buffer._played.store
        slots = store.slots_of(episode)
        columns = [
            store.table[name][slots]
            for name, leaf in layout.observations.items()
            if holds_floats(leaf) and name.partition("/")[0] not in (ACHIEVED, DESIRED) and not frame_layout(leaf)
        ]
        return read_goal(store.table, ACHIEVED, slots), side_by_side([np.zeros((len(slots), 0)), *columns])

    def shortfalls(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """For pairs of achieved goals, near and far: their distance, and how far the reward falls short of its best.

        Only goals that did occur are tried, since a reward function may take no others. Without one, both are empty.
        """
        played, goals = self._buffer._played, rows.achieved
        if (reward := played.relabeller.reward) is None or self.makes_goals:
            return np.zeros(0), np.zeros(0)
        info = as_if_reached(played.examples()[-1][2])
        firsts = np.linspace(0, len(goals) - 1, _PAIRS).astype(np.intp)
        lags = np.geomspace(1, len(goals), _PAIRS).astype(np.intp)[np.arange(_PAIRS) * 37 % _PAIRS]
        pairs = goals[firsts], goals[(firsts + lags) % len(goals)].astype(rows.desired.dtype)
        gaps = np.subtract(*pairs, dtype=np.float64).reshape(_PAIRS, -1)
        structured = self._structured(*pairs)
        questions = (take_rows(structured, row) for row in range(_PAIRS))
        lost = [reward.one(one, one, info) - reward.one(one, other, info) for one, other in questions]
        return np.linalg.norm(gaps, axis=1), np.abs(lost) * (np.abs(lost) > played.relabeller.evidence.tolerance)

    def prefer(self, near: tuple[StrategyFunction, Picker] | None) -> None:
        """Have these stand in for the strategies whose goals lie anywhere, or with None, go back to those."""
        if isinstance(self._buffer, OnlineHERBuffer) and self._is_narrowed != bool(near):
            self._is_narrowed = bool(near)
            self._buffer.narrow(near)

    def _structured(self, achieved: np.ndarray, desired: np.ndarray) -> Goals:
        """Goals `[n, ...]` in the form that the reward function takes."""
        played, table = self._buffer._played, self._buffer._played.store.table
        return played.goals_in(goal_columns(table, ACHIEVED, achieved) | goal_columns(table, DESIRED, desired))

    def _rows(self, slots: np.ndarray, follows: np.ndarray) -> Rows:
        store = self._buffer._played.store
        episodes, steps = store.locate(slots)
        crashed = self._buffer._played.relabeller.evidence.misses(episodes["miss"]) & (steps == episodes["last"])
        return Rows(read_goal(store.table, ACHIEVED, slots), read_goal(store.table, DESIRED, slots), follows, crashed)
