"""Turning rows and paths into stored episodes, and stored episodes into batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import goal_column
from goalrl.goals.strategies import StrategyMix
from goalrl.replay.hindsight import Hindsight, Note
from goalrl.replay.layout import TransitionLayout
from goalrl.replay.paths import Path
from goalrl.replay.store import Store
from goalrl.replay.windows import cut_windows
from goalrl.rows import Batch, Row, State

PATH_WORKER = -1
"""Whole paths are written as a worker that no env can be."""


class Experience:
    """A store of transitions, with hindsight if there are goals. Steps are checked before being written."""

    def __init__(self, layout: TransitionLayout, store: Store, goal_settings: dict[str, Any] | None) -> None:
        self.layout, self.store = layout, store
        self.hindsight = Hindsight(layout, store, **goal_settings) if goal_settings else None
        self.has_demonstrations = False
        self._last_row_blanks = set(layout.actions)

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + (self.hindsight.nbytes if self.hindsight else 0)

    def add_row(self, row: Row, worker: int, info: Mapping[str, Any] | None) -> None:
        store = self.store
        try:
            terminal = bool(row["is_terminal"])
            ends = terminal or bool(row["is_last"])
            begins = bool(row["is_first"]) or worker not in store.open
        except KeyError as error:
            raise UsageError(f"{error} is missing from a row with the keys {list(row)}.") from None
        note = None
        try:
            record = self.layout.pack(row, self._last_row_blanks if ends else ())
            if not begins and self.hindsight:
                note = self.hindsight.assess(store.newest(worker), record, info or {}, record["reward"], terminal, {})
        except UsageError as error:
            step = 0 if begins else store.episodes["last"][store.open[worker]] + 1
            raise UsageError(f"Env {worker}, step {step} of its episode: {error}") from error.__cause__
        if begins:
            store.begin(worker, record)
        else:
            self._arrive(worker, record, note)
        if ends:
            store.close(worker, terminal=terminal)
        self._warn(note)

    def assess(self, path: Path, shapes: dict[str, Any]) -> list[Note | None]:
        """Do all that can fail for a path, so that `add_path` cannot stop halfway."""
        if not self.hindsight:
            if not path.has_rewards:
                raise UsageError("This buffer has no reward_fn, so the rewards must be given.")
            return [None] * len(path)
        notes: list[Note | None] = []
        for before, after, info, terminal in zip(path.before, path.after, path.infos, path.terminals, strict=True):
            reward = after["reward"] if path.has_rewards else None
            try:
                notes.append(self.hindsight.assess(before, after, info, reward, terminal, shapes))
            except UsageError as error:
                raise UsageError(f"At step {len(notes)}: {error}") from error.__cause__
        return notes

    def add_path(self, path: Path, notes: list[Note | None], worker: int = PATH_WORKER, demo: bool = False) -> None:
        """A worker's episode stays open for its next steps. A step that starts elsewhere opens a new one."""
        store = self.store
        self.has_demonstrations |= demo
        for step, (before, after, note) in enumerate(zip(path.before, path.after, notes, strict=True)):
            if worker in store.open and self.layout.same_observation(newest := store.newest(worker), before):
                for name in self.layout.actions:
                    newest[name] = before[name]
            else:
                store.begin(worker, before, demo=demo, joined=step > 0)
            self._arrive(worker, after, note)
            if path.terminals[step] or path.truncations[step]:
                store.close(worker, terminal=path.terminals[step])
        store.close(PATH_WORKER)
        for note in notes:
            self._warn(note)

    def add_windows(self, batch: Batch) -> None:
        """Store each window `[B, 2]` as an episode of one step."""
        records = np.zeros(batch["reward"].shape, self.layout.dtype)
        for name in self.layout.names:
            records[name] = batch[name]
        for number, (before, after) in enumerate(records):
            self.store.begin(PATH_WORKER, before, demo="is_demo" in batch and batch["is_demo"][number, 0])
            self.store.append(PATH_WORKER, after)
            self.store.close(PATH_WORKER, terminal=batch["is_terminal"][number, 1])

    def batch(
        self,
        starts: np.ndarray,
        generator: np.random.Generator,
        *,
        length: int = 2,
        recurrent: bool = False,
        relabel_share: float = 0.0,
        goals: Mapping[str, StrategyMix] | None = None,
    ) -> Batch:
        """Windows `[B, T, ...]` with named `goals`, each relabelled with the chance `relabel_share`."""
        windows = cut_windows(self.store, starts, length, recurrent=recurrent)
        batch = windows.batch
        if self.has_demonstrations:
            batch["is_demo"] = windows.episodes["demo"][:, None].repeat(length, axis=1)
        if self.hindsight:
            batch["leads_to_goal"] = np.zeros(windows.slots.shape, bool)
            for name, strategy in (goals or {}).items():
                overlay = _without_stray_rewards(self.hindsight.overlay(windows, strategy, generator))
                overlay["reward"] = overlay["reward"].astype(np.float32)
                batch |= {goal_column(name, key): column for key, column in overlay.items()}
        # The starts are in random order, so the first ones will do, and slices are much faster than indices.
        if self.hindsight and relabel_share and (count := generator.binomial(len(starts), relabel_share)):
            self.hindsight.relabel(windows, count, generator)
        return _without_stray_rewards(batch)

    def close_all(self) -> None:
        for worker in list(self.store.open):
            self.store.close(worker)

    def save(self) -> State:
        return {
            "store": self.store.save(),
            "hindsight": self.hindsight.save() if self.hindsight else None,
            "has_demonstrations": self.has_demonstrations,
        }

    def load(self, state: State) -> None:
        """Fill a new one."""
        self.store.load(state["store"])
        if self.hindsight:
            self.hindsight.load(state["hindsight"])
        self.has_demonstrations = state["has_demonstrations"]

    def _arrive(self, worker: int, record: np.void, note: Note | None) -> None:
        before = self.store.newest(worker)
        slot = self.store.append(worker, record)
        if self.hindsight and note:
            self.hindsight.record(worker, slot, before, note)

    def _warn(self, note: Note | None) -> None:
        if self.hindsight and note:
            self.hindsight.judge.warn(note.verdict)


def _without_stray_rewards(batch: Batch) -> Batch:
    """Column 0's reward was earned before the window, perhaps under another goal, and padding earns none."""
    batch["reward"][:, 0] = 0
    if batch["reward"].shape[1] > 2:
        batch["reward"][:, 1:][batch["is_last"][:, :-1]] = 0
    return batch
