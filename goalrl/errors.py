"""Errors that a user can mend, and helpers that word them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UsageError(ValueError):
    """Bad input. The message names the cause and the way out; the command line prints it alone."""


class MissingExtraError(UsageError, ImportError):
    """An optional dependency is not installed."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest one or the choices."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.6 if len(choices) <= 12 else 0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Choose from: {', '.join(choices)}." if len(choices) <= 12 else ""
    return UsageError(f"Unknown {kind} {name!r}.{hint}{listing}")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module.partition(".")[0]:
            raise
        raise MissingExtraError(
            f'{module} is not installed. In a clone of goalrl, run: pip install ".[{extra}]"'
        ) from None
