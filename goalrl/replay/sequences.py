"""Replay of windows that run across episodes, for agents that learn from streams."""

import numpy as np

from goalrl.goals.fields import Info
from goalrl.replay.checks import MOST_ROWS, check_memory, takes_bulk, whole_number, window_count
from goalrl.replay.saving import Saveable, restore_generator
from goalrl.replay.store.index import NO_EPISODE
from goalrl.replay.store.layout import BOOKKEEPING_BYTES, RecordLayout
from goalrl.replay.store.priorities import Priorities, window_stepids
from goalrl.replay.store.store import Store
from goalrl.rows import Batch, Row, State, add_singly
from goalrl.seeding import make_generator
from goalrl.spaces.infos import Infos


class SequenceBuffer(Saveable):
    """Samples windows of `length` consecutive rows of one env. Capacity counts windows, one for each row.

    It keeps every column of the first row that it is given. The settings are `ReplayBuffer`'s.
    """

    _kind = "SequenceBuffer"

    def __init__(
        self,
        length: int,
        capacity: int,
        *,
        prioritized: bool = False,
        priority_exponent: float = 1.0,
        importance_exponent: float = 0.4,
        seed: int | None = None,
    ) -> None:
        self._length, self._capacity = whole_number("length", length, 1, MOST_ROWS), whole_number("capacity", capacity)
        self._exponents = {"priority_exponent": priority_exponent, "importance_exponent": importance_exponent}
        self._prioritized = bool(prioritized)
        self._arguments = {"length": self._length, "capacity": self._capacity, "seed": 0, **self._exponents}
        self._arguments["prioritized"] = self._prioritized
        self._layout = RecordLayout([("is_first", bool, ())])
        self._store = self._new_store(self._layout)
        self._generator = make_generator(seed)

    def __len__(self) -> int:
        return self._store.starts.size

    def add(self, row: Row, worker: int = 0, info: Info | None = None) -> None:
        env = whole_number("worker", worker, least=0)
        if self._store.slots_used:
            record = self._layout.pack(row)
        else:
            layout = RecordLayout.like(row)
            record = layout.pack(row)
            self._store, self._layout = self._new_store(layout), layout
        store = self._store
        if env not in store.open:
            store.begin(env, record)
            return
        if row.get("is_first") and "is_last" in row and len(store.slots_of(store.open[env])):
            store.newest(store.open[env])["is_last"] = True
        store.append(store.open[env], record)

    def add_round(self, rows: Batch, envs: np.ndarray, infos: Infos) -> None:
        """The loop's way in: `add` for the columns of a row of each of these envs."""
        store = self._store
        if not takes_bulk(self, SequenceBuffer, envs) or NO_EPISODE in (streams := np.asarray(store.episodes_of(envs))):
            add_singly(self.add, rows, envs, infos)
            return
        records = self._layout.pack_all(rows, len(envs))
        if {"is_first", "is_last"} <= set(self._layout.names):
            entries = store.episodes.take(streams)
            cut = streams[rows["is_first"] & (entries["last"] >= entries["first"])]
            store.table["is_last"][store.newest_slots(cut)] = True
        store.append(streams, records)

    def ready(self, batch_size: int) -> bool:
        return len(self) >= min(window_count(max(batch_size, 1)), self._capacity)

    def sample(self, batch_size: int) -> Batch:
        """Windows `[B, length, ...]`, with `is_first` set in column 0, since no carry leads up to it."""
        store = self._store
        starts, weights = store.draw(
            window_count(batch_size, self._length * self._layout.dtype.itemsize), self._generator
        )
        streams, steps = store.locate(starts)
        slots = store.index.take((streams["base"] + steps)[:, None] + np.arange(self._length))
        records = store.table.take(slots)
        batch = {name: np.ascontiguousarray(records[name]) for name in self._layout.names}
        batch.setdefault("is_first", np.zeros(slots.shape, bool))[:, 0] = True
        batch["stepid"] = store.stepids(slots)
        if weights is not None:
            batch["weight"] = weights[:, None].repeat(self._length, axis=1)
        return batch

    sample.draws_independently = True  # type: ignore[attr-defined]  # The loop may draw several batches in one call.

    def update(self, stepids: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities `[B]` of the windows with these stepids `[B, T]`, unless they were evicted."""
        if self._store.priorities:
            self._store.priorities.update(window_stepids(stepids), priorities)

    def metrics(self) -> dict[str, float]:
        return {"size": len(self)}

    def _new_store(self, layout: RecordLayout) -> Store:
        check_memory(self._capacity, layout.dtype.itemsize + BOOKKEEPING_BYTES)
        priorities = Priorities(**self._exponents) if self._prioritized else None
        return Store(layout.dtype, self._capacity, span=self._length - 1, priorities=priorities)

    def _fits(self) -> State:
        return {
            "kind": self._kind,
            **{key: self._arguments[key] for key in ("length", "capacity", "prioritized")},
        }

    def _save(self) -> State:
        generator = self._generator.bit_generator.state
        return {"columns": self._layout.columns, "store": self._store.save(), "generator": generator}

    def _load(self, state: State) -> None:
        # The streams stay open. The reset that follows a reload truncates each env's episode.
        layout = RecordLayout(state["columns"])
        store = self._new_store(layout)
        store.load(state["store"])
        self._layout, self._store, self._generator = layout, store, restore_generator(state["generator"])
