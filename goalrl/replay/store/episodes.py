"""Episodes as they were played: rows and paths go in, and windows and paths come out."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import Info, is_goal_space, read_success
from goalrl.goals.relabeller import required_reward
from goalrl.replay.crashes import IS_CRASH
from goalrl.replay.paths import JudgedStep, Path
from goalrl.replay.store.columns import NamedColumns, SparseColumn, as_array
from goalrl.replay.store.infos import Shapes
from goalrl.replay.store.layout import RESERVED, TransitionLayout
from goalrl.replay.store.store import Store
from goalrl.rows import Batch, Row, State
from goalrl.spaces.takeovers import read_takeover

NO_ENV = -1
"""Whole paths are written under an index that no env has."""


class Windows(NamedTuple):
    batch: Batch
    slots: np.ndarray
    """`[B, T]`"""
    episodes: np.ndarray
    """`[B]` entries of the store's episode table."""
    steps: np.ndarray
    """`[B]`, of column 0."""


class Episodes:
    """A step is first assessed, which can fail and changes nothing, and then written, which cannot fail."""

    def __init__(self, layout: TransitionLayout, store: Store) -> None:
        self.layout, self.store = layout, store
        self.has_demonstrations = False
        self.extras, self._shown_late = NamedColumns(store), SparseColumn(store, bool)
        self.sparse_columns = {"shown_late": self._shown_late}
        self._last_row_blanks, self._not_extras = set(layout.actions), {*layout.names, *RESERVED}

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + self.extras.nbytes + self._shown_late.save().nbytes

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """The episodes that are added meanwhile come from a dataset or from demonstrations."""
        first = self.store.episodes_begun
        yield
        entries = self.store.used_episodes
        entries["recorded"] |= entries["serial"] >= first

    def add_row(self, row: Row, env: int, info: Info | None, judged: JudgedStep | None = None) -> JudgedStep | None:
        store = self.store
        try:
            terminal = bool(row["is_terminal"])
            ends = terminal or bool(row["is_last"])
            begins = bool(row["is_first"]) or env not in store.open
        except KeyError as error:
            raise UsageError(f"{error} is missing from a row with the keys {list(row)}.") from None
        try:
            record = self.layout.pack(row, self._last_row_blanks if ends else ())
            has_extras = self.extras.values or not self._not_extras.issuperset(row)
            extras = self._extras_of(row, {}) if has_extras else None
            taken = None if begins else read_takeover(self.layout.env_spec.action_space, info or {})
            if not begins and not judged:
                judged = self._assess(store.newest(env), record, info or {}, record["reward"], terminal, {})
        except UsageError as error:
            step = 0 if begins else store.episodes["last"][store.open[env]] + 1
            raise UsageError(f"Env {env}, step {step} of its episode: {error}") from error.__cause__
        for name, value in (taken or {}).items():
            store.newest(env)[name] = value
        slot = store.begin(env, record) if begins else self._append(env, record, judged)
        if ends:
            self._close(env, terminal, judged, info or {})
        if extras is not None:
            self.extras.write(slot, extras)
        self._review([judged])
        return judged

    def assess_path(self, path: Path, shapes: Shapes) -> None:
        """Do all that can fail for a path, and complete it with what was found."""
        for step, (before, after, info) in enumerate(zip(path.before, path.after, path.infos, strict=True)):
            reward = after["reward"] if path.has_rewards else None
            try:
                self._extras_of(path.extras[step], shapes)
                path.judged.append(judged := self._assess(before, after, info, reward, path.terminals[step], shapes))
            except UsageError as error:
                raise UsageError(f"At step {step}: {error}") from error.__cause__
            after["reward"] = judged.verdict.reward if judged else required_reward(reward)

    def add_path(self, path: Path, env: int = NO_ENV, demo: bool = False) -> None:
        """An env's episode stays open for its next steps. A step that starts elsewhere opens a new one."""
        store = self.store
        self.has_demonstrations |= demo
        slot = None
        for step, (before, after, judged) in enumerate(zip(path.before, path.after, path.judged, strict=True)):
            if env in store.open and self.layout.same_observation(newest := store.newest(env), before):
                for name in self.layout.actions:
                    newest[name] = before[name]
            else:
                slot = store.begin(env, before, demo=demo, joined=step > 0)
            if slot is not None:
                self.extras.write(slot, self._extras_of(path.extras[step], {}))
            slot = self._append(env, after, judged)
            self.extras.write(slot, {})
            if path.terminals[step] or path.truncations[step]:
                self._close(env, path.terminals[step], judged, path.infos[step])
        store.close(NO_ENV)
        self._review(path.judged)

    def add_windows(self, batch: Batch, extras: Iterable[str]) -> None:
        """Store each window `[B, 2]` as an episode of one step."""
        records = np.zeros(batch["reward"].shape, self.layout.dtype)
        for name in self.layout.names:
            records[name] = batch[name]
        for number, (before, after) in enumerate(records):
            first = self.store.begin(NO_ENV, before, demo="is_demo" in batch and batch["is_demo"][number, 0])
            for column, slot in enumerate((first, self._append(NO_ENV, after, None))):
                self.extras.write(slot, {name: batch[name][number, column] for name in extras})
            self.store.close(NO_ENV, terminal=batch["is_terminal"][number, 1])

    def windows(self, starts: np.ndarray, length: int = 2, recurrent: bool = False) -> Windows:
        """Windows of `length` rows, each within one episode, whose last stored row is repeated as padding."""
        store = self.store
        episodes, steps = store.locate(starts)
        last = episodes["last"]
        if recurrent:
            steps = np.where(last - episodes["first"] < length, episodes["first"], steps)
        # Time comes first here, because NumPy is slow to broadcast along a short last axis.
        held = np.minimum(np.arange(length)[:, None] + steps, last)
        is_last = held == last
        slots = store.index.take(held + episodes["base"]).T
        records = store.table.take(slots)
        batch = {name: records[name] for name in self.layout.names} | self.extras.gather(slots)
        batch["is_first"] = np.zeros(slots.shape, bool)
        batch["is_first"][:, 0] = True
        batch["is_last"] = is_last.T
        batch["is_terminal"] = (is_last & episodes["terminal"]).T
        batch["stepid"] = store.stepids(slots)
        if self.has_demonstrations:
            batch["is_demo"] = episodes["demo"][:, None].repeat(length, axis=1)
        if len(self._shown_late.values):
            # A step starts from the goal under which it was paid, even if the env showed that only afterwards.
            late = self._shown_late.values[slots[:, 1:]]
            for name in self.layout.goal_links.values():
                batch[name][:, :-1][late] = batch[name][:, 1:][late]
        return Windows(batch, slots, episodes, steps)

    def mark_crashes(self, windows: Windows) -> None:
        """Add the column of the endings that were failures."""
        episodes = windows.episodes
        if episodes["miss"].any() and (failed := self._misses(episodes["miss"])).any():
            failed &= episodes["last"] != self.store.timed_length()
            windows.batch[IS_CRASH] = windows.batch["is_terminal"] & failed[:, None]

    def path(self, episode: int) -> Path:
        """A copy of what is stored of an episode."""
        slots, terminal = self.store.slots_of(episode), bool(self.store.episodes["terminal"][episode])
        records, earlier = self.store.table[slots], [False] * (len(slots) - 2)
        infos, extras = [self._info(slot) for slot in slots[1:]], [self.extras.read(slot) for slot in slots[:-1]]
        return Path(records[:-1], records[1:], [*earlier, terminal], [*earlier, not terminal], infos, extras)

    def success_flags(self, slots: np.ndarray) -> np.ndarray | None:
        return None

    def save(self) -> State:
        sides = {"extras": self.extras.save(), "shown_late": self._shown_late.save()}
        return {"store": self.store.save(), "hindsight": None, "has_demonstrations": self.has_demonstrations, **sides}

    def load(self, state: State) -> None:
        """Fill a new one."""
        self.store.load(state["store"])
        self.extras.load(state["extras"])
        self._shown_late.load(state["shown_late"])
        self.has_demonstrations = state["has_demonstrations"]

    def _assess(
        self, before: np.void, after: np.void, info: Info, reward: float | None, terminal: bool, shapes: Shapes
    ) -> JudgedStep | None:
        return None

    def _append(self, env: int, record: np.void, judged: JudgedStep | None) -> int:
        slot = self.store.append(env, record)
        self._shown_late.write(slot, judged is not None and judged.verdict.shown_late)
        return slot

    def _close(self, env: int, terminal: bool, judged: JudgedStep | None, info: Info) -> None:
        miss = judged.verdict.miss if judged else 0.0
        if terminal and not judged and is_goal_space(self.layout.env_spec.observation_space):
            miss = np.inf if read_success(info) is False else 0.0
        self.store.close(env, terminal=terminal, miss=miss)

    def _misses(self, shortfalls: np.ndarray) -> np.ndarray:
        return shortfalls > 0

    def _review(self, steps: list[JudgedStep | None]) -> None:
        """Refuse what only many steps show. It comes last, so that nothing is left half written."""

    def _info(self, slot: int) -> Info:
        return {}

    def _extras_of(self, row: Mapping[str, object], shapes: Shapes) -> Row:
        names = (name for name in row if isinstance(name, str) and name not in self._not_extras)
        arrays = ((name, as_array(row[name])) for name in names if not name.startswith(("log/", "goals/")))
        numbers = {name: array for name, array in arrays if array is not None and array.dtype.kind != "U"}
        for name, array in numbers.items():
            if not self.extras.fits(name, array) or shapes.setdefault(f"extras/{name}", array.shape) != array.shape:
                raise UsageError(f"The extra {name!r} changed its shape to {array.shape}. Pad it, or leave it out.")
        return numbers


def clear_stray_rewards(batch: Batch) -> Batch:
    """Column 0's reward was earned before the window, perhaps under another goal, and padding earns none."""
    batch["reward"][:, 0] = 0
    if batch["reward"].shape[1] > 2:
        batch["reward"][:, 1:][batch["is_last"][:, :-1]] = 0
    return batch
