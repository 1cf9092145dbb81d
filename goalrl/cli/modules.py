"""When a command may import from the current folder."""

import contextlib
import importlib
import importlib.machinery
import sys
from collections.abc import Iterable
from pathlib import Path

from goalrl.run.checkpoints import RECORD


def is_in_a_run(folder: Path) -> bool:
    return any((place / RECORD).is_file() for place in (folder, *folder.parents))


def allow_named_modules(names: Iterable[object], *, opens_runs: bool) -> None:
    """Let `my_module:Name` find a file in the current folder, where an installed command does not look.

    For a command that opens runs, the folder offers nothing unasked, even under `python -m`. If it is a run's own, it
    offers only the named modules and what these import: libraries look for many optional packages by name.
    """
    here = Path.cwd()
    modules = [name.rpartition(":")[0] for name in names if isinstance(name, str) and ":" in name]
    local = [name for name in modules if importlib.machinery.PathFinder.find_spec(name.partition(".")[0], [str(here)])]
    if local:
        sys.path.append(str(here))
    if opens_runs and (not local or is_in_a_run(here)):
        for name in local:
            with contextlib.suppress(ModuleNotFoundError):  # Making the env words that.
                importlib.import_module(name)
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
