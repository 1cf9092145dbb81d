"""The fields of `info` that reward and terminal functions need, kept as columns beside the table."""

from collections.abc import Iterator, Mapping, Set

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import Info, linked_keys
from goalrl.replay.store.columns import NamedColumns, as_array
from goalrl.rows import Row, State

SEPARATOR = "\x1f"
"""Joins the keys of nested dicts. Keys in `info` often hold a slash themselves."""
Shapes = dict[str, tuple[int, ...]]
"""The shapes of the fields in steps that are checked, but not yet written."""


class InfoColumns(NamedColumns):
    """Nothing is kept until a function looks at `info`. From then on, the fields that it looked at are kept,
    with their twins, and so is every lone number, in case a rare branch of the function wants it."""

    needed: Set[str] = frozenset()

    def pick(self, info: Info, read: Set[str], shapes: Shapes, batched: bool = False) -> Row:
        """Copies of the fields to keep, of steps for which the functions have `read` these keys."""
        if not read and not self.needed:
            return {}
        needed = {*read, *self.needed}
        needed |= {key for pair in linked_keys(info).items() if not needed.isdisjoint(pair) for key in pair}
        fields = {}
        for key, name, value in _leaves(info):
            is_lone = getattr(value, "ndim", 0) == 1 if batched else np.isscalar(value)
            array = as_array(value) if key in needed or is_lone else None
            shape = () if array is None else array.shape[batched:]
            wanted = array is not None and (key in needed or array.dtype.kind != "U") and self.fits(name, shape)
            if array is not None and wanted and shapes.setdefault(name, shape) == shape:
                fields[name] = array
            elif key in needed:
                raise UsageError(
                    f"info[{key!r}] is needed for relabelling, so it must hold numbers or text, in the same "
                    f"shape at every step, not {value!r:.80}."
                )
        return fields

    def links(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """The name of each desired field that has a twin, with the achieved and the desired column."""
        for achieved, desired in linked_keys(self.values).items():
            if self.values[achieved].shape[1:] == self.values[desired].shape[1:]:
                yield desired, self.values[achieved], self.values[desired]

    def twins(self, slots: np.ndarray) -> Row:
        """The desired fields of steps whose goal was the one that they achieved."""
        return {name: achieved[slots] for name, achieved, _ in self.links()}

    def groups(self, slots: np.ndarray, fields: Row) -> Iterator[tuple[np.ndarray, Info]]:
        """Split gathered fields by which of them their steps had: each group's mask, and its nested info."""
        present = np.stack([self.present[name][slots] for name in fields], axis=1)
        remaining = np.ones(len(slots), bool)
        while remaining.any():
            pattern = present[remaining.argmax()]
            group = (present == pattern).all(axis=1)
            remaining &= ~group
            yield group, nest({name: fields[name][group] for name, there in zip(fields, pattern, strict=True) if there})

    def save(self) -> State:
        return {"read": sorted(key for key in self.needed if isinstance(key, str)), **super().save()}

    def load(self, state: State) -> None:
        self.needed = set(state["read"])
        super().load(state)


def _leaves(info: Info) -> Iterator[tuple[str, str, object]]:
    """The top key, the joined name and the value of each field. None counts as absent."""
    for key, value in info.items():
        if isinstance(key, str) and isinstance(value, Mapping):
            yield from ((key, key + SEPARATOR + name, leaf) for _, name, leaf in _leaves(value))
        elif isinstance(key, str) and value is not None:
            yield key, key, value


def nest(fields: Row) -> State:
    """The `info` that these fields came from."""
    info: State = {}
    for name, values in fields.items():
        *parents, key = name.split(SEPARATOR)
        level = info
        for parent in parents:
            level = level.setdefault(parent, {})
        level[key] = values
    return info
