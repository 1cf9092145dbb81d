"""Tells whether an env, or recorded episodes, are those that a stored run began with."""

import dataclasses
import inspect
import re
import weakref
import zlib
from collections.abc import Iterator, Mapping

import gymnasium
import numpy as np

from goalrl.envs.instances.instances import Instances
from goalrl.envs.instances.making import SUITES, layers
from goalrl.envs.instances.traces import agree, settled_trace, trace
from goalrl.privacy import hidden
from goalrl.replay.datasets.recording import Recording
from goalrl.replay.paths import read_path
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import State
from goalrl.seeding import set_seed
from goalrl.settings import signature
from goalrl.spec import EnvSpec
from goalrl.training.plan import made_in_python

FINGERPRINT, ARGUMENTS = "the env's first seeded steps", "the env's arguments"
"""Keys of a run's identity."""
_NOT_OF_THE_TASK = re.compile(
    r"seed|random_state|render|video|screen|verbose|debug|max_episode|(^|[_.])(port|host|address|ip|url|device|gui"
    r"|headless|display|fps|log|save|rank|index|id|rng|workers?|threads|timeout|dir|directory|folder|prefix)(_|$)"
    r"|(run|exp|experiment|job|file)_?name"
)
_MOST_ENTRIES = 200
_LABEL = re.compile(r"[/\\]|\d{4}")
"""Text that tells a place or a time, and so differs from call to call. If it shapes the task, the steps show that."""
_LEFT = weakref.WeakValueDictionary[str, object]()
"""The envs that runs of this process have left, by run and settings. A curriculum may have changed those."""


def arguments_of(env: gymnasium.Env) -> State:
    """The plain arguments of the constructors of an env and its wrappers, as far as they hold them by name."""
    found = {}
    for layer in (each for each in layers(env) if isinstance(each, gymnasium.Env)):
        is_wrapper = isinstance(layer, gymnasium.Wrapper)
        held = {name.lstrip("_"): value for name, value in vars(layer).items()}
        given = {} if is_wrapper else dict(getattr(getattr(layer, "spec", None), "kwargs", {}))
        for kind in type(layer).__mro__:
            if inspect.isfunction(constructor := vars(kind).get("__init__")):
                given |= {name: held[name] for name in signature(constructor).parameters if name in held}
        for name, value in _spread(given):
            if (plain := _constant(value)) is not None and not _NOT_OF_THE_TASK.search(name):
                found[f"{type(layer).__name__}." * is_wrapper + name] = plain
    return hidden(found)


def _spread(arguments: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """With the entries of a configuration, a dict or a dataclass, in its place."""
    for name, value in arguments.items():
        entries = getattr(value, "__dict__", None) if dataclasses.is_dataclass(type(value)) else value
        if isinstance(entries, Mapping) and len(entries) <= _MOST_ENTRIES:
            yield from ((f"{name}.{key}", entry) for key, entry in entries.items())
        else:
            yield name, value


def _constant(value: object) -> object:
    """As JSON. None for what may be state, such as an array."""
    if isinstance(value, tuple):
        return [_constant(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        return None if _LABEL.search(value) else value
    return value if isinstance(value, int) or (isinstance(value, float) and np.isfinite(value)) else None


class Fingerprint:
    """Of a run's env. Take it before anything plays the env, and `release` it when the run is over."""

    def __init__(self, instances: Instances, *, is_id: bool) -> None:
        self._instances, self._is_id = instances, is_id
        self._arguments, self._as_found = arguments_of(instances.first), self._settings()

    def _settings(self) -> str:
        env = self._instances.first
        return str((arguments_of(env), [value for value in vars(env.unwrapped).values() if type(value) is float]))

    def identity(self) -> State:
        played = {FINGERPRINT: self._instances.trace.tolist()} if self._instances.may_play else {}
        return played | {ARGUMENTS: {} if self._is_id else self._arguments}

    def release(self, run: str) -> None:
        _LEFT[f"{run} {self._settings()}"] = self._instances.first.unwrapped

    def difference(self, run: str, stored: Mapping[str, object], seed: int) -> str | None:
        """How the env differs from the one that has the identity `stored`, if it can be shown to."""
        env = self._instances.first.unwrapped
        if not self._instances.may_play or _LEFT.get(f"{run} {self._as_found}") is env:
            return None
        earlier = stored.get(ARGUMENTS)
        for name, value in earlier.items() if isinstance(earlier, dict) else ():
            if self._arguments.get(name, value) != value:
                return f"its {name} was {value!r} and is now {self._arguments[name]!r}"
        # An id says which task of a suite it is, though a newer simulator, or another way to seed it, plays otherwise.
        package = type(env).__module__.partition(".")[0]
        is_known = package in (*SUITES, "gymnasium", "goalrl") and (self._is_id or package == "ogbench")
        is_known &= not made_in_python(stored.get("env_kwargs"))  # Of a file, the identity has only the name.
        if is_known or FINGERPRINT not in stored:
            return None
        if self._plays_otherwise(np.array(stored[FINGERPRINT]), seed, loosely=package == "panda_gym"):
            return "the same seed and actions give other observations or rewards"
        return None

    def _plays_otherwise(self, stored: np.ndarray, seed: int, *, loosely: bool) -> bool:
        """Only an env that repeats can: from episode to episode, and from one that is made to the next."""
        instances = self._instances
        if agree(stored, instances.trace, loosely=loosely):
            return False
        settled = settled_trace(instances.outer)
        if settled is None or agree(stored, settled, loosely=loosely):
            return False
        set_seed(seed)  # As it was when the first was made.
        other = None if instances.is_users or instances.vector else instances.another()
        return other is None or agree(trace(other), instances.trace, loosely=loosely)


def digest(recording: Recording, spec: EnvSpec) -> str:
    """Differs for other episodes, but not for the same ones in another order or file."""
    layout, total, steps = TransitionLayout(spec), 0, 0
    for given in recording.paths(layout):
        path, checksum = read_path(layout, given), 0
        for name in sorted(layout.names):
            checksum = zlib.crc32(path.before[name].tobytes() + path.after[name].tobytes(), checksum)
        total, steps = total + zlib.crc32(bytes(path.terminals), checksum), steps + len(path)
    return f"{steps} steps with the checksum {total % 2**32:08x}"
