"""What is what in a table: by the usual names of its columns, or as `columns=` says."""

import contextlib
import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from goalrl.errors import UsageError, unknown
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.replay.datasets.recording import OBSERVATION
from goalrl.replay.datasets.table import Column, Table, side_by_side
from goalrl.rows import ACTION

Columns = Mapping[str, str | Sequence[str]]
"""For each role, the name of a column or several. Any other key is a further key of the observations."""

MARKS = {
    "episode": ("episode_index", "episode", "episode_id", "episode_ids", "traj_id", "trajectory_id"),
    "step": ("frame_index", "step", "timestep"),
    "terminal": ("terminals", "terminal", "terminations", "terminated", "is_terminal"),
    "timeout": ("timeouts", "timeout", "truncations", "truncated"),
    "done": ("dones", "done", "next.done", "is_last"),
    "episode_start": ("episode_starts", "episode_start", "is_first"),
    "episode_end": ("episode_terminals", "episode_ends", "episode_end"),
    "episode_length": ("episode_lengths",),
}
"""The roles that say where episodes end, and the names that fill them. All that are there count."""
_USUAL = {
    ACTION: ("actions", "action", "acts", "acs"),
    "reward": ("rewards", "reward", "next.reward", "rews"),
    ACHIEVED: (ACHIEVED, "achieved_goals"),
    DESIRED: (DESIRED, "desired_goals"),
}
_NEXT = f"next_{OBSERVATION}"
ROLES = (OBSERVATION, _NEXT, *_USUAL, *MARKS)
_OBSERVED = re.compile(r"(?:observations?|obs)(?:[/.](.+))?")
_SLICED = re.compile(r"(.+)\[(-?\d*):(-?\d*)\]")


