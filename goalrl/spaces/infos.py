"""The `info` of many envs at once."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.spaces.base import as_numbers
from goalrl.trees import map_leaves

Fields = dict[str, Any]
"""Nested dicts: of one env's values, or of arrays `[k, ...]`."""
_STACKABLE = (bool, int, float, str, list, tuple, np.generic, np.ndarray)


class Group(NamedTuple):
    """Rows whose infos have the same keys."""

    rows: np.ndarray
    """In ascending order."""
    fields: Fields


class Infos:
    """A dict for each of `n` rows, which can also be read as `groups` of columns. Each form is made when asked for."""

    def __init__(self, count: int, groups: list[Group] | None = None) -> None:
        self._count, self._is_listed = count, groups is None
        if groups is not None:
            self.groups = groups

    @classmethod
    def listed(cls, dicts: list[Fields]) -> "Infos":
        infos = cls(len(dicts))
        infos.dicts = dicts
        return infos

    @classmethod
    def of(cls, given: object, count: int) -> "Infos":
        """A copy of a vector env's: a list of dicts, or a dict of batches in which `_key` says who gave `key`."""
        if isinstance(given, Mapping):
            return cls(count, _split(given, np.arange(count), count))
        if isinstance(given, Sequence | np.ndarray) and len(given) == count:
            dicts: list[Fields] = [{} if info is None else info for info in given]
            if all(isinstance(info, Mapping) for info in dicts):
                return cls.listed(list(map(read_info, dicts)))
        raise UsageError(f"A vector env's info must be a dict, or a list of {count} dicts, not {given!r:.80}.")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Fields]:
        return iter(self.dicts)

    def __getitem__(self, row: int) -> Fields:
        if self._is_listed:
            return self.dicts[row]
        rows, fields = next(group for group in self.groups if row in group.rows)
        return _row_of(fields, int(rows.searchsorted(row)))

    @functools.cached_property
    def dicts(self) -> list[Fields]:
        by_row = {row: _row_of(fields, at) for rows, fields in self.groups for at, row in enumerate(rows.tolist())}
        return [by_row[row] for row in range(self._count)]

    @functools.cached_property
    def groups(self) -> list[Group]:
        """None counts as absent. What is neither numbers of one shape nor text stands in arrays of objects."""
        alike: dict[tuple, list[int]] = {}
        for row, info in enumerate(self.dicts):
            alike.setdefault(_keys(info), []).append(row)
        return [Group(np.array(rows), _stack([self.dicts[row] for row in rows])) for rows in alike.values()]

    def has(self, key: str) -> bool:
        """Whether any row has it."""
        parts = self.dicts if self._is_listed else [group.fields for group in self.groups]
        return any(part.get(key) is not None for part in parts)

    def take(self, chosen: np.ndarray) -> "Infos":
        """The rows where this mask is true."""
        if self._is_listed:
            return Infos.listed([self.dicts[row] for row in np.flatnonzero(chosen)])
        places = chosen.cumsum() - 1
        return Infos(int(places[-1]) + 1, [Group(places[rows], fields) for rows, fields in self.among(chosen)])

    def among(self, chosen: np.ndarray) -> Iterator[Group]:
        """The groups, cut down to the rows where this mask is true."""
        for rows, fields in self.groups:
            if (kept := chosen[rows]).all():
                yield Group(rows, fields)
            elif kept.any():
                yield Group(rows[kept], _row_of(fields, kept))

    def replaced(self, chosen: np.ndarray, other: "Infos | None") -> "Infos":
        """With the rows of `other` where this mask is true. None leaves those empty."""
        theirs = other.among(chosen) if other else [Group(np.flatnonzero(chosen), {})]
        return Infos(self._count, [*self.among(~chosen), *theirs])

    def parted(self, prefix: str) -> tuple["Infos", dict[str, Sequence | np.ndarray]]:
        """These without the keys that have a prefix; and for each such key, the values of the rows that have it."""
        parts = self.dicts if self._is_listed else [group.fields for group in self.groups]
        keys = {key: None for part in parts for key in part if isinstance(key, str) and key.startswith(prefix)}
        if not keys:
            return self, {}
        values: dict[str, Any] = {key: [part[key] for part in parts if key in part] for key in keys}
        rest = [{key: value for key, value in part.items() if key not in keys} for part in parts]
        if self._is_listed:
            return Infos.listed(rest), values
        groups = [Group(group.rows, fields) for group, fields in zip(self.groups, rest, strict=True)]
        return Infos(self._count, groups), {key: _joined(columns) for key, columns in values.items()}


