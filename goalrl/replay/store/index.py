"""Which slots of a store's table make up each episode.

An episode lists its slots, in order, in a stretch of the `index`, so only these small numbers move when episodes
outgrow their room.
"""

import itertools
from collections.abc import Callable

import numpy as np

from goalrl.stepwise import Indices, count, pick, stretches, with_room

EPISODE = np.dtype(
    [
        ("base", np.int64),  # Row `step` is in the slot `index[base + step]`.
        ("first", np.int64),  # The oldest row that is not evicted.
        ("last", np.int64),  # Below `first` if this entry is free.
        ("serial", np.int64),
        ("focus_end", np.int64),  # The steps before this one are in the focus queue.
        ("terminal", bool),
        ("crashed", bool),  # No other goal would undo its ending.
        ("demo", bool),
        ("joined", bool),  # Came in one path with the episode before it.
        ("miss", np.float64),  # That of its terminal step's `Verdict`.
        ("recorded", bool),  # From a dataset or a demonstration, and not from the env.
    ],
    align=True,
)
EPISODE_FIELDS = EPISODE.names or ()
NO_EPISODE = -1


class EpisodeIndex:
    """The half of `Store` that knows no rows: the entries of episodes, and the room for their slots."""

    def __init__(self) -> None:
        self.episodes = np.zeros(16, EPISODE)
        self.index = np.zeros(0, np.int32)
        self.open: dict[int, int] = {}
        """Each env's unfinished episode."""
        self._open_by_index = np.zeros(0, np.intp)
        """The same for the first envs, once rounds have asked for them."""
        self._room_ends = np.zeros(len(self.episodes), np.int64)
        """Where the stretch of the index that is set aside for each open episode ends. 0 for the others."""
        self._episodes_used = self._index_used = self._serial = 0

    @property
    def used_episodes(self) -> np.ndarray:
        return self.episodes[: self._episodes_used]

    @property
    def episodes_begun(self) -> int:
        return self._serial

    def live_episodes(self) -> np.ndarray:
        """The episodes that have transitions, in the order in which they began."""
        entries = self.used_episodes
        (live,) = (entries["last"] > entries["first"]).nonzero()
        return live[entries["serial"][live].argsort()]

    def timed_length(self) -> int | None:
        """The length at which episodes end, if the env reports its time limit as a terminal step."""
        recorded = self.used_episodes["recorded"]
        lengths = self.used_episodes["last"] * (recorded.all() | ~recorded)
        longest = lengths.max(initial=0)
        terminal = self.used_episodes["terminal"][lengths == longest]
        return int(longest) if terminal.sum() > max(len(terminal) / 2, 2) else None

    def episodes_of(self, envs: Indices) -> Indices:
        """Their open ones, or `NO_EPISODE`."""
        if not isinstance(envs, np.ndarray) or envs.min() < 0:
            return looked_up(self.open.get, envs)
        if envs.max() >= len(self._open_by_index):
            self._open_by_index = np.asarray(looked_up(self.open.get, np.arange(envs.max() + 1)))
        return self._open_by_index[envs]

    def newest_slots(self, episodes: Indices) -> Indices:
        bases, _, lasts = self._bounds(episodes)
        return self.index[bases + lasts]  # type: ignore[index]

    def slots_of(self, episode: int) -> np.ndarray:
        base, first, last, *_ = self.episodes.item(episode)
        return self.index[base + first : base + last + 1]

    def reserve_index(self, count: int) -> None:
        self.index = np.pad(self.index, (0, max(self._index_used + count - len(self.index), 0)))

    def _index_open(self, envs: Indices, episodes: Indices) -> None:
        if count(is_indexed := (envs >= 0) & (envs < len(self._open_by_index))):
            self._open_by_index[pick(envs, is_indexed)] = pick(episodes, is_indexed)

    def _bounds(self, episodes: Indices) -> tuple[Indices, Indices, Indices]:
        """Their `base`, `first` and `last`."""
        if not isinstance(episodes, np.ndarray):
            return self.episodes.item(episodes)[:3]  # type: ignore[return-value]
        return self.episodes["base"][episodes], self.episodes["first"][episodes], self.episodes["last"][episodes]

    def _reserve_episodes(self, more: int = 0) -> None:
        self.episodes = with_room(self.episodes, self._episodes_used + more)
        self._room_ends = with_room(self._room_ends, len(self.episodes))

    def _make_room(self, episodes: Indices) -> None:
        """Move episodes that have filled their stretches of the index to longer ones."""
        episodes = np.atleast_1d(episodes)
        firsts = self.episodes["first"][episodes]
        rows = self.episodes["last"][episodes] + 1 - firsts
        rooms = rows + rows // 2 + 16
        ends = self._claim_index(int(rooms.sum())) + rooms.cumsum()
        self._move(self.index, episodes, ends - rooms, rows)
        self._room_ends[episodes] = ends

    def _claim_index(self, length: int) -> int:
        """Set aside a stretch of the index, and give its start. This may move every episode."""
        if self._index_used + length > len(self.index):
            self._compact(length)
        self._index_used += length
        return self._index_used - length

    def _compact(self, more: int) -> None:
        """Rebuild the index with room for `more` and a fifth to spare, and without its gaps unless they are few."""
        entries, room_ends = self.used_episodes, self._room_ends[: self._episodes_used]
        rows = entries["last"] + 1 - entries["first"]
        rooms = np.where(room_ends > 0, room_ends - entries["base"] - entries["first"], rows)
        has_gaps = rooms.sum() < 0.95 * self._index_used
        self._index_used = used = int(rooms.sum()) if has_gaps else self._index_used
        index = np.zeros((used + more) * 6 // 5 + 64, np.int32)
        if has_gaps:
            ends = rooms.cumsum()
            self._move(index, np.arange(len(entries)), ends - rooms, rows)
            room_ends[:] = ends * (room_ends > 0)
        else:
            index[:used] = self.index[:used]
        self.index = index

    def _move(self, index: np.ndarray, episodes: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
        bases, firsts, _ = self._bounds(episodes)
        index[stretches(starts, rows)] = self.index[stretches(bases + firsts, rows)]
        self.episodes["base"][episodes] = starts - firsts


def looked_up(find: Callable[[int, int], int], envs: Indices) -> Indices:
    if not isinstance(envs, np.ndarray):
        return find(envs, NO_EPISODE)
    return np.fromiter(map(find, envs.tolist(), itertools.repeat(NO_EPISODE)), np.intp, len(envs))
