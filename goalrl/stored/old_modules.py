"""Lets plain `pickle` import the modules that old pickles name."""

import importlib
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from goalrl.stored import migrations
from goalrl.stored.migrations import MOVED


class OldModules(MetaPathFinder, Loader):
    """Makes each module in `MOVED`, and the packages above it, from the names of the one that took its place."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_package = name.startswith("goalrl.") and any(old.startswith(f"{name}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=is_package) if is_package or name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        if new := MOVED.get(module.__name__):
            names = vars(migrations) | vars(importlib.import_module(new))  # The first has stand-ins for what is gone.
            vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})
