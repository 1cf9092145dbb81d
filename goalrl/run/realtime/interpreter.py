"""Keeps Python itself from holding up the acting thread."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_SWITCH_SECONDS = 1e-4
"""How long a thread waits before it asks for the interpreter lock. The usual 5 ms is paid several times a step."""
_NEVER = 2**31 - 1


@contextlib.contextmanager
def prompt_interpreter() -> Iterator[None]:
    """In this block the lock changes hands quickly, and old objects are collected only by a call of `gc.collect`.

    That call is quick, too: it passes over all that was there before, such as a framework's million objects.
    """
    interval, thresholds, was_frozen = sys.getswitchinterval(), gc.get_threshold(), gc.get_freeze_count()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
        if not was_frozen:
            gc.unfreeze()
