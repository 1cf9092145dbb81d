"""Saving and loading by a list of attributes."""

import copy
from typing import ClassVar

from goalrl.rows import State


class Stateful:
    """Saves copies of the attributes named in `saved`, without their leading underscores.

    Each holds arrays and JSON values, in dicts if need be, or is itself something with `save` and `load`.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def save(self) -> State:
        values = {name.lstrip("_"): getattr(self, name) for name in self.saved}
        return {key: value.save() if hasattr(value, "save") else copy.deepcopy(value) for key, value in values.items()}

    def load(self, state: State) -> None:
        for name in self.saved:
            if hasattr(part := getattr(self, name, None), "load"):
                part.load(state[name.lstrip("_")])  # type: ignore[union-attr]
            else:
                setattr(self, name, copy.deepcopy(state[name.lstrip("_")]))
