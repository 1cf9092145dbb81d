"""The one place that cuts a table's rows into episodes: by every mark that it has, and by its own jumps."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.replay.datasets.jumps import Jumps
from goalrl.replay.datasets.noise import Tolerance, find_tolerance
from goalrl.replay.datasets.roles import Roles
from goalrl.replay.datasets.table import Column, in_step
from goalrl.rows import ACTION

_SHORTEST_LIMIT = 5
"""Jumps at multiples of fewer steps are no sign of a time limit."""


class Cuts(NamedTuple):
    """Arrays have an entry for each episode."""

    lengths: np.ndarray
    """Its rows in the table."""
    arrives: np.ndarray
    """Whether the table also holds the observation that its last action led to. If not, that action is not used."""
    terminal: np.ndarray
    findings: list[str]
    are_plain: bool
    """Whether the flags of an end alone would give the same."""


def cut(roles: Roles, source: str) -> Cuts:
    count, findings = roles.steps[ACTION].shape[0], list[str]()
    if not roles.marks and not roles.following:
        raise roles.lacks("episode ends", "episode")
    marks = _Marks(roles, count, source)
    broken, blank = _compare_following(roles, count)
    stated, flagged = marks.stated(), marks.flags("terminal") | marks.flags("done") | marks.flags("timeout")
    if _mostly(broken[~stated & ~flagged]):
        broken = _compare_following(roles, count, allows_noise=True)[0]
        if not _mostly(broken[~stated & ~flagged]):
            findings.append("The next observations differ a little from the next rows', which is taken for noise.")
        elif "episode" in roles.marks:
            findings.append(
                "Within episodes, most next observations are not the next row's, so those rows are episodes of one "
                "step. If the rows are whole and in order, leave the next observations out."
            )
    if flagged.all() and not broken.any():
        raise UsageError(f"Every row of {source} ends an episode, so it holds no step. Mark only the last rows.")
    jumps = functools.cache(lambda: _find_jumps(roles, count))
    ends = stated | broken
    if not marks.are_exact:
        ends |= marks.flags("timeout")
        ends |= _resets(flagged, ends, jumps)
    ends[-1] = True
    if not marks.are_exact and not broken[:-1].any():
        ends = _checked(ends, jumps(), roles.steps[ACTION], findings)
    lasts = np.flatnonzero(ends)
    lengths = np.diff(lasts, prepend=-1)
    arrives = ~blank[lasts] & (roles.observed.keys() - {DESIRED} <= roles.following.keys())
    if np.count_nonzero(broken[told := lasts[(flagged | stated)[lasts]]]) <= len(told) / 2 or not broken[:-1].any():
        arrives &= broken[lasts]  # What follows an end is just the next episode's start.
    if "timeout" in roles.marks:
        terminal = (marks.flags("terminal") | (marks.flags("done") & ~marks.flags("timeout")))[lasts]
    else:
        is_longest = lengths == lengths.max()
        terminal = flagged[lasts] & ~(is_longest & (is_longest.sum() > 1))
    return Cuts(lengths, arrives, terminal & arrives, findings, (ends == flagged)[:-1].all() and not arrives.any())


class _Marks:
    def __init__(self, roles: Roles, count: int, source: str) -> None:
        self._roles, self._count, self._source = roles, count, source
        self.are_exact = not roles.marks.keys().isdisjoint(("episode_end", "episode_length"))
        """Whether they list the episodes, as a recorder does that knows each reset."""

    def flags(self, role: str) -> np.ndarray:
        """Where any column of the role is true."""
        found = np.zeros(self._count, bool)
        for name, values in self._read(role):
            found |= self._as_flags(name, values)
        return found

    def stated(self) -> np.ndarray:
        """The last rows, by all marks but the flags of how an episode ended."""
        ends = np.zeros(self._count, bool)
        for name, values in self._read("episode"):
            ends[:-1] |= np.not_equal(*self._pairs(name, values))
        for name, values in self._read("step"):
            if values.dtype.kind not in "iufmM":
                raise UsageError(f"{name!r} in {self._source} must count steps or time, not hold {values.dtype}.")
            later, earlier = self._pairs(name, values)
            gaps = (later - earlier).astype(np.float32)
            usual = np.median(gaps) or np.inf
            ends[:-1] |= (later < earlier) | (gaps > (1.5 if usual == 1 else 3) * usual)  # Or rows are missing.
        for role in ("episode_start", "episode_end", "episode_length"):
            for name, values in self._read(role):
                ends |= self._listed(role, name, values)
        return ends

    def _listed(self, role: str, name: str, values: np.ndarray) -> np.ndarray:
        """From a flag in each row, or a number for each episode."""
        if len(values) == self._count and role != "episode_length":
            return np.roll(self._as_flags(name, values), -1 if role == "episode_start" else 0)
        stops = (values.cumsum() if role == "episode_length" else values).astype(int)
        if role == "episode_end" and stops[-1] == self._count - 1:  # They are last rows, not those after them.
            stops += 1
        is_short = role != "episode_start" and stops[-1] != self._count
        if is_short or (np.diff(stops, prepend=0, append=self._count) < 0).any():
            raise UsageError(
                f"{name!r} in {self._source} does not divide its {self._count:,} rows: it leads to row {stops[-1]:,}, "
                "or does not rise. The file may be cut short."
            )
        ends = np.zeros(self._count, bool)
        ends[stops - 1] = True
        return ends

    def _read(self, role: str) -> list[tuple[str, np.ndarray]]:
        columns = zip(self._roles.names.get(role, ()), self._roles.marks.get(role, ()), strict=False)
        return [(name, column.whole().ravel()) for name, column in columns]

    def _pairs(self, name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise UsageError(f"{name!r} in {self._source} is missing in row {np.isnan(values).argmax()}. Fill it in.")
        return values[1:], values[:-1]

    def _as_flags(self, name: str, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "OSU" and isinstance(first := values[:1].tolist()[0], str | bytes):
            raise UsageError(f"{name!r} in {self._source} holds text, such as {first!r}. Convert it to booleans.")
        if len(odd := np.flatnonzero((values != 0) & (values != 1))):
            raise UsageError(f"{name!r} in {self._source} must be true or false, not {values[odd[0]]} in row {odd[0]}.")
        return values.astype(bool)


def _mostly(flags: np.ndarray) -> bool:
    return bool(2 * np.count_nonzero(flags) > len(flags))


def _compare_following(roles: Roles, count: int, *, allows_noise: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose next observation is not the next row's, and those where it is a filler of zeros or NaN."""
    broken, blank, filled = np.zeros((3, count), bool)
    keys = [key for key in _state_keys(roles.observed) if key in roles.following]
    for key in keys or roles.following.keys() - {DESIRED}:
        seen, start = roles.observed[key], 0
        tolerance = find_tolerance(seen, roles.following[key]) if allows_noise else Tolerance()
        shifted = Column(seen.shape, seen.dtype, functools.partial(_from_second_row, seen))
        for next_rows, following in in_step([shifted, roles.following[key]]):
            next_rows, following = (part.reshape(len(part), -1) for part in (next_rows, following))
            rows = start + (differing := np.unique(np.nonzero(next_rows != following)[0]))
            next_rows, odd = next_rows[differing], following[differing]
            broken[rows] |= ~np.isclose(next_rows, odd, *tolerance, equal_nan=True).all(axis=1)
            blank[rows] |= np.isnan(odd).all(axis=1) | (~odd.any(axis=1) & (odd.dtype.kind == "f" and odd.shape[1] > 1))
            filled[rows] |= np.nan_to_num(odd).any(axis=1)
            start += len(following)
    return broken, blank & ~filled