def read_info(info: Mapping[str, object]) -> Fields:
    """One env's, as a new dict with arrays in place of tensors."""
    read = dict(info)
    for key, value in info.items():
        if type(value) is dict:
            read[key] = read_info(value)
        elif hasattr(value, "numpy"):
            read[key] = as_numbers(value, key).copy()
    return read


def _row_of(fields: Fields, row: int | np.ndarray) -> Fields:
    return map_leaves(lambda column: column[row], fields)


def _joined(columns: list[np.ndarray | Fields]) -> np.ndarray | list[object]:
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    if len(arrays) == len(columns) and len({(array.shape[1:], array.dtype.kind) for array in arrays}) == 1:
        return np.concatenate(arrays)
    return [value for column in columns for value in ([_row_of(column, -1)] if isinstance(column, dict) else column)]


def _keys(info: Mapping) -> tuple:
    return tuple([(key, _keys(part)) if type(part) is dict else key for key, part in info.items() if part is not None])


def _stack(dicts: list[Fields]) -> Fields:
    return {
        key: (_stack if type(value) is dict else _column)([info[key] for info in dicts])
        for key, value in dicts[0].items()
        if value is not None
    }


def _column(values: list) -> np.ndarray:
    if isinstance(values[0], _STACKABLE) or hasattr(values[0], "__array_namespace__"):
        try:
            return np.array(values)
        except (ValueError, TypeError, RuntimeError):
            pass
    return _objects(values)


def _objects(values: Iterable[object]) -> np.ndarray:
    return np.fromiter(values, object)


def _split(given: Mapping, rows: np.ndarray, count: int) -> list[Group]:
    """The groups among these rows of a vector env's info."""
    groups = [Group(rows, {})]
    for key, value in given.items():
        if value is None or (isinstance(key, str) and key.startswith("_") and key[1:] in given):
            continue
        mask = None if given.get(f"_{key}") is None else as_numbers(given[f"_{key}"], f"_{key}").astype(bool)
        if not isinstance(value, Mapping) and (value := _batch(value, count)).dtype == object:
            mask = np.array([each is not None for each in value]) & (True if mask is None else mask)
        groups = [part for group in groups for part in _with_field(group, key, value, mask, count)]
    return groups


def _with_field(
    group: Group, key: str, value: Mapping | np.ndarray, mask: np.ndarray | None, count: int
) -> list[Group]:
    """The group with one more field, split by which of its rows have that."""
    rows, fields = group
    if mask is not None and not (has := mask[rows]).all():
        if not has.any():
            return [group]
        having, lacking = (Group(rows[side], _row_of(fields, side)) for side in (has, ~has))
        return [*_with_field(having, key, value, None, count), lacking]
    if isinstance(value, np.ndarray):
        column = value.take(rows, axis=0)
        return [Group(rows, fields | {key: _column(list(column)) if column.dtype == object else column})]
    inner = _split(value, rows, count)
    return [Group(own, _row_of(fields, rows.searchsorted(own)) | {key: nested}) for own, nested in inner]


def _batch(value: object, count: int) -> np.ndarray:
    """`[count, ...]`. A value that is no batch holds for every env."""
    if isinstance(value, list) and len(value) == count:
        return _objects(as_numbers(each, "info") if hasattr(each, "numpy") else each for each in value)
    if not isinstance(value, np.ndarray):
        is_tensor = hasattr(value, "numpy") or hasattr(value, "__array_namespace__")
        value = as_numbers(value, "info") if is_tensor and not isinstance(value, str) else _column([value])[0, ...]
    return value if value.shape[:1] == (count,) else np.broadcast_to(value, (count, *value.shape))
