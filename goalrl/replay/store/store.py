"""Rows of interleaved episodes, each stored once, with every step of an episode found in constant time.

A row lives in any free *slot* of one table. An episode lists its slots, in order, in a stretch of the
`index`, so only these small numbers move when episodes outgrow their room. `starts` queues the slots from
which a window can be sampled, oldest first.

What writes takes one env or episode and one record, or arrays of them with no env twice.
"""

import itertools
from collections.abc import Callable

import numpy as np

from goalrl.errors import UsageError
from goalrl.replay.checks import total_memory
from goalrl.replay.store.priorities import Priorities
from goalrl.replay.store.slots import SlotQueue
from goalrl.rows import State
from goalrl.stepwise import (
    Flags,
    Indices,
    Numbers,
    count,
    listed,
    numbering,
    pick,
    size,
    stretches,
    total,
    where,
    with_room,
)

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
Records = np.void | np.ndarray
NO_EPISODE = -1
_MOST_FIRST_ROOM = 1024


class Store:
    """Holds up to `capacity` starts: rows that have `span` more rows of their episode after them."""

    def __init__(
        self,
        dtype: np.dtype,
        capacity: int,
        *,
        span: int = 1,
        priorities: Priorities | None = None,
        slots: int | None = None,
    ) -> None:
        self.capacity, self.span, self.priorities = capacity, span, priorities
        # Room for one-step episodes costs nothing: freed slots are reused, so the rest is never touched.
        slots = slots or min(2 * capacity + 64, max(capacity, total_memory() * 3 // 4 // dtype.itemsize))
        self._rows = np.zeros(slots, dtype)
        self.table = self._as_table(self._rows)
        self.places = np.zeros((slots, 2), np.int32)
        """The episode and the step of each slot."""
        self.episodes = np.zeros(16, EPISODE)
        self.index = np.zeros(0, np.int32)
        self.starts = SlotQueue(capacity)
        self.focus = SlotQueue(capacity)
        self.open: dict[int, int] = {}
        """Each env's unfinished episode."""
        self._open_by_index = np.zeros(0, np.intp)
        """The same for the first envs, once rounds have asked for them."""
        self.closed: list[tuple[int, int]] | None = None
        """If its owner puts a list here, it gets each episode that closes, with its serial."""
        self.slots_used = self._episodes_used = self._index_used = self._serial = 0
        self._free_slots: list[int] = []
        self._free_episodes: list[int] = []
        self._room_ends = np.zeros(len(self.episodes), np.int64)
        """Where the stretch of the index that is set aside for each open episode ends. 0 for the others."""
        self._first_room = 16
        """That of a new episode: the rows of the latest that closed."""

    @property
    def nbytes(self) -> int:
        arrays = (self._rows[: self.slots_used], self.places[: self.slots_used], self.used_episodes, self.index)
        parts = (*arrays, self.starts, self.focus, self.priorities)
        return sum(part.nbytes for part in parts if part is not None)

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
            return _looked_up(self.open.get, envs)
        if envs.max() >= len(self._open_by_index):
            self._open_by_index = np.asarray(_looked_up(self.open.get, np.arange(envs.max() + 1)))
        return self._open_by_index[envs]

    def begin(self, envs: Indices, records: Records, *, demo: Flags = False, joined: bool = False) -> Indices:
        """Close the envs' episodes, open others with their first rows, and give the slots of those."""
        self.close(envs)
        order, room = numbering(envs), self._first_room
        bases = self._claim_index(room * size(envs)) + room * order
        episodes, self._episodes_used = _reuse(self._free_episodes, self._episodes_used, envs)
        self._reserve_episodes()
        entries = self.episodes
        entries.put(episodes, np.zeros((), EPISODE))
        entries["base"][episodes], entries["last"][episodes], self._room_ends[episodes] = bases, -1, bases + room
        entries["serial"][episodes] = self._serial + order
        entries["demo"][episodes], entries["joined"][episodes] = demo, joined
        self._serial += size(envs)
        self.open.update(zip(listed(envs), listed(episodes), strict=True))
        self._index_open(envs, episodes)
        return self.append(episodes, records)

    def append(self, episodes: Indices, records: Records) -> Indices:
        """Add a row to each of these open episodes, and give the slots."""
        if isinstance(episodes, np.ndarray) and len(episodes) > (most := self.capacity - self.starts.kept):
            parts = (np.s_[start : start + most] for start in range(0, len(episodes), most))
            return np.concatenate([self.append(episodes[part], np.asarray(records)[part]) for part in parts])
        bases, firsts, lasts = self._bounds(episodes)
        steps = lasts + 1
        starts = count(makes_start := steps - self.span >= firsts)
        if (excess := self.starts.size + starts - self.capacity) > 0:
            self.evict(excess)
        if count(is_full := bases + steps >= self._room_ends[episodes]):
            self._make_room(pick(episodes, is_full))
            bases = self._bounds(episodes)[0]
        slots = self._take_slots(episodes)
        if isinstance(slots, np.ndarray):
            self.table.put(slots, records)  # An assignment would copy them field by field.
        else:
            self.table[slots] = records
        self.places[slots, 0], self.places[slots, 1] = episodes, steps
        self.index[bases + steps] = slots
        self.episodes["last"][episodes] = steps
        if starts:
            self.starts.push(new := self.index[pick(bases + steps, makes_start) - self.span])
            if self.priorities:
                self.priorities.add(new)
        return slots

    def spare_rows(self, count: int) -> np.ndarray:
        """Rows of the table that were never used, in which to stage whole episodes."""
        self._reserve_slots(count)
        return self.table[self.slots_used : self.slots_used + count]

    def reserve_index(self, count: int) -> None:
        self.index = np.pad(self.index, (0, max(self._index_used + count - len(self.index), 0)))

    def add_staged(self, entries: np.ndarray) -> slice:
        """Take the first spare rows as closed episodes with these entries, and give their slots."""
        lengths, count = entries["last"] + 1, len(entries)
        firsts, rows = lengths.cumsum() - lengths, int(lengths.sum())
        taken, slots = slice(self.slots_used, self.slots_used + rows), self.slots_used + np.arange(rows)
        steps = np.arange(rows) - firsts.repeat(lengths)
        self.places[taken, 0], self.places[taken, 1] = (self._episodes_used + np.arange(count)).repeat(lengths), steps
        self.index[self._index_used : self._index_used + rows] = slots
        entries["base"], entries["serial"] = self._index_used + firsts, self._serial + np.arange(count)
        self._reserve_episodes(count)
        self.episodes[self._episodes_used : self._episodes_used + count] = entries
        self.starts.push(starts := slots[steps < entries["last"].repeat(lengths)])
        self.focus.push(slots[steps < entries["focus_end"].repeat(lengths)])
        if self.priorities:
            self.priorities.reserve(taken.stop - 1)
            self.priorities.add(starts)
        self.slots_used, self._index_used = taken.stop, self._index_used + rows
        self._episodes_used, self._serial = self._episodes_used + count, self._serial + count
        return taken

    def close(self, envs: Indices, *, terminal: Flags = False, miss: Numbers = 0.0) -> None:
        episodes = _looked_up(self.open.pop, envs)
        if not count(were_open := episodes != NO_EPISODE):
            return
        self._index_open(envs, NO_EPISODE)
        episodes, entries = pick(episodes, were_open), self.episodes
        entries["terminal"][episodes], entries["miss"][episodes] = pick(terminal, were_open), pick(miss, were_open)
        self._room_ends[episodes] = 0
        if self.closed is not None:
            self.closed += zip(listed(episodes), listed(entries["serial"][episodes]), strict=True)
        _, firsts, lasts = self._bounds(episodes)
        self._first_room = min(int(total(lasts) / size(lasts)) + 1, _MOST_FIRST_ROOM)
        if count(is_spent := lasts - firsts < self.span):
            self._free(pick(episodes, is_spent))

    def evict(self, starts: int = 1) -> None:
        """Drop the oldest starts that are not kept."""
        slots, entries = self.starts.pop(starts), self.episodes
        episodes, steps = self.places[slots, 0], self.places[slots, 1]
        if count(is_focused := steps < entries["focus_end"][episodes]):
            self.focus.remove(pick(slots, is_focused))
        if self.priorities:
            self.priorities.remove(slots)
        self._free_slots += listed(slots)
        entries["first"][episodes] = steps + 1  # Of several steps of one episode, the latest is written last.
        if count(is_spent := (entries["last"][episodes] - steps <= self.span) & (self._room_ends[episodes] == 0)):
            self._free(pick(episodes, is_spent))

    def focus_so_far(self, episodes: Indices) -> None:
        """Put every step that these episodes have taken in the focus queue."""
        bases, firsts, lasts = self._bounds(episodes)
        focus_ends = self.episodes["focus_end"]
        since: Indices = where((ends := focus_ends[episodes]) > firsts, ends, firsts)
        self.focus.push(self.index[stretches(bases + since, lasts - since)])
        focus_ends[episodes] = lasts

    def newest(self, episodes: Indices) -> Records:
        """The last row of each. In a plain store, that of a lone episode is a view."""
        slots = self.newest_slots(episodes)
        return self.table.take(slots) if isinstance(slots, np.ndarray) else self.table[slots]

    def newest_slots(self, episodes: Indices) -> Indices:
        bases, _, lasts = self._bounds(episodes)
        return self.index[bases + lasts]  # type: ignore[index]

    def slots_of(self, episode: int) -> np.ndarray:
        base, first, last, *_ = self.episodes.item(episode)
        return self.index[base + first : base + last + 1]

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `EPISODE` entries `[n]` and the steps `[n]` of slots."""
        places = self.places.take(slots, axis=0).astype(np.intp)
        return self.episodes.take(places[:, 0]), places[:, 1]

    def arrivals(self, starts: np.ndarray) -> np.ndarray:
        """The slots of the rows that follow these."""
        episodes, steps = self.places.take(starts, axis=0).T.astype(np.intp)
        return self.index[1:].take(self.episodes["base"][episodes] + steps)

    def draw(
        self, count: int, generator: np.random.Generator, focus: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Starts `[count]`, the share `focus` of them from the focus queue, and their weights if any."""
        if not self.starts.size:
            raise UsageError("The buffer has nothing to sample yet. Add to it until ready(batch_size) is true.")
        focused = int(focus * count + generator.random()) if focus and self.focus.size else 0
        weights = None
        if self.priorities:
            slots, weights = self.priorities.draw(count - focused, self.starts.size, generator)
            weights = np.concatenate([weights, np.ones(focused)])
            weights = (weights / weights.max()).astype(np.float32)
        else:
            slots = self.starts.draw(count - focused, generator)
        if focused:
            order = generator.permutation(count)
            slots = np.concatenate([slots, self.focus.draw(focused, generator)]).take(order)
            weights = None if weights is None else weights.take(order)
        return slots, weights

    def stepids(self, slots: np.ndarray) -> np.ndarray:
        return self.priorities.stepids(slots) if self.priorities else slots.astype(np.int64)

    def save(self) -> State:
        return {
            "table": self._table_bytes()[: self.slots_used],
            "places": self.places[: self.slots_used],
            "episodes": {name: self.used_episodes[name] for name in EPISODE_FIELDS},
            "index": self.index[: self._index_used],
            "starts": self.starts.save(),
            "focus": self.focus.save(),
            "priorities": self.priorities.save() if self.priorities else None,
            "open": [[env, episode] for env, episode in self.open.items()],
            "free_slots": np.array(self._free_slots, np.int32),
            "free_episodes": np.array(self._free_episodes, np.int32),
            "serial": self._serial,
        }

    def load(self, state: State) -> None:
        """Fill a new store."""
        self.slots_used, self._episodes_used = len(state["table"]), len(state["episodes"]["base"])
        self._reserve_slots()
        self._table_bytes()[: self.slots_used] = state["table"]
        self.places[: self.slots_used] = state["places"]
        self._reserve_episodes()
        for name in EPISODE_FIELDS:
            self.used_episodes[name] = state["episodes"][name]
        self.index, self._index_used = np.array(state["index"]), len(state["index"])
        self.starts.load(state["starts"])
        self.focus.load(state["focus"])
        if self.priorities:
            self.priorities.load(state["priorities"])
        self.open = dict(state["open"])
        growing = self.episodes[episodes := list(self.open.values())]
        self._room_ends[episodes] = growing["base"] + growing["last"] + 1
        self._free_slots, self._free_episodes = state["free_slots"].tolist(), state["free_episodes"].tolist()
        self._serial = state["serial"]

    def _as_table(self, rows: np.ndarray) -> np.ndarray:
        """What records are written to and read from."""
        return rows

    def _table_bytes(self) -> np.ndarray:
        return self._rows.view(np.uint8).reshape(len(self.table), -1)

    def _index_open(self, envs: Indices, episodes: Indices) -> None:
        if count(is_indexed := (envs >= 0) & (envs < len(self._open_by_index))):
            self._open_by_index[pick(envs, is_indexed)] = pick(episodes, is_indexed)

    def _bounds(self, episodes: Indices) -> tuple[Indices, Indices, Indices]:
        """Their `base`, `first` and `last`."""
        if not isinstance(episodes, np.ndarray):
            return self.episodes.item(episodes)[:3]  # type: ignore[return-value]
        return self.episodes["base"][episodes], self.episodes["first"][episodes], self.episodes["last"][episodes]

    def _take_slots(self, episodes: Indices) -> Indices:
        slots, self.slots_used = _reuse(self._free_slots, self.slots_used, episodes)
        if self.slots_used > len(self.table):
            self._reserve_slots()
        if self.priorities:
            self.priorities.reserve(self.slots_used - 1)
        return slots

    def _reserve_slots(self, more: int = 0) -> None:
        self._rows, self.places = (with_room(part, self.slots_used + more) for part in (self._rows, self.places))
        self.table = self._as_table(self._rows)

    def _reserve_episodes(self, more: int = 0) -> None:
        self.episodes = with_room(self.episodes, self._episodes_used + more)
        self._room_ends = with_room(self._room_ends, len(self.episodes))

    def _free(self, episodes: Indices) -> None:
        """Closed ones from which no window starts."""
        bases, firsts, lasts = self._bounds(episodes)
        self._free_slots += self.index[stretches(bases + firsts, lasts + 1 - firsts)].tolist()
        self._free_episodes += listed(episodes)
        self.episodes["last"][episodes] = firsts - 1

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


def _looked_up(find: Callable[[int, int], int], envs: Indices) -> Indices:
    if not isinstance(envs, np.ndarray):
        return find(envs, NO_EPISODE)
    return np.fromiter(map(find, envs.tolist(), itertools.repeat(NO_EPISODE)), np.intp, len(envs))


def _reuse(free: list[int], used: int, takers: Indices) -> tuple[Indices, int]:
    """A number for each taker: the latest that were freed, and then unused ones. Also gives how many are used now."""
    if not isinstance(takers, np.ndarray):
        return (free.pop(), used) if free else (used, used + 1)
    reused = free[-len(takers) :]
    del free[-len(takers) :]
    end = used + len(takers) - len(reused)
    return np.concatenate([np.array(reused, np.intp), np.arange(used, end)]), end
