"""Rows of interleaved episodes, each stored once, with every step of an episode found in constant time.

A row lives in any free *slot* of one table. An episode lists its slots, in order, in a stretch of the
`index`, so only these small numbers move when episodes outgrow their room. `starts` queues the slots from
which a window can be sampled, oldest first.
"""

import numpy as np

from goalrl.errors import UsageError
from goalrl.replay.checks import total_memory
from goalrl.replay.store.priorities import Priorities
from goalrl.replay.store.slots import SlotQueue
from goalrl.rows import State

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
        self.table = np.zeros(slots, dtype)
        self.places = np.zeros((slots, 2), np.int32)
        """The episode and the step of each slot."""
        self.episodes = np.zeros(16, EPISODE)
        self.index = np.zeros(0, np.int32)
        self.starts = SlotQueue(capacity)
        self.focus = SlotQueue(capacity)
        self.open: dict[int, int] = {}
        """Each env's unfinished episode."""
        self.closed: list[tuple[int, int]] | None = None
        """If its owner puts a list here, it gets each episode that closes, with its serial."""
        self.slots_used = self._episodes_used = self._index_used = self._serial = 0
        self._free_slots: list[int] = []
        self._free_episodes: list[int] = []
        self._room_ends: dict[int, int] = {}

    @property
    def nbytes(self) -> int:
        arrays = (self.table[: self.slots_used], self.places[: self.slots_used], self.used_episodes, self.index)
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

    def begin(self, env: int, record: np.void, *, demo: bool = False, joined: bool = False) -> int:
        """Close the env's episode, open another with its first row, and give that row's slot."""
        self.close(env)
        if not self._free_episodes:
            self._free_episodes.append(self._episodes_used)
            self._episodes_used += 1
            self.episodes = with_room(self.episodes, self._episodes_used)
        episode = self.open[env] = self._free_episodes.pop()
        self.episodes[episode] = (self._index_used, 0, -1, self._serial, 0, False, False, demo, joined, 0, False)
        self._room_ends[episode] = self._index_used
        self._serial += 1
        return self.append(env, record)

    def append(self, env: int, record: np.void) -> int:
        """Add a row to the env's open episode, and give its slot."""
        episode = self.open[env]
        base, first, last = self.episodes.item(episode)[:3]
        makes_start = last + 1 - self.span >= first
        if makes_start and self.starts.size == self.capacity:
            self.evict()
        if base + last + 1 >= self._room_ends[episode]:
            base = self._make_room(episode)
        slot = self._take_slot()
        self.table[slot] = record
        self.places[slot, 0], self.places[slot, 1] = episode, last + 1
        self.index[base + last + 1] = slot
        self.episodes["last"][episode] = last + 1
        if makes_start:
            start = self.index.item(base + last + 1 - self.span)
            self.starts.push(start)
            if self.priorities:
                self.priorities.add(start)
        return slot

    def spare_rows(self, count: int) -> np.ndarray:
        """Rows of the table that were never used, in which to stage whole episodes."""
        self.table, self.places = (with_room(part, self.slots_used + count) for part in (self.table, self.places))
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
        self.episodes = with_room(self.episodes, self._episodes_used + count)
        self.episodes[self._episodes_used : self._episodes_used + count] = entries
        self.starts.push_all(starts := slots[steps < entries["last"].repeat(lengths)])
        self.focus.push_all(slots[steps < entries["focus_end"].repeat(lengths)])
        if self.priorities:
            self.priorities.reserve(taken.stop - 1)
            self.priorities.add_all(starts)
        self.slots_used, self._index_used = taken.stop, self._index_used + rows
        self._episodes_used, self._serial = self._episodes_used + count, self._serial + count
        return taken

    def close(self, env: int, *, terminal: bool = False, miss: float = 0.0) -> None:
        if (episode := self.open.pop(env, None)) is not None:
            del self._room_ends[episode]
            self.episodes["terminal"][episode], self.episodes["miss"][episode] = terminal, miss
            if self.closed is not None:
                self.closed.append((episode, self.episodes["serial"][episode]))
            self._free_if_spent(episode)

    def evict(self) -> None:
        """Drop the oldest start that is not kept."""
        slot = self.starts.pop()
        episode, step = self.places[slot].tolist()
        if step < self.episodes["focus_end"][episode]:
            self.focus.remove(slot)
        if self.priorities:
            self.priorities.remove(slot)
        self._free_slots.append(slot)
        self.episodes["first"][episode] = step + 1
        if episode not in self._room_ends:
            self._free_if_spent(episode)

    def focus_so_far(self, env: int) -> None:
        """Put every step that the env's episode has taken in the focus queue."""
        episode = self.open[env]
        base, first, last, _, focus_end, *_ = self.episodes.item(episode)
        for slot in self.index[base + max(first, focus_end) : base + last].tolist():
            self.focus.push(slot)
        self.episodes["focus_end"][episode] = last

    def oldest(self, env: int) -> np.void:
        base, first, *_ = self.episodes.item(self.open[env])
        return self.table[self.index[base + first]]

    def newest(self, env: int) -> np.void:
        """A view of the last row of the env's open episode."""
        base, _, last = self.episodes.item(self.open[env])[:3]
        return self.table[self.index.item(base + last)]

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
        self.episodes = with_room(self.episodes, self._episodes_used)
        for name in EPISODE_FIELDS:
            self.used_episodes[name] = state["episodes"][name]
        self.index, self._index_used = np.array(state["index"]), len(state["index"])
        self.starts.load(state["starts"])
        self.focus.load(state["focus"])
        if self.priorities:
            self.priorities.load(state["priorities"])
        self.open = dict(state["open"])
        ends = self.used_episodes["base"] + self.used_episodes["last"] + 1
        self._room_ends = {episode: int(ends[episode]) for episode in self.open.values()}
        self._free_slots, self._free_episodes = state["free_slots"].tolist(), state["free_episodes"].tolist()
        self._serial = state["serial"]

    def _table_bytes(self) -> np.ndarray:
        return self.table.view(np.uint8).reshape(len(self.table), -1)

    def _take_slot(self) -> int:
        if self._free_slots:
            return self._free_slots.pop()
        self.slots_used += 1
        if self.slots_used > len(self.table):
            self._reserve_slots()
        if self.priorities:
            self.priorities.reserve(self.slots_used - 1)
        return self.slots_used - 1

    def _reserve_slots(self) -> None:
        self.table = with_room(self.table, self.slots_used)
        self.places = with_room(self.places, self.slots_used)

    def _free_if_spent(self, episode: int) -> None:
        _, first, last, *_ = self.episodes.item(episode)
        if last - first < self.span:
            self._free_slots.extend(self.slots_of(episode).tolist())
            self._free_episodes.append(episode)
            self.episodes["last"][episode] = first - 1

    def _make_room(self, episode: int) -> int:
        """Let the episode's full stretch of the index take one more row, and give its base."""
        base, first, last, *_ = self.episodes.item(episode)
        count, at_top = last + 1 - first, self._room_ends[episode] == self._index_used
        new_end = self._index_used + (1 if at_top else 2 * count + 8)
        if new_end > len(self.index):
            self._compact()
            return int(self.episodes["base"][episode])
        if not at_top:
            self.index[self._index_used : self._index_used + count] = self.slots_of(episode)
            base = self.episodes["base"][episode] = self._index_used - first
        self._room_ends[episode] = self._index_used = new_end
        return base

    def _compact(self) -> None:
        """Rebuild the index without its gaps, with room for the open episodes and a fifth to spare."""
        episodes, growing = self.used_episodes, list(self._room_ends)
        counts = episodes["last"] + 1 - episodes["first"]
        rooms = counts.copy()
        rooms[growing] += counts[growing] // 4 + 8
        ends = rooms.cumsum()
        within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        old = self.index[(episodes["base"] + episodes["first"]).repeat(counts) + within]
        self._index_used = int(ends[-1])
        self.index = np.zeros(self._index_used * 6 // 5 + 64, np.int32)
        self.index[(ends - rooms).repeat(counts) + within] = old
        episodes["base"] = ends - rooms - episodes["first"]
        self._room_ends = {episode: int(ends[episode]) for episode in growing}


def with_room(array: np.ndarray, length: int) -> np.ndarray:
    if length <= len(array):
        return array
    grown = np.zeros((length * 5 // 4, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
