"""The queue that on-policy agents learn from."""

import collections

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, Info
from goalrl.goals.success import success_sign, success_signs
from goalrl.replay.checks import MOST_ROWS, takes_bulk, whole_number, window_count
from goalrl.replay.saving import Saveable
from goalrl.replay.store.layout import RecordLayout
from goalrl.rows import Batch, Row, State, add_singly
from goalrl.spaces.infos import Infos
from goalrl.stepwise import Indices, listed, with_room

SUCCESS = "success_flag"
"""A goal env's success flag: 1 if it is true, -1 if it is false, and 0 where the step's `info` has none."""


class RolloutQueue(Saveable):
    """Gives each step once, oldest first, in windows of `length` consecutive rows of one env.

    A window's last row is the first of that env's next, so it can serve to bootstrap. Windows run across
    episodes, and keep every column, the agent's extras too.
    """

    _kind = "RolloutQueue"

    def __init__(self, length: int) -> None:
        self._length = whole_number("length", length, 2, MOST_ROWS)
        self._arguments = {"length": self._length}
        self._layout: RecordLayout | None = None
        self._windows: collections.deque[np.ndarray] = collections.deque()
        self._places: dict[int, int] = {}
        self._filling, self._counts = np.zeros((0, self._length), bool), np.zeros(0, np.intp)
        """At each env's place, its unfinished window, and how many rows that has."""
        self._rows_added = 0

    def __len__(self) -> int:
        return len(self._windows)

    def add(self, row: Row, worker: int = 0, info: Info | None = None) -> None:
        env = whole_number("worker", worker, least=0)
        row = {**row, "stepid": np.array(self._rows_added, np.int64)}
        if self._keeps_success(row):
            row[SUCCESS] = np.array(success_sign(info or {}), np.int8)
        layout = self._layout or RecordLayout.like(row)
        self._write(layout, env, layout.pack(row))

    def add_round(self, rows: Batch, envs: np.ndarray, infos: Infos) -> None:
        """The loop's way in: `add` for the columns of a row of each of these envs."""
        if not self._layout or not takes_bulk(self, RolloutQueue, envs):
            add_singly(self.add, rows, envs, infos)
            return
        rows = rows | {"stepid": self._rows_added + np.arange(len(envs))}
        if self._keeps_success(rows):
            rows[SUCCESS] = success_signs(infos)
        self._write(self._layout, envs, self._layout.pack_all(rows, len(envs)))

    def _keeps_success(self, row: Row) -> bool:
        return SUCCESS in self._layout.names if self._layout else any(n.partition("/")[0] == ACHIEVED for n in row)

    def _write(self, layout: RecordLayout, envs: Indices, records: np.void | np.ndarray) -> None:
        if not self._layout:
            self._layout, self._filling = layout, np.zeros((0, self._length), layout.dtype)
        for env in sorted(set(listed(envs)) - self._places.keys()):
            self._places[env] = len(self._places)
        places = np.fromiter(map(self._places.__getitem__, listed(envs)), np.intp)
        windows = self._filling = with_room(self._filling, len(self._places))
        self._counts = with_room(self._counts, len(self._places))
        counts, self._rows_added = self._counts[places], self._rows_added + len(places)
        if {"is_first", "is_last"} <= set(layout.names) and (cut := (counts > 0) & (records["is_first"] != 0)).any():
            windows["is_last"][places[cut], counts[cut] - 1] = True
        windows.put(places * self._length + counts, records)
        self._counts[places] += 1
        if len(full := places[counts + 1 == self._length]):
            self._windows.extend(windows.take(full, axis=0))
            windows[full, 0], self._counts[full] = windows[full, -1], 1

    def ready(self, batch_size: int) -> bool:
        return len(self) >= window_count(batch_size, least=0)

    def sample(self, batch_size: int) -> Batch:
        """Take the oldest windows `[B, length, ...]` out of the queue."""
        if not self.ready(window_count(batch_size)):
            raise UsageError(f"The queue holds {len(self)} windows, not {batch_size}. Ask ready() first.")
        return self._stack([self._windows.popleft() for _ in range(batch_size)])

    def update(self, stepids: np.ndarray, priorities: np.ndarray) -> None:
        """Priorities mean nothing here: no row is given twice."""

    def metrics(self) -> dict[str, float]:
        return {"size": len(self)}

    def _stack(self, windows: list[np.ndarray]) -> Batch:
        names = self._layout.names if self._layout else []
        return {name: np.stack([window[name] for window in windows]) for name in names}

    def _fits(self) -> State:
        return {"kind": self._kind, "length": self._length}

    def _save(self) -> State:
        return {
            "columns": self._layout.columns if self._layout else None,
            "windows": self._stack([*self._windows, *self._filling[: len(self._places)]]),
            "queued": len(self),
            "filling": [[env, int(self._counts[place])] for env, place in self._places.items()],
            "rows_added": self._rows_added,
        }

    def _load(self, state: State) -> None:
        layout, queued = state["columns"] and RecordLayout(state["columns"]), state["queued"]
        windows = np.zeros((queued + len(state["filling"]), self._length), layout.dtype if layout else bool)
        for name in layout.names if layout else ():
            windows[name] = state["windows"][name]
        self._places = {env: place for place, (env, _) in enumerate(state["filling"])}
        self._filling, self._counts = windows[queued:], np.array([count for _, count in state["filling"]], np.intp)
        self._rows_added = state["rows_added"]
        self._layout, self._windows = layout, collections.deque(windows[:queued])
