"""The queue that on-policy agents learn from."""

import collections

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, Info, read_success
from goalrl.replay.checks import MOST_ROWS, whole_number, window_count
from goalrl.replay.saving import Saveable
from goalrl.replay.store.layout import RecordLayout
from goalrl.rows import Batch, Row, State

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
        self._filling: dict[int, tuple[np.ndarray, int]] = {}
        """Each env's unfinished window, and how many rows it has."""
        self._rows_added = 0

    def __len__(self) -> int:
        return len(self._windows)

    def add(self, row: Row, worker: int = 0, info: Info | None = None) -> None:
        env = whole_number("worker", worker, least=0)
        row = {**row, "stepid": np.array(self._rows_added, np.int64)}
        has_goals = any(name.partition("/")[0] == ACHIEVED for name in row)
        if SUCCESS in self._layout.names if self._layout else has_goals:
            row[SUCCESS] = np.array({True: 1, False: -1, None: 0}[read_success(info or {})], np.int8)
        layout = self._layout or RecordLayout.like(row)
        record = layout.pack(row)
        self._layout = layout
        self._rows_added += 1
        window, count = self._filling.get(env) or (np.zeros(self._length, layout.dtype), 0)
        if count and row.get("is_first") and "is_last" in row:
            window["is_last"][count - 1] = True
        window[count] = record
        count += 1
        if count == self._length:
            self._windows.append(window.copy())
            window[0], count = record, 1
        self._filling[env] = window, count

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
            "windows": self._stack([*self._windows, *(window for window, _ in self._filling.values())]),
            "queued": len(self),
            "filling": [[env, count] for env, (_, count) in self._filling.items()],
            "rows_added": self._rows_added,
        }

    def _load(self, state: State) -> None:
        layout, queued = state["columns"] and RecordLayout(state["columns"]), state["queued"]
        windows = np.zeros((queued + len(state["filling"]), self._length), layout.dtype if layout else bool)
        for name in layout.names if layout else ():
            windows[name] = state["windows"][name]
        filling = zip(state["filling"], windows[queued:], strict=True)
        self._filling, self._rows_added = {w: (rows, n) for (w, n), rows in filling}, state["rows_added"]
        self._layout, self._windows = layout, collections.deque(windows[:queued])
