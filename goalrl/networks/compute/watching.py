"""Noticing what a user has done to networks since a call of them was compiled."""

import operator
from collections.abc import Callable, Iterable

Probe = Callable[..., object]


class Watch:
    """Remembers facts about layers and weights. A back end says which; `changed` reads them all again, in C loops."""

    def __init__(self, parts: Iterable[object] = ()) -> None:
        self._parts: dict[int, object] = {}
        self._probes: dict[Probe, tuple[list[object], list[object]]] = {}
        self._empty: list[dict[object, object]] = []
        self._homes: list[dict[str, object]] = []
        self._keys: list[str] = []
        self._entries: list[object] = []
        for part in parts:
            self.add(part)

    def add(self, part: object) -> None:
        """A network, a layer or a variable, with all that is in it."""
        if id(part) not in self._parts:
            self.note(part)
            self._parts[id(part)] = part

    def note(self, part: object) -> None:
        raise NotImplementedError

    def note_result(self, probe: Probe, thing: object) -> None:
        things, results = self._probes.setdefault(probe, ([], []))
        things.append(thing)
        results.append(probe(thing))

    def note_size(self, table: dict[object, object]) -> None:
        if table:
            self.note_result(len, table)
        else:
            self._empty.append(table)

    def note_entries(self, home: dict[str, object], keys: Iterable[str]) -> None:
        """The very objects under these keys, or that there are none."""
        for key in keys:
            self._homes.append(home)
            self._keys.append(key)
            self._entries.append(home.get(key))

    def changed(self) -> bool:
        if any(self._empty) or any(map(operator.is_not, map(dict.get, self._homes, self._keys), self._entries)):
            return True
        for probe, (things, results) in tuple(self._probes.items()):  # noqa: SIM110
            if list(map(probe, things)) != results:
                return True
        return False