class Roles:
    """The columns in use, opened and checked."""

    def __init__(self, table: Table, given: Columns | None, source: str) -> None:
        self._table, self._source = dict(table), source
        chosen = {role: [self._find(name) for name in names] for role, names in _checked(given).items()}
        usual = {role: [name for name in names if name in table] for role, names in (_USUAL | MARKS).items()}
        usual["step"] = [name for name in usual["step"] if "step" not in chosen and self._counts_steps(name)]
        usual = {role: names if role in MARKS else names[:1] for role, names in usual.items() if names}
        observed = self._usual_observations()
        if OBSERVATION in chosen:
            observed = {key: names for key, names in observed.items() if key.partition("/")[0] in (ACHIEVED, DESIRED)}
        taken = {name for names in chosen.values() for name in names}
        self.names = {role: names for role, names in usual.items() if role not in MARKS or taken.isdisjoint(names)}
        self.names |= observed | chosen
        keys = [role for role in self.names if role not in (ACTION, "reward", _NEXT, *MARKS)]
        if ACTION not in self.names:
            raise self.lacks("actions", ACTION)
        if not set(keys) - {DESIRED}:
            raise self.lacks("observations", OBSERVATION)
        self.steps = {role: self._vector(self.names[role]) for role in (ACTION, "reward") if role in self.names}
        self.observed = {key: self._vector(self.names[key]) for key in keys}
        twins = {key: [self._twin(name) for name in self.names[key]] for key in keys}
        twins |= {OBSERVATION: chosen[_NEXT]} if _NEXT in chosen and OBSERVATION in keys else {}
        self.following = {key: self._vector(names) for key, names in twins.items() if all(names)}
        """What each row's action led to, for the keys where the table has that."""
        self.marks = {role: [self._open(name) for name in self.names[role]] for role in MARKS if role in self.names}
        used = {*(name for names in (*self.names.values(), *twins.values()) for name in names)}
        self.unused = [name for name in table if name not in {_unsliced(each) for each in used}]

    def lacks(self, what: str, role: str) -> UsageError:
        return UsageError(
            f"{self._source} has no {what} under a usual name. Its columns are {list(self._table)}. "
            f'Say which to take, as in columns={{"{role}": "NAME"}}.'
        )

    def _usual_observations(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for match in filter(None, map(_OBSERVED.fullmatch, self._table)):
            key = OBSERVATION if match[0] == "observation.state" else match[1] or OBSERVATION
            if key in found:
                raise UsageError(f"{self._source} has both {found[key][0]!r} and {match[0]!r}. Keep one.")
            found[key] = [match[0]]
        return found or ({OBSERVATION: ["state"]} if "state" in self._table else {})

    def _counts_steps(self, name: str) -> bool:
        """The usual names also go to a constant, such as the time between rows, and to the label of a phase."""
        column = self._table[name]()
        if math.prod(column.shape) == 1:
            return False
        if column.dtype.kind in "OSU":
            with contextlib.suppress(ValueError, TypeError):
                column = Column.of(column.whole().astype(float))
        self._table[name] = lambda: column
        return column.dtype.kind not in "OSU"

    def _find(self, given: str) -> str:
        """A name in full. The group of the observations may be left out of it."""
        name = given if given in self._table else _unsliced(given)
        within = [match[0] for match in map(_OBSERVED.fullmatch, self._table) if match and match[1] == name]
        if name not in self._table and not within:
            raise unknown("column", name, self._table)
        return given if name in self._table else within[0] + given.removeprefix(name)

    def _twin(self, name: str) -> str:
        return next((twin for twin in (f"next_{name}", f"next.{name}") if _unsliced(twin) in self._table), "")

    def _open(self, name: str) -> Column:
        match = None if name in self._table else _SLICED.fullmatch(name)
        column = self._table[match[1] if match else name]()
        if match:
            part = slice(*(int(bound) if bound else None for bound in match.groups()[1:]))
            column = column.map(lambda rows: rows.reshape(len(rows), -1)[:, part] if rows.ndim < 2 else rows[..., part])
        if not column.shape or not math.prod(column.shape):
            raise UsageError(f"{name!r} in {self._source} has the shape {column.shape}, so its rows hold nothing.")
        return column

    def _vector(self, names: list[str]) -> Column:
        columns = {name: self._open(name) for name in names}
        for name, column in columns.items():
            if column.dtype.kind not in "biuf":
                raise UsageError(
                    f"{name!r} in {self._source} must hold numbers, and its dtype is {column.dtype}. "
                    "Convert it, or choose others with columns=."
                )
            if column.is_picture and len(names) > 1:
                raise UsageError(f"{name!r} holds pictures, which cannot join other columns. Give it a key of its own.")
        check_lengths(columns, self._source)
        return side_by_side(list(columns.values())) if len(names) > 1 else columns[names[0]]


def check_lengths(columns: Mapping[str, Column], source: str) -> None:
    lengths = {name: column.shape[0] for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise UsageError(f"The columns of {source} have unequal lengths: {lengths}. Each needs a row for every step.")


def _unsliced(name: str) -> str:
    return match[1] if (match := _SLICED.fullmatch(name)) else name


def _checked(given: object) -> dict[str, list[str]]:
    example = '{"episode": "trial", "action": ["vx", "vy"]}'
    if not isinstance(given, Mapping | None):
        raise UsageError(f"columns must be a dict such as {example}, not {given!r:.80}.")
    chosen = {}
    for role, names in (given or {}).items():
        is_list = isinstance(names, Iterable) and not isinstance(names, str)
        chosen[role] = [str(name) for name in (names if is_list else [names]) if name is not None]
        if not isinstance(role, str) or not chosen[role]:
            raise UsageError(f"columns must give names of columns, as in {example}, not {role!r}: {names!r}.")
        if role not in ROLES and (meant := difflib.get_close_matches(role, ROLES, n=1, cutoff=0.85)):
            raise UsageError(f"columns has no role {role!r}. Did you mean {meant[0]!r}?")
    return chosen
