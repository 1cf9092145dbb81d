"""What every kind of dataset has in common: blocks of episodes, which are checked and fitted to a buffer."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np

from goalrl import rows, spaces
from goalrl.errors import UsageError
from goalrl.goals.bounds import whole_number_bounds
from goalrl.goals.fields import ACHIEVED, DESIRED, holds_floats
from goalrl.replay.paths import Path, write_path
from goalrl.replay.store.layout import TransitionLayout
from goalrl.spec import EnvSpec

BLOCK_BYTES = 2**19
"""Small enough that what is computed on a block stays in the cache, and adds nothing to the memory needed."""
OBSERVATION = "observation"
_NOT_FINITE = "and NaN and infinity cannot be learned from. Check their source."


class Block(NamedTuple):
    """Whole episodes of at least two rows, one after another."""

    columns: rows.Batch
    """As in `goalrl.rows`. `reward` may be missing, and an episode's last action means nothing."""
    lengths: np.ndarray
    """The rows of each episode."""
    terminal: np.ndarray
    numbers: np.ndarray
    """Each episode's number in the dataset. A path that jumps makes several with one number."""
    flags: np.ndarray | None = None
    """For each row: 1 for a success, -1 for a failure and 0 for no flag."""

    @property
    def lasts(self) -> np.ndarray:
        return self.lengths.cumsum() - 1

    @property
    def firsts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @property
    def arrivals(self) -> np.ndarray:
        """The rows that a step leads to."""
        return np.delete(np.arange(self.lengths.sum()), self.firsts)

    def actions(self, name: str) -> np.ndarray:
        """A copy of a column of actions, in which each episode's last repeats the one before."""
        column = self.columns[name].copy()
        column[self.lasts] = column[self.lasts - 1]
        return column

    def sampled_steps(self, count: int) -> np.ndarray:
        """Up to `count` rows that a step starts from. The same block gives the same ones."""
        total = int(self.lengths.sum())
        chosen = np.arange(total) if total <= count else np.random.default_rng(0).integers(total, size=count)
        return np.setdiff1d(chosen, self.lasts)

    def without(self, dropped: np.ndarray) -> "Block":
        """Less the rows that are flagged. Episodes are split there, and the block may be left with none."""
        begins = np.roll(dropped, 1)
        begins[self.firsts] = True
        parts = begins.cumsum()
        kept = np.flatnonzero(~dropped & (np.bincount(parts, ~dropped)[parts] > 1))
        lengths = np.unique(parts[kept], return_counts=True)[1]
        owners = self.lasts.searchsorted(lasts := kept[lengths.cumsum() - 1])
        terminal, flags = self.terminal[owners] & (lasts == self.lasts[owners]), self.flags
        columns = {name: column[kept] for name, column in self.columns.items()}
        return Block(columns, lengths, terminal, self.numbers[owners], None if flags is None else flags[kept])


class EpisodeError(UsageError):
    """A fault in one episode. Whoever knows what the episodes are for words the whole message."""

    def __init__(self, number: int, fault: object) -> None:
        super().__init__(f"Episode {number} of the dataset is malformed. {fault}")
        self.number, self.fault = number, fault


class NeedsSingleSteps(Exception):
    """Blocks do not carry all that these episodes need, such as their infos."""


class Recording(abc.ABC):
    """A dataset that has been opened, but not read."""

    name: str
    """For a run's record."""
    steps: int
    episodes: int
    declares_spaces = False
    findings: Sequence[str] = ()
    """What was mended in reading it, for the user."""
    is_mended = False
    """Whether a buffer got other steps or rewards from it than its rows and their flags plainly say."""
    survey: object = None
    """The last `Survey` of it."""

    @abc.abstractmethod
    def spec(self) -> EnvSpec:
        """The spaces that it declares, or else those that its arrays suggest."""

    @abc.abstractmethod
    def blocks(self, layout: TransitionLayout) -> Iterator[Block]:
        """Its episodes, for a buffer with this layout."""

    def names(self, layout: TransitionLayout) -> list[str]:
        """The columns of its blocks."""
        return list(next(self.blocks(layout)).columns)

    def readings(self, layout: TransitionLayout) -> Iterator[Block]:
        """The same, but pictures may be left out."""
        return self.blocks(layout)

    def paths(self, layout: TransitionLayout) -> Iterable[object]:
        """The same as paths, with any infos."""
        for block in self.blocks(layout):
            records = np.zeros(block.lengths.sum(), layout.dtype)
            has_rewards = fill(records, layout, block, strict=False, clips=False)
            for own, terminal in zip(np.split(records, block.firsts[1:]), block.terminal.tolist(), strict=True):
                earlier = [False] * (len(own) - 2)
                steps = Path(own[:-1], own[1:], [*earlier, terminal], [*earlier, not terminal], [{}] * len(own[1:]), ())
                yield write_path(layout, steps) | ({} if has_rewards else {"rewards": None})


def joined(episodes: Iterable[Block]) -> Iterator[Block]:
    """Small blocks as fewer and larger ones."""
    held: list[Block] = []
    size = 0
    for block in episodes:
        if held and (size >= BLOCK_BYTES or _outline(block) != _outline(held[0])):
            yield _concatenate(held)
            held, size = [], 0
        held.append(block)
        size += sum(column.nbytes for column in block.columns.values())
    if held:
        yield _concatenate(held)


