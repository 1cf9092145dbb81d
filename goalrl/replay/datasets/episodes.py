"""Episodes that are in memory already: a list of paths, or a buffer's."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, is_goal_space, read_success
from goalrl.goals.relabeller import RewardRelabeller
from goalrl.replay.datasets.guessing import guess_spec
from goalrl.replay.datasets.recording import (
    BLOCK_BYTES,
    OBSERVATION,
    Block,
    EpisodeError,
    NeedsSingleSteps,
    Recording,
    joined,
)
from goalrl.replay.paths import Path, check_keys, plain, read_path, write_path
from goalrl.replay.store.episodes import Episodes
from goalrl.replay.store.frames import new_store
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.replay.store.layout import TransitionLayout
from goalrl.replay.store.store import Store
from goalrl.spaces.base import as_numbers
from goalrl.spaces.takeovers import TAKEOVER
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import upgrade


class PathList(Recording):
    def __init__(self, paths: Iterable[object]) -> None:
        self._paths: Iterable[object] = list(paths)
        ends = [path.get("terminals") if isinstance(path, Mapping) else None for path in self._paths]
        self.episodes, self.steps = len(ends), sum(map(operator.length_hint, ends))
        self.name = f"<{self.episodes} episodes>"

    def spec(self) -> EnvSpec:
        actions = [*self._each("actions")]
        for number, own in enumerate(actions):
            if list(own) != [rows.ACTION] or own[rows.ACTION].shape[1:] != actions[0][rows.ACTION].shape[1:]:
                raise EpisodeError(number, "Its actions must be one array, as wide in every path. Or pass eval_env.")
        return guess_spec(next(self._each("observations")), np.concatenate([own[rows.ACTION] for own in actions]))

    def blocks(self, layout: TransitionLayout) -> Iterator[Block]:
        own = self._own_layout(layout)
        return joined(self._block(own, number, path) for number, path in enumerate(self._paths))

    def paths(self, layout: TransitionLayout) -> Iterable[object]:
        return self._paths if self._own_layout(layout) is layout else super().paths(layout)

    def _own_layout(self, layout: TransitionLayout) -> TransitionLayout:
        """That in which the paths are written, which may lack the goals."""
        spec, space = layout.env_spec, layout.env_spec.observation_space
        if not is_goal_space(space):
            return layout
        try:
            first = next(self._each("observations"))
        except UsageError:  # Reading it in the buffer's layout says best what is wrong.
            return layout
        keys = {name.partition("/")[0] for name in first}
        if DESIRED in keys:
            return layout
        if ACHIEVED in keys:
            own = type(space)({key: part for key, part in space.spaces.items() if key != DESIRED})
        else:
            own = space[ACHIEVED]
            shapes = {name: leaf.shape for name, leaf in rows.leaf_spaces(own, rows.observation_name(own)).items()}
            is_whole = space.keys() <= {ACHIEVED, DESIRED, OBSERVATION}
            if not is_whole or shapes != {name: column.shape[1:] for name, column in first.items()}:
                return layout
        goalless = TransitionLayout(EnvSpec(own, spec.action_space))
        goalless.keeps_extras = False  # Only blocks can be given goals.
        return goalless

    def _each(self, key: str) -> Iterator[rows.Batch]:
        """One key of each path as columns, read without a space."""
        for number, path in enumerate(self._paths):
            try:
                values = plain(check_keys(path)[key])
                name = rows.ACTION if key == "actions" else OBSERVATION
                parts = dict(_columns(values, "")) if key != "actions" or isinstance(values, dict) else {"": values}
                columns = {column or name: as_numbers(part, key) for column, part in parts.items()}
                if not columns or not all(column.ndim and len(column) for column in columns.values()):
                    raise UsageError("The path has no steps.")
            except UsageError as error:
                raise EpisodeError(number, error) from None
            yield columns

    def _block(self, layout: TransitionLayout, number: int, given: object) -> Block:
        try:
            path = read_path(layout, given)
        except UsageError as error:
            raise EpisodeError(number, error) from None
        if layout.keeps_extras and (any(path.extras) or any(TAKEOVER in info for info in path.infos)):
            raise NeedsSingleSteps
        return _as_block(layout, number, path)


def _columns(values: Any, name: str) -> Iterator[tuple[str, object]]:
    is_list = isinstance(values, Sequence | np.ndarray) and getattr(values, "ndim", True) and len(values)
    if is_list and all(isinstance(each, Mapping) for each in values):
        values = {key: [each.get(key) for each in values] for key in values[0]}
    if not isinstance(values, Mapping):
        yield name, values
        return
    for key, part in values.items():
        yield from _columns(part, f"{name}/{key}" if name else key)


def _as_block(layout: TransitionLayout, number: int, path: Path) -> Block:
    """A new episode begins after an ending, and where a step does not start from the last one's arrival."""
    before, after, count = path.before, path.after, len(path)
    ends = np.logical_or(path.terminals, path.truncations)
    for name in layout.observations:
        if (jumps := before[name][1:] != after[name][:-1]).any():
            ends[:-1] |= jumps.reshape(count - 1, -1).any(axis=1)
    ends[-1] = True
    (lasts,) = ends.nonzero()
    starts = np.arange(count) + ends.cumsum() - ends
    columns = {}
    for name in layout.names if path.has_rewards else layout.names[1:]:
        column = columns[name] = np.zeros((count + len(lasts), *before[name].shape[1:]), before[name].dtype)
        if name not in layout.actions:
            column[starts + 1] = after[name]
        if name != "reward":
            column[starts] = before[name]
    flags = None
    if any(path.infos):
        flags = np.zeros(count + len(lasts), np.int8)
        flags[starts + 1] = [0 if flag is None else 2 * flag - 1 for flag in map(read_success, path.infos)]
    lengths = lasts + 2
    lengths[1:] -= lasts[:-1] + 1
    return Block(columns, lengths, np.array(path.terminals)[lasts], np.full(len(lasts), number), flags)


