"""The episodes of a real-time run."""

import pathlib
from collections.abc import Iterator

import numpy as np

from goalrl.errors import UsageError
from goalrl.replay.datasets.episodes import PathList, Stored
from goalrl.replay.paths import Path, write_path
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import State
from goalrl.spec import EnvSpec
from goalrl.stored.journal import Entry, read_episodes


class Journaled(PathList):
    """The demonstrations in its checkpoint, and then every step that it took, saved or not, and evicted or not."""

    declares_spaces = True

    def __init__(self, stored: Stored, logdir: pathlib.Path) -> None:
        self._spec = stored.spec()
        layout = TransitionLayout(self._spec)
        played = (path for _, entries in read_episodes(logdir) for path in _as_path(layout, entries))
        super().__init__([*stored.recorded_paths(), *played])
        self.name = stored.name

    def spec(self) -> EnvSpec:
        return self._spec


def _as_path(layout: TransitionLayout, entries: list[Entry]) -> Iterator[State]:
    """Up to the first row that the run's buffer refused, if there was one."""
    records = np.zeros(len(entries), layout.dtype)
    for number, (row, _) in enumerate(entries):
        try:
            records[number] = layout.pack(row)
        except UsageError:
            entries, records = entries[:number], records[:number]
            break
    if len(entries) > 1:
        terminal, earlier = bool(entries[-1].row["is_terminal"]), [False] * (len(entries) - 2)
        infos = [entry.info for entry in entries[1:]]
        yield write_path(
            layout, Path(records[:-1], records[1:], [*earlier, terminal], [*earlier, not terminal], infos, ())
        )
