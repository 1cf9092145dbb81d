"""Cutting a batch of windows out of a store."""

from typing import NamedTuple

import numpy as np

from goalrl.replay.store import Store
from goalrl.rows import Batch


class Windows(NamedTuple):
    batch: Batch
    slots: np.ndarray
    """`[B, T]`"""
    episodes: np.ndarray
    """`[B]` entries of the store's episode table."""
    steps: np.ndarray
    """`[B]`, of column 0."""


def cut_windows(store: Store, starts: np.ndarray, length: int, *, recurrent: bool = False) -> Windows:
    """Windows of `length` rows, each within one episode, whose last stored row is repeated as padding."""
    episodes, steps = store.locate(starts)
    last = episodes["last"]
    if recurrent:
        steps = np.where(last - episodes["first"] < length, episodes["first"], steps)
    # Time comes first here, because NumPy is slow to broadcast along a short last axis.
    held = np.minimum(np.arange(length)[:, None] + steps, last)
    is_last = held == last
    slots = store.index.take(held + episodes["base"]).T
    records = store.table.take(slots)
    batch = {name: records[name] for name in store.table.dtype.names or ()}
    batch["is_first"] = np.zeros(slots.shape, bool)
    batch["is_first"][:, 0] = True
    batch["is_last"] = is_last.T
    batch["is_terminal"] = (is_last & episodes["terminal"]).T
    batch["stepid"] = store.stepids(slots)
    return Windows(batch, slots, episodes, steps)