def _from_second_row(column: Column) -> Iterator[np.ndarray]:
    """With the first row last."""
    pieces = iter(column.pieces())
    first = next(pieces)
    yield first[1:]
    yield from pieces
    yield first[:1]


def _state_keys(observed: dict[str, Column]) -> list[str]:
    return [key for key, column in observed.items() if not column.is_picture and key.partition("/")[0] != DESIRED]


def _find_jumps(roles: Roles, count: int) -> Jumps:
    keys = _state_keys(roles.observed)
    keys = [key for key in keys if key.partition("/")[0] != ACHIEVED] or keys  # It would count twice.
    return Jumps([roles.observed[key] for key in keys], count)


def _resets(flags: np.ndarray, known: np.ndarray, jumps: Callable[[], Jumps]) -> np.ndarray:
    """The flags that a reset follows. Some formats flag every step at the goal, or the last two of a fall."""
    last_of_runs = flags & ~np.roll(flags, -1)
    if 3 * last_of_runs.sum() >= 2 * flags.sum():
        return flags
    doubtful = np.flatnonzero(last_of_runs & ~known)
    go_on = len(doubtful) > 2 and jumps().are_measured and jumps().possible[doubtful].mean() < 0.1
    return last_of_runs & (not go_on)


def _checked(ends: np.ndarray, jumps: Jumps, actions: Column, findings: list[str]) -> np.ndarray:
    """The ends, moved or added to where the observations jump."""
    marked = np.flatnonzero(ends[:-1])
    hits = {shift: int(jumps.possible[marked + shift].sum()) for shift in (0, -1, 1)}
    if hits[shift := max(hits, key=hits.__getitem__)] > max(3.0 * hits[0] + 2, len(marked) / 4):
        findings.append(f"The marks of episode ends come a row {'late' if shift < 0 else 'early'}, and were moved.")
        ends[marked], marked = False, marked + shift
        ends[marked] = True
    else:
        shift = 0
    unmarked = np.flatnonzero(jumps.sure & ~ends)
    if not len(unmarked) or jumps.follow_from(actions, unmarked):
        return ends
    firsts, before = np.append(0, marked + 1), np.count_nonzero(ends)
    limit = np.gcd.reduce(unmarked + 1 - firsts[firsts.searchsorted(unmarked, "right") - 1])
    lengths = np.diff(firsts, append=len(ends))
    if limit >= _SHORTEST_LIMIT and len(unmarked) > max(((lengths - 1) // limit).sum() / 5, 2):
        for first, length in zip(firsts[lengths > limit], lengths[lengths > limit], strict=True):
            ends[first + limit - 1 : first + length : limit] = True
    elif len(marked) > 2 and not np.ptp(lengths) and hits[shift] > len(marked) / 4:
        return ends  # Every episode ran to one time limit, so the jumps are the task's own, as in a maze with portals.
    else:
        are_common = int((jumps.broad & ~ends).sum()) > max(len(marked) / 20, 2)
        ends |= jumps.possible if are_common else jumps.sure  # A cut too many costs only a step.
    findings.append(
        f"The observations jump where no episode is marked as ending, first after row {unmarked[0]:,}. "
        f"That adds {np.count_nonzero(ends) - before:,} ends of episodes."
    )
    return ends
