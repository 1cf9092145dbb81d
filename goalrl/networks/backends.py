"""Finding a back end. One is a package, `goalrl.torch` or `goalrl.tf`, with `ops`, `layers` and `runtime`."""

import functools
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from goalrl.errors import MissingExtraError, UsageError, unknown

Backend = Any
FRAMEWORKS = {"torch": "torch", "tf": "tensorflow"}


def choose_backend(name: str | None) -> str:
    """The name of an installed back end: `name`, or else PyTorch if it is there. Imports no framework."""
    if name is not None and name not in FRAMEWORKS:
        raise unknown("back end", name, FRAMEWORKS)
    wanted = [name] if name else list(FRAMEWORKS)
    for candidate in wanted:
        if importlib.util.find_spec(FRAMEWORKS[candidate]):
            return candidate
    commands = " or ".join(f'pip install ".[{candidate}]"' for candidate in wanted)
    missing = f"{FRAMEWORKS[name]} is not installed" if name else "Neither PyTorch nor TensorFlow is installed"
    raise MissingExtraError(f"{missing}. In a clone of goalrl, run: {commands}")


@functools.cache
def load_backend(name: str | None = None) -> Backend:
    return importlib.import_module(f"goalrl.{choose_backend(name)}")


def backend_of(module: object) -> str:
    """The back end of a network, or of a user's own module."""
    for base in type(module).__mro__:
        if base.__name__ in ("Module", "Layer") and (name := backend_defining(base)):
            return name
    raise UsageError(f"Expected a torch.nn.Module or a Keras model, or a function that builds one, not {module!r}.")


def backend_defining(thing: object) -> str | None:
    """The back end whose framework defines a class, a function or an object's class, if either does."""
    package = (getattr(thing, "__module__", None) or "").partition(".")[0]
    return {"torch": "torch", "tensorflow": "tf", "keras": "tf"}.get(package)


def may_hold_weights(value: object) -> bool:
    """Whether `value` is a layer or a variable of either framework."""
    kinds = ("Module", "Layer", "Parameter", "Variable")
    return any(base.__name__ in kinds and backend_defining(base) for base in type(value).__mro__)


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 matrices itself. Emulating that is far slower than float32."""
    if sys.platform != "linux" or not os.access("/proc/cpuinfo", os.R_OK):
        return False
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
