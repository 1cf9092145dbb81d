"""Episodes as they were played: rows and paths go in, and windows and paths come out."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import Info, is_goal_space, read_success, read_successes
from goalrl.goals.relabeller import required_reward
from goalrl.replay.crashes import IS_CRASH
from goalrl.replay.paths import JudgedStep, Path
from goalrl.replay.store.columns import NamedColumns, SparseColumn, as_array
from goalrl.replay.store.frames import FrameStore
from goalrl.replay.store.index import NO_EPISODE
from goalrl.replay.store.infos import Shapes
from goalrl.replay.store.layout import RESERVED, TransitionLayout
from goalrl.replay.store.store import Records, Store
from goalrl.replay.store.takeovers import Takeovers
from goalrl.rows import ACTION, Batch, Row, State, from_columns
from goalrl.spaces.infos import Infos
from goalrl.spaces.takeovers import TAKEOVER, is_taken_over, read_takeover
from goalrl.stepwise import Flags, Indices, Numbers, count, negated, size, where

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
        self.takeovers = Takeovers(store)
        self.sparse_columns = {"shown_late": self._shown_late, "takeovers": self.takeovers}
        self._last_row_blanks, self._not_extras = set(layout.actions), {*layout.names, *RESERVED}

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + self.extras.nbytes + self._shown_late.save().nbytes + self.takeovers.save().nbytes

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
            episode = NO_EPISODE if row["is_first"] else store.episodes_of(env)
        except KeyError as error:
            raise UsageError(f"{error} is missing from a row with the keys {list(row)}.") from None
        try:
            record = self.layout.pack(row, self._last_row_blanks if ends else ())
            extras = self._extras_of(row, {}) if self._has_extras(row) else None
            taken = None if episode == NO_EPISODE else read_takeover(self.layout.env_spec.action_space, info or {})
            if episode != NO_EPISODE and not judged:
                judged = self._assess(store.newest(episode), record, info or {}, record["reward"], terminal, {})
        except UsageError as error:
            step = 0 if episode == NO_EPISODE else store.episodes["last"][episode] + 1
            raise UsageError(f"Env {env}, step {step} of its episode: {error}") from error.__cause__
        for name, value in (taken or {}).items():
            store.table[name][store.newest_slots(episode)] = value
        slot = store.begin(env, record) if episode == NO_EPISODE else self._append(episode, record, judged)
        if taken:
            self._mark_takeover(slot)
        if ends:
            store.close(env, terminal=terminal, miss=self._miss(terminal, judged, info or {}))
        if extras is not None:
            self.extras.write(slot, extras)
        self._review([judged])
        return judged

    def add_round(self, rows: Batch, envs: np.ndarray, infos: Infos) -> None:
        """`add_row` for a row of each env. Steps whose infos have the same keys are assessed and written together."""
        store, terminal, ends = self.store, rows["is_terminal"], rows["is_terminal"] | rows["is_last"]
        episodes = np.where(rows["is_first"], NO_EPISODE, store.episodes_of(envs))
        begins, steps, shapes = episodes == NO_EPISODE, [], Shapes()
        try:
            if count(ends):
                rows = rows | {
                    name: where(~ends, rows[name], np.zeros((), int)) for name in self._last_row_blanks & rows.keys()
                }
            records = self.layout.pack_all(rows, len(envs))
            extras = self._extras_of(rows, {}, batched=True) if self._has_extras(rows) else None
            for own, info in infos.among(~begins):
                before, after = store.newest(episodes[own]), records if len(own) == len(envs) else records.take(own)
                steps.append(
                    (own, after, info, self._assess(before, after, info, after["reward"], terminal[own], shapes))
                )
        except UsageError as error:
            raise UsageError(f"In a step of the envs {envs.min()} to {envs.max()}: {error}") from error.__cause__
        slots, misses = np.empty(len(envs), np.intp), np.zeros(len(envs))
        for own, after, info, judged in steps:
            slots[own] = self._append(episodes[own], after, judged)
            misses[own] = self._miss(terminal[own], judged, info)
        if count(begins):
            slots[begins] = store.begin(envs[begins], records.compress(begins))
        if count(ends):
            store.close(envs[ends], terminal=terminal[ends], miss=misses[ends])
        if extras is not None:
            self.extras.write(slots, extras)
        self._review([judged for *_, judged in steps])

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
            if env in store.open and self.layout.same_observation(store.newest(store.open[env]), before):
                for name in self.layout.actions:
                    store.table[name][store.newest_slots(store.open[env])] = before[name]
            else:
                slot = store.begin(env, before, demo=demo, joined=step > 0)
            if slot is not None:
                self.extras.write(slot, self._extras_of(path.extras[step], {}))
            slot = self._append(store.open[env], after, judged)
            if is_taken_over(path.infos[step]):
                self._mark_takeover(slot)
            self.extras.write(slot, {})
            if path.terminals[step] or path.truncations[step]:
                terminal = path.terminals[step]
                store.close(env, terminal=terminal, miss=self._miss(terminal, judged, path.infos[step]))
        store.close(NO_ENV)
        self._review(path.judged)

    def add_windows(self, batch: Batch, extras: Iterable[str]) -> None:
        """Store each window `[B, 2]` as an episode of one step."""
        records = np.zeros(batch["reward"].shape, self.layout.dtype)
        for name in self.layout.names:
            records[name] = batch[name]
        store, most = self.store, self.store.capacity - self.store.starts.kept
        for part in (np.s_[start : start + most] for start in range(0, len(records), most)):
            envs = NO_ENV - 1 - np.arange(len(records[part]))
            firsts = store.begin(envs, records[part, 0], demo="is_demo" in batch and batch["is_demo"][part, 0])
            for column, slots in enumerate((firsts, self._append(store.episodes_of(envs), records[part, 1], None))):
                self.extras.write(slots, {name: batch[name][part, column] for name in extras})
            store.close(envs, terminal=batch["is_terminal"][part, 1])

    def windows(
        self, starts: np.ndarray, length: int = 2, recurrent: bool = False, without: Collection[str] = ()
    ) -> Windows:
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
        if without or isinstance(store, FrameStore):
            batch = {name: store.table[name][slots] for name in self.layout.names if name not in without}
        else:
            records = store.table.take(slots)
            batch = {name: records[name] for name in self.layout.names}
        batch |= self.extras.gather(slots)
        batch["is_first"] = np.zeros(slots.shape, bool)
        batch["is_first"][:, 0] = True
        batch["is_last"] = is_last.T
        batch["is_terminal"] = (is_last & episodes["terminal"]).T
        batch["stepid"] = store.stepids(slots)
        if self.has_demonstrations:
            batch["is_demo"] = episodes["demo"][:, None].repeat(length, axis=1)
        if len(self.takeovers.values):
            batch["is_demo"] |= self.takeovers.leaving(slots, batch["is_last"])
        if len(self._shown_late.values):
            # A step starts from the goal under which it was paid, even if the env showed that only afterwards.
            late = self._shown_late.values[slots[:, 1:]]
            for name in self.layout.relabelled:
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
        for step in np.flatnonzero(self.takeovers.values[slots[1:]]) if len(self.takeovers.values) else ():
            action = from_columns(self.layout.env_spec.action_space, records[step].copy(), ACTION)
            infos[step] = {**infos[step], TAKEOVER: action}
        return Path(records[:-1], records[1:], [*earlier, terminal], [*earlier, not terminal], infos, extras)

    def success_flags(self, slots: np.ndarray) -> np.ndarray | None:
        return None

    def save(self) -> State:
        sides = {"extras": self.extras.save(), "shown_late": self._shown_late.save()}
        sides |= {"takeovers": self.takeovers.save(), "keeps_takeovers": self.takeovers.are_kept}
        return {"store": self.store.save(), "hindsight": None, "has_demonstrations": self.has_demonstrations, **sides}

    def load(self, state: State) -> None:
        """Fill a new one."""
        self.store.load(state["store"])
        self.extras.load(state["extras"])
        self._shown_late.load(state["shown_late"])
        self.takeovers.load(state["takeovers"])
        self.has_demonstrations, self.takeovers.are_kept = state["has_demonstrations"], state["keeps_takeovers"]

    def _mark_takeover(self, slot: Indices) -> None:
        self.takeovers.write(slot, True)
        self.has_demonstrations = True

    # Of one step, or of steps `[n]` with an `info` of arrays

    def _assess(
        self, before: Records, after: Records, info: Info, reward: Numbers | None, terminal: Flags, shapes: Shapes
    ) -> JudgedStep | None:
        return None

    def _append(self, episodes: Indices, records: Records, judged: JudgedStep | None) -> Indices:
        self.takeovers.keep(size(episodes))
        slots = self.store.append(episodes, records)
        self.takeovers.write(slots, False)
        self._shown_late.write(slots, judged is not None and judged.verdict.shown_late)
        return slots

    def _miss(self, terminal: Flags, judged: JudgedStep | None, info: Info) -> Numbers:
        if judged:
            return judged.verdict.miss
        if not count(terminal) or not is_goal_space(self.layout.env_spec.observation_space):
            return 0.0
        flag = read_successes(info) if isinstance(terminal, np.ndarray) else read_success(info)
        return 0.0 if flag is None else where(terminal & negated(flag), np.inf, 0.0)

    def _misses(self, shortfalls: np.ndarray) -> np.ndarray:
        return shortfalls > 0

    def _review(self, steps: list[JudgedStep | None]) -> None:
        """Refuse what only many steps show. It comes last, so that nothing is left half written."""

    def _info(self, slot: int) -> Info:
        return {}

    def _has_extras(self, row: Row) -> bool:
        return bool(self.extras.values) or not self._not_extras.issuperset(row)

    def _extras_of(self, row: Mapping[str, object], shapes: Shapes, batched: bool = False) -> Row:
        names = (name for name in row if isinstance(name, str) and name not in self._not_extras)
        arrays = ((name, as_array(row[name])) for name in names if not name.startswith(("log/", "goals/")))
        numbers = {name: array for name, array in arrays if array is not None and array.dtype.kind != "U"}
        for name, array in numbers.items():
            shape = array.shape[batched:]
            if not self.extras.fits(name, shape) or shapes.setdefault(f"extras/{name}", shape) != shape:
                raise UsageError(f"The extra {name!r} changed its shape to {shape}. Pad it, or leave it out.")
        return numbers


def clear_stray_rewards(batch: Batch) -> Batch:
    """Column 0's reward was earned before the window, perhaps under another goal, and padding earns none."""
    batch["reward"][:, 0] = 0
    if batch["reward"].shape[1] > 2:
        batch["reward"][:, 1:][batch["is_last"][:, :-1]] = 0
    return batch
