"""The stored forms that all buffers share: `save()` for checkpoints, and a pickle around it."""

import abc
import contextlib
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import current, upgrade


class Saveable(abc.ABC):
    """A pickle holds the constructor's arguments and the saved state, and names no inner class."""

    _kind: str
    """The public class whose format this is. A user's subclass shares it."""
    _arguments: dict[str, object]

    def save(self) -> State:
        """The data, without any function, as arrays and JSON values. The arrays are views: write them out,
        or copy them, before adding more."""
        return {"version": current("buffer"), "fits": self._fits(), **self._save()}

    def load(self, state: State) -> None:
        """Replace the contents with a copy of a saved state, or refuse it and change nothing."""
        if not isinstance(state, dict) or not isinstance(state.get("version"), int):
            raise UsageError("This is not a buffer's saved state. Pass what the buffer's save() gave.")
        with _reading():
            state = upgrade("buffer", state)
        for name, own in self._fits().items():
            if (saved := state["fits"].get(name)) != own:
                raise UsageError(
                    f"The saved buffer does not fit this one: its {name} is {saved!r}, not {own!r}. "
                    "Build the buffer as it was built when it was saved."
                )
        with _reading():
            self._load(state)

    def __getstate__(self) -> State:
        arguments = {name: _freeze(name, value) for name, value in self._arguments.items()}
        return {"version": current("pickled buffer"), "arguments": arguments, "state": self.save()}

    def __setstate__(self, pickled: State) -> None:
        pickled = upgrade("pickled buffer", pickled, "This buffer")
        arguments = {name: thaw(*frozen) for name, frozen in pickled["arguments"].items()}
        # A user's subclass may have a constructor with other arguments.
        public = next(base for base in type(self).__mro__ if "_kind" in vars(base))
        vars(public)["__init__"](self, **arguments)
        self._load(upgrade("buffer", pickled["state"]))

    def _fits(self) -> State:
        """What a saved state must have in common with the buffer that loads it."""
        return {"kind": self._kind}

    @abc.abstractmethod
    def _save(self) -> State: ...

    @abc.abstractmethod
    def _load(self, state: State) -> None:
        """Read everything before assigning anything."""


def restore_generator(state: State) -> np.random.Generator:
    generator = np.random.default_rng(0)
    generator.bit_generator.state = state
    return generator


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UsageError(f"The saved buffer is damaged: {type(error).__name__}: {error}") from error


def _freeze(name: str, value: object) -> tuple[str, object]:
    if isinstance(value, EnvSpec):
        return "spec", value.to_json()
    if value is None or isinstance(value, int | float | str):
        return "plain", value
    try:
        return "cloudpickle", cloudpickle.dumps(value)
    except Exception as error:
        raise UsageError(
            f"{name} ({getattr(value, '__qualname__', value)}) cannot be pickled: {error}. Use a function "
            "that refers to nothing of that kind, or store the data alone with save()."
        ) from error


def thaw(form: str, value: Any) -> Any:
    if form == "spec":
        return EnvSpec.from_json(value)
    return cloudpickle.loads(value) if form == "cloudpickle" else value