class Stored(Recording):
    """The episodes of a buffer, as they were played."""

    declares_spaces = True

    def __init__(self, played: Episodes, name: str) -> None:
        self._played, self.name = played, name
        self._live = played.store.live_episodes()
        self.episodes, self.steps = len(self._live), played.store.starts.size

    @classmethod
    def from_state(cls, spec: EnvSpec, state: rows.State, name: str) -> "Stored":
        """Of what a buffer's `save` gave. Its functions are not needed."""
        state = upgrade("buffer", state, f"The buffer in {name}")
        layout, saved = TransitionLayout(spec), state["played" if "played" in state else "experience"]
        capacity = state["fits"]["capacity"]
        store = new_store(layout, capacity) if "pools" in saved["store"] else Store(layout.dtype, capacity)
        played = GoalEpisodes(layout, store, RewardRelabeller(None)) if saved["hindsight"] else Episodes(layout, store)
        played.load(saved)
        return cls(played, name)

    def spec(self) -> EnvSpec:
        return self._played.layout.env_spec

    def blocks(self, layout: TransitionLayout) -> Iterator[Block]:
        played, store = self._played, self._played.store
        if layout.keeps_extras and (played.extras.values or len(played.takeovers.values)):
            raise NeedsSingleSteps
        entries = store.episodes[self._live]
        lengths = entries["last"] + 1 - entries["first"]
        cuts = np.flatnonzero(np.diff(lengths.cumsum() * store.table.itemsize // BLOCK_BYTES)) + 1
        for start, stop in itertools.pairwise([0, *cuts, self.episodes]):
            slots = np.concatenate([store.slots_of(episode) for episode in self._live[start:stop]])
            records = store.table.take(slots)
            columns = {name: records[name] for name in played.layout.names}
            terminal, numbers = entries["terminal"][start:stop], np.arange(start, stop)
            yield Block(columns, lengths[start:stop], terminal, numbers, played.success_flags(slots))

    def recorded_paths(self) -> list[rows.State]:
        """Those that came from demonstrations or a dataset."""
        played, recorded = self._played, self._played.store.episodes["recorded"]
        return [write_path(played.layout, played.path(episode)) for episode in self._live if recorded[episode]]

    def paths(self, layout: TransitionLayout) -> Iterable[object]:
        played = self._played
        if played.layout.names != layout.names:
            return super().paths(layout)
        return (write_path(played.layout, played.path(episode)) for episode in self._live)