def _outline(block: Block) -> object:
    return block.flags is None, {name: column.shape[1:] for name, column in block.columns.items()}


def _concatenate(blocks: list[Block]) -> Block:
    columns, *others = zip(*blocks, strict=True)
    return Block(
        {name: np.concatenate([each[name] for each in columns]) for name in columns[0]},
        *(None if parts[0] is None else np.concatenate(parts) for parts in others),  # type: ignore[arg-type]
    )


def with_goals(space: gymnasium.Space) -> gymnasium.Space:
    """The space of a recording's observations, with the goals that it lacks: a goal is a later observation."""
    parts = dict(space.spaces) if isinstance(space, gymnasium.spaces.Dict) else {}
    if ACHIEVED not in parts:
        if DESIRED in parts:
            raise UsageError(
                f"The dataset's observations have {sorted(parts)}, and no {ACHIEVED!r} to go with {DESIRED!r}. "
                f"Add it, or leave out {DESIRED!r} to make whole observations the goals."
            )
        parts = {ACHIEVED: space, OBSERVATION: space}
    return space if DESIRED in parts else spaces.Dict(dict(sorted({**parts, DESIRED: parts[ACHIEVED]}.items())))


def origins(layout: TransitionLayout, recorded: Iterable[str]) -> dict[str, str]:
    """The recorded column that each column of the layout is filled from, if there is one."""
    found, recorded = {}, set(recorded)
    lacks_goals = not any(name.partition("/")[0] == ACHIEVED for name in recorded)
    for name in layout.observations | layout.actions:
        key, _, rest = name.partition("/")
        whole = [rest, f"{OBSERVATION}/{rest}".rstrip("/")] if lacks_goals and key in (ACHIEVED, OBSERVATION) else []
        if origin := next((each for each in (name, *whole) if each in recorded), None):
            found[name] = origin
    return found


def fill(records: np.ndarray, layout: TransitionLayout, block: Block, *, strict: bool, clips: bool = True) -> bool:
    """Check a block and copy it into records. Gives whether they have their rewards.

    An episode without a desired goal gets the one that it ends on. Unless it is `strict`, spare columns pass.
    """
    given, lasts = block.columns, block.lasts
    taken = origins(layout, given)
    made_up = {desired: achieved for achieved, desired in layout.goal_links.items() if desired not in taken}
    leaves = layout.observations | layout.actions
    if leaves.keys() - taken.keys() - made_up.keys() or (strict and given.keys() - {*taken.values(), "reward"}):
        raise EpisodeError(
            block.numbers[0], f"It holds {sorted(given.keys() - {'reward'})}, and the spaces have {sorted(leaves)}."
        )
    for name, origin in taken.items():
        column, shape = block.actions(name) if name in layout.actions else given[origin], records[name].shape
        if column.shape != shape and not column.size == records[name].size == len(records):
            raise EpisodeError(
                block.numbers[0],
                f"Its {origin!r} has the shape {column.shape[1:]} at each step, and the space of {name!r} is "
                f"{leaves[name]}. Use an env with the spaces of the data.",
            )
        column = column.reshape(shape)
        if records.dtype[name].base.kind == "f":  # Bounds and finiteness hold of the numbers as they are stored.
            with np.errstate(over="ignore"):
                column = column.astype(records.dtype[name].base, copy=False)
        _check(block, origin, column, leaves[name])
        records[name] = column
    if clips:
        clip_actions(records, layout)
    for name in layout.actions:
        records[name][lasts] = 0
    for desired, achieved in made_up.items():
        if desired not in layout.shared:
            records[desired] = records[achieved][lasts].repeat(block.lengths, axis=0)
    has_rewards = "reward" in given and not made_up
    records["reward"] = given["reward"] if has_rewards else -1
    records["reward"][block.firsts] = 0
    _refuse(block, ~np.isfinite(records["reward"]), records["reward"], "reward", _NOT_FINITE, back=1)
    return has_rewards


def clip_actions(records: np.ndarray, layout: TransitionLayout) -> None:
    """As the env did, which a `Survey` has made sure of."""
    for name, leaf in layout.actions.items():
        if holds_floats(leaf):
            np.clip(records[name], leaf.low, leaf.high, out=records[name])  # type: ignore[attr-defined]


def _check(block: Block, name: str, column: np.ndarray, leaf: gymnasium.Space) -> None:
    if column.dtype.kind == "f":
        _refuse(block, ~np.isfinite(column), column, name, _NOT_FINITE)
    if bounds := whole_number_bounds(leaf):
        strays = (column < bounds[0]) | (column > bounds[1]) | (column.dtype.kind == "f" and column != column.round())
        _refuse(block, strays, column, name, f"outside {leaf}.")


def _refuse(block: Block, wrong: np.ndarray, values: np.ndarray, name: str, fault: str, back: int = 0) -> None:
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        episode = block.lasts.searchsorted(place[0])
        step = place[0] - block.firsts[episode] - back
        raise EpisodeError(block.numbers[episode], f"At step {step}, {name!r} holds {values[place]!s}, {fault}")
