"""The steps in which somebody took over from the policy, which are replayed and kept as demonstrations are."""

import numpy as np

from goalrl.replay.store.columns import SparseColumn
from goalrl.replay.store.store import Store

_MOST_KEPT = 0.5
"""The share of the capacity up to which their episodes are kept."""


class Takeovers(SparseColumn):
    """A flag in each slot that such a step arrives in."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, bool)
        self.are_kept = True

    def leaving(self, slots: np.ndarray, is_last: np.ndarray) -> np.ndarray:
        """Which rows of windows `[B, T]` such a step starts from, as far as the windows show."""
        flags = np.zeros(slots.shape, bool)
        flags[:, :-1] = self.values[slots[:, 1:]]
        return flags & ~is_last

    def keep(self, arriving: int) -> None:
        """Take out of harm's way the finished episodes with takeovers that so many new steps would evict."""
        store, starts = self._store, self._store.starts
        while self.are_kept and len(self.values) and (excess := starts.size + arriving - store.capacity) > 0:
            oldest = set(store.places[starts.oldest(excess), 0].tolist()).difference(store.open.values())
            shown = [rows[:-1] for rows in map(store.slots_of, oldest) if self.values[rows[1:]].any()]
            if not shown or starts.kept + len(slots := np.concatenate(shown)) > _MOST_KEPT * store.capacity:
                return
            starts.keep(slots)
            store.focus.keep(slots)
