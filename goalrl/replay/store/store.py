"""Rows of interleaved episodes, each stored once, with every step of an episode found in constant time.

A row lives in any free *slot* of one table. `starts` queues the slots from which a window can be sampled, oldest first.

What writes takes one env or episode and one record, or arrays of them with no env twice.
"""

import numpy as np

from goalrl.errors import UsageError
from goalrl.replay.checks import total_memory
from goalrl.replay.store.index import EPISODE, EPISODE_FIELDS, NO_EPISODE, EpisodeIndex, looked_up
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

Records = np.void | np.ndarray
_MOST_FIRST_ROOM = 1024


class Store(EpisodeIndex):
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
        super().__init__()
        self.capacity, self.span, self.priorities = capacity, span, priorities
        # Room for one-step episodes costs nothing: freed slots are reused, so the rest is never touched.
        slots = slots or min(2 * capacity + 64, max(capacity, total_memory() * 3 // 4 // dtype.itemsize))
        self._rows = np.zeros(slots, dtype)
        self.table = self._as_table(self._rows)
        self.places = np.zeros((slots, 2), np.int32)
        """The episode and the step of each slot."""
        self.starts = SlotQueue(capacity)
        self.focus = SlotQueue(capacity)
        self.closed: list[tuple[int, int]] | None = None
        """If its owner puts a list here, it gets each episode that closes, with its serial."""
        self.slots_used = 0
        self._free_slots: list[int] = []
        self._free_episodes: list[int] = []
        self._first_room = 16
        """That of a new episode: the rows of the latest that closed."""

    @property
    def nbytes(self) -> int:
        arrays = (self._rows[: self.slots_used], self.places[: self.slots_used], self.used_episodes, self.index)
        parts = (*arrays, self.starts, self.focus, self.priorities)
        return sum(part.nbytes for part in parts if part is not None)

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
        episodes = looked_up(self.open.pop, envs)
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

    def _free(self, episodes: Indices) -> None:
        """Closed ones from which no window starts."""
        bases, firsts, lasts = self._bounds(episodes)
        self._free_slots += self.index[stretches(bases + firsts, lasts + 1 - firsts)].tolist()
        self._free_episodes += listed(episodes)
        self.episodes["last"][episodes] = firsts - 1


def _reuse(free: list[int], used: int, takers: Indices) -> tuple[Indices, int]:
    """A number for each taker: the latest that were freed, and then unused ones. Also gives how many are used now."""
    if not isinstance(takers, np.ndarray):
        return (free.pop(), used) if free else (used, used + 1)
    reused = free[-len(takers) :]
    del free[-len(takers) :]
    end = used + len(takers) - len(reused)
    return np.concatenate([np.array(reused, np.intp), np.arange(used, end)]), end
