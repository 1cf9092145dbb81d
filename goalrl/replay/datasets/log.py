"""A table as a recording. Row t pairs an observation with the action taken from it, and with that action's reward."""

import math
from collections.abc import Callable, Iterator, Mapping

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, is_goal_space
from goalrl.replay.checks import check_dataset_fits
from goalrl.replay.datasets.cutting import cut
from goalrl.replay.datasets.guessing import guess_spec
from goalrl.replay.datasets.padding import found_lengths, stated_lengths
from goalrl.replay.datasets.recording import BLOCK_BYTES, OBSERVATION, Block, Recording, origins
from goalrl.replay.datasets.roles import Columns, Roles, check_lengths
from goalrl.replay.datasets.table import Column, Cursor, Table
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import ACTION
from goalrl.spec import EnvSpec

_BY_EPISODE = ("episode_start", "episode_end", "episode_length")
"""The marks that may have an entry for each episode."""


class Log(Recording):
    def __init__(self, table: Table, columns: Columns | None, source: str | None = None) -> None:
        """`source` names a file. Without it the table is in memory."""
        place = source or "The table"
        self.roles = roles = Roles(table, columns, place)
        doubts = _unstack(roles, place)
        by_row = _check_shapes(roles, place)
        self.rows = roles.steps[ACTION].shape[0]
        check_dataset_fits(self.rows, sum(column.row_bytes for column in by_row))
        doubts += _sort(roles, place)
        self._cuts = cuts = cut(roles, place)
        steps = cuts.lengths + cuts.arrives - 1
        self.episodes, self.steps = int(np.count_nonzero(steps)), int(steps.sum())
        self.name, self.findings = source or f"<{self.episodes} episodes>", doubts + cuts.findings
        self.is_mended = not cuts.are_plain or bool(doubts) or bool(self._loose_goals())
        if not self.steps:
            raise UsageError(f"Every row of {place} ends an episode, so it holds no step. Check its marks of an end.")

    def spec(self) -> EnvSpec:
        examples = {key: np.zeros((0, *column.shape[1:]), column.dtype) for key, column in self.roles.observed.items()}
        unused = (self._cuts.lengths.cumsum() - 1)[~self._cuts.arrives]
        return guess_spec(examples, np.delete(self.roles.steps[ACTION].whole(), unused, axis=0))

    def fit_goals(self, space: gymnasium.Space) -> None:
        """Where goals are whole observations, as in this space, pass over columns that hold goals of another shape."""
        seen, loose = self.roles.observed, self._loose_goals()
        shape = space[ACHIEVED].shape if is_goal_space(space) else None  # type: ignore[index]
        if OBSERVATION in seen and seen[OBSERVATION].shape[1:] == shape:
            for key in loose if ACHIEVED not in seen or seen[ACHIEVED].shape[1:] != shape else ():
                del seen[key]

    def _loose_goals(self) -> list[str]:
        """Those that stand beside the observations, and not among them."""
        return [key for key in (ACHIEVED, DESIRED) if self.roles.names.get(key, [""])[0].startswith(key)]

    def names(self, layout: TransitionLayout) -> list[str]:
        return [*self.roles.observed, *self.roles.steps]

    def blocks(self, layout: TransitionLayout) -> Iterator[Block]:
        observed = dict(self.roles.observed)
        for name, key in origins(layout, observed).items():
            shape, resized = layout.observations[name].shape or (), observed[key].resized
            if resized and len(shape) == 3:
                observed[key] = resized(*shape[:2])
        return self._read(observed | self.roles.steps)

    def readings(self, layout: TransitionLayout) -> Iterator[Block]:
        states = {key: column for key, column in self.roles.observed.items() if not column.is_picture}
        return self._read(states | {ACTION: self.roles.steps[ACTION]})

    def _read(self, columns: Mapping[str, Column]) -> Iterator[Block]:
        lengths, arrives, terminal, *_ = self._cuts
        cursors = {name: Cursor(column) for name, column in columns.items()}
        following = {
            key: Cursor(each) for key, each in self.roles.following.items() if key in columns and arrives.any()
        }
        row_bytes = sum(column.row_bytes for column in columns.values())
        cuts = np.flatnonzero(np.diff(lengths.cumsum() * row_bytes // BLOCK_BYTES)) + 1
        for numbers in np.split(np.arange(len(lengths)), cuts):
            count, stops = int(lengths[numbers].sum()), lengths[numbers].cumsum()[arrives[numbers]]
            own, read = lengths[numbers] + arrives[numbers], {}
            for name, cursor in cursors.items():
                rows = cursor.read(count)
                lasts = (following[name].read(count) if name in following else rows)[stops - 1]
                rows = np.insert(rows, stops, lasts, axis=0) if len(stops) else rows
                rows = np.roll(rows.ravel(), 1) if name == "reward" else rows
                read[name] = rows if own.min() > 1 else rows[(own > 1).repeat(own)]
            if own.max() > 1:
                yield Block(read, own[own > 1], terminal[numbers][own > 1], numbers[own > 1])


def _change(roles: Roles, change: Callable[[Column], Column]) -> None:
    for group in (roles.steps, roles.observed, roles.following):
        group.update({name: change(column) for name, column in group.items()})
    roles.marks = {role: [change(each) for each in own] for role, own in roles.marks.items()}


def _unstack(roles: Roles, place: str) -> list[str]:
    """Make rows of arrays `[episodes, steps, ...]`, whose observations may have one step more. Gives findings."""
    shape, marks = roles.steps[ACTION].shape, [each for own in roles.marks.values() for each in own]
    fitting = (shape[:2], (shape[0], shape[1] + 1)) if len(shape) > (1 if marks else 2) and shape[1] > 1 else ()
    seen = roles.observed
    if any(len(each.shape) < 3 or each.shape[:2] not in fitting for each in seen.values()):
        return []
    stated = [each for each in roles.marks.get("episode_length", ())[:1] if each.shape in (shape[:1], (shape[0], 1))]
    if any(each.shape[:2] != shape[:2] for each in marks if each not in stated):
        return []
    if stated:
        del roles.marks["episode_length"]
    for key in [key for key in seen if seen[key].shape[1] > shape[1]]:
        roles.following[key], seen[key] = (
            seen[key].map(lambda rows: rows[:, 1:]),
            seen[key].map(lambda rows: rows[:, :-1]),
        )
    _change(roles, lambda column: column.map(lambda rows: rows.reshape(-1, *rows.shape[2:])))
    roles.names["episode"] = ["the first axis"]
    roles.marks["episode"] = [Column.of(np.arange(shape[0], dtype=np.int32).repeat(shape[1]))]
    _check_shapes(roles, place)
    if stated:
        lengths = stated_lengths(stated[0], roles.names["episode_length"][0], shape[1], place)
    else:
        lengths = found_lengths(roles, *shape[:2])
    if padded := np.count_nonzero(lengths < shape[1]):
        real = (np.arange(shape[1]) < lengths[:, None]).ravel()
        _change(roles, lambda column: column.only(real))
    if stated:
        roles.marks["episode_length"] = [Column.of(lengths[lengths > 0])]
    elif padded:
        return [f"{padded:,} episodes end in rows of only zeros or NaN, which are left out as padding."]
    return []


def _check_shapes(roles: Roles, place: str) -> list[Column]:
    """Gives the columns that are needed, with an entry for each row."""
    count = roles.steps[ACTION].shape[0]
    single = {"reward": roles.steps["reward"]} if "reward" in roles.steps else {}
    for role, own in roles.marks.items():
        named = zip(roles.names[role], own, strict=True)
        single |= {name: each for name, each in named if role not in _BY_EPISODE or each.shape[0] == count}
    by_row = {", ".join(roles.names[role]): each for role, each in (roles.observed | roles.steps).items()} | single
    check_lengths(by_row, place)
    for name, column in single.items():
        if math.prod(column.shape) != count:
            raise UsageError(f"{name!r} in {place} must have one number in a row, not {column.shape[1:]}.")
    for key, column in roles.following.items():
        if column.shape != (due := roles.observed[key].shape):
            raise UsageError(f"In {place}, {key!r} has the shape {due}, and the next {key!r} has {column.shape}.")
    return list({id(column): column for column in by_row.values()}.values())


def _sort(roles: Roles, place: str) -> list[str]:
    """Bring together the rows of episodes that are interleaved, as those of several envs are, or shuffled.

    Gives findings, where no steps vouch for the order.
    """
    ids, steps = ([each.whole().ravel() for each in roles.marks.get(role, ())] for role in ("episode", "step"))
    if not ids or any(each.shape[0] != len(ids[0]) for own in roles.marks.values() for each in own):
        return []
    switches, falls = _differ(ids), _fall(steps)
    is_mixed = np.count_nonzero(switches | falls) > len(switches) / 3
    firsts = np.flatnonzero(np.append(True, switches))
    stretches = np.column_stack([np.unique(own[firsts], return_inverse=True)[1] for own in ids])
    is_sorted = len(np.unique(stretches, axis=0)) == len(firsts) and not (falls & ~switches).any()
    if is_sorted and (not steps or (switches | _differ(steps)).all()):
        return []
    keys = list(stretches.repeat(np.diff(firsts, append=len(ids[0])), axis=0).T[::-1])
    if steps and (repeats := _repeats(roles, keys, steps)).any():
        _change(roles, lambda each: each.only(~repeats))
        finding = f"Rows that repeat another exactly are left out: {repeats.sum():,}, first row {repeats.argmax():,}."
        return [finding, *_sort(roles, place)]
    if is_sorted:
        return []
    order, advice = np.lexsort(keys), 'To sort them, pass columns={"step": "NAME"}.'
    if steps and (by_step := _by_step(keys, steps, order, place)) is not None:
        order = by_step
    elif not is_mixed:
        return [] if steps else [f"Episode ids come back after other rows, and each stretch is an episode. {advice}"]
    _change(roles, lambda each: Column(each.shape, each.dtype, lambda: [each.whole()[order]]))
    return [] if steps else [f"Episodes are interleaved, and the rows of each are taken to be in order. {advice}"]


def _repeats(roles: Roles, ids: list[np.ndarray], steps: list[np.ndarray]) -> np.ndarray:
    """Flags the rows that have the id, the step and all the numbers of an earlier one.

    Most that share id and step must be such. Episodes that merely share an id may well begin alike.
    """
    repeats = np.zeros(len(ids[0]), bool)
    columns = [*roles.steps.values(), *roles.observed.values(), *(each for own in roles.marks.values() for each in own)]
    for order in (np.lexsort([*steps, *ids]), np.arange(len(repeats))) if _differ(steps).any() else ():
        tied = same = np.flatnonzero(~_differ([own[order] for own in ids + steps]))
        for column in columns:
            if 2 * len(same) > len(tied) and not column.resized:  # Frames are decoded only once.
                one, other = column.whole()[order[[same, same + 1]]].reshape(2, len(same), -1)
                same = same[((one == other) | ((one != one) & (other != other))).all(axis=1)]
        if 2 * len(same) > len(tied):
            repeats[order[same + 1]] = True
            break
    return repeats


def _by_step(ids: list[np.ndarray], steps: list[np.ndarray], by_id: np.ndarray, place: str) -> np.ndarray | None:
    """The rows by id and step, or None if that would merge episodes that share an id."""
    order = np.lexsort([*steps, *ids])
    are_distinct = _differ([own[order] for own in ids + steps]).all()
    falls = np.count_nonzero(_fall([own[by_id] for own in steps]) & ~_differ([own[by_id] for own in ids]))
    if falls > len(order) / 3 and not are_distinct:
        raise UsageError(
            f"The rows of {place} are shuffled, and some share their episode and step, so their order is lost. "
            'Drop the repeats, or name all that tells episodes apart, as in columns={"episode": ["day", "trial"]}.'
        )
    parted = np.count_nonzero(np.diff(by_id.argsort()[order]) != 1)
    return order if are_distinct and parted <= 3 * falls else None  # Moving one stretch parts rows in three places.


def _differ(columns: list[np.ndarray]) -> np.ndarray:
    """For each row but the first, whether any column differs from the row before."""
    return np.logical_or.reduce([own[1:] != own[:-1] for own in columns])


def _fall(columns: list[np.ndarray]) -> np.ndarray:
    return np.any([own[1:] < own[:-1] for own in columns], axis=0)
