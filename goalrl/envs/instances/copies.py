"""Ways to get a second env from one that is already made. None can tell by itself that the two are independent."""

import copy
from collections.abc import Collection
from typing import Any

import gymnasium

from goalrl.envs.instances.making import find_attribute, layers, make_env

_HANDLES: list[object] = []
"""Copies of objects with a finaliser, kept for good: dropping one would close what it shares with the original."""


def parts(env: object) -> list[object]:
    """Where an env keeps its settings: its layers from the inside out, after any other owner of its reward."""
    stack = list(layers(env))[::-1]
    owner = getattr(find_attribute(stack[0], "compute_reward"), "__self__", stack[0])
    return stack if owner is stack[0] or not hasattr(owner, "__dict__") else [owner, *stack]


class Copier:
    """Makes copies of an env, also in a worker. A deep copy opened nothing of its own, so it is never closed."""

    def __init__(self, env: gymnasium.Env, length: int | None, *, rebuilds: bool = False) -> None:
        # An env whose copies share its simulator would be of no use in a worker either.
        self._original = env.spec if rebuilds else env
        self._length, self.rebuilds = length, rebuilds
        kinds = (bool, float, str) if rebuilds else (int, float, str)  # A whole number may be a simulator's handle.
        self._settings = [
            {name: value for name, value in vars(part).items() if isinstance(value, kinds)}
            for part in parts(env)
            if not isinstance(part, gymnasium.Wrapper)
        ]

    def __call__(self) -> gymnasium.Env:
        return self.attempt()[0]

    def attempt(self) -> tuple[gymnasium.Env, bool]:
        """A copy, and whether it is a deep one without handles on anything outside."""
        if isinstance(self._original, gymnasium.Env):
            env, is_plain = _deep_copy(self._original)
        else:
            env, is_plain = gymnasium.make(self._original or ""), False
        # A MuJoCo env too is rebuilt from its constructor's arguments, and forgets what was set since.
        for part, settings in zip(parts(env), self._settings, strict=False):
            vars(part).update(settings)
        return make_env(env, max_episode_length=self._length), is_plain


def _deep_copy(env: gymnasium.Env) -> tuple[gymnasium.Env, bool]:
    memo: dict[int, object] = {}
    try:
        twin = copy.deepcopy(env, memo)
    finally:
        handles = _keep_handles(memo)
    return twin, not handles


def snapshot(env: gymnasium.Env, without: Collection[int] = ()) -> tuple[gymnasium.Env, set[int]]:
    """The env as it is now, to be asked but never stepped or closed, and the ids of the handles that it shares.

    Those in `without` are None in it. No constructor runs, so it can be had of an env that can exist only once.
    """
    originals = list(layers(env))
    for original in originals:  # The list grows by the envs that an env is built on.
        inner = [value for value in vars(original).values() if isinstance(value, gymnasium.Env)]
        originals += [value for value in inner if not any(value is known for known in originals)]
    twins: list[Any] = list(map(_blank, originals))
    memo: dict[int, object] = {id(original): twin for original, twin in zip(originals, twins, strict=True)}
    memo |= dict.fromkeys(without)
    shared = set()
    for original, twin in zip(originals, twins, strict=True):
        for name, value in vars(original).items() if twin is not original else ():
            trial = dict(memo)
            # A memo holds its own id as a key. Were an earlier one freed, a new object could be taken for it.
            trial[id(trial)] = [memo]
            try:
                vars(twin)[name], memo = copy.deepcopy(value, trial), trial
            except Exception:  # Locks, sockets and simulators refuse, each in its own way.
                vars(twin)[name] = value
                shared.add(id(value))
                _keep_handles(trial)
    return twins[0], shared | _keep_handles(memo)


def _blank(env: object) -> object:
    try:
        return object.__new__(type(env))
    except TypeError:  # A compiled simulator, such as EnvPool's, must stand in for itself.
        return env


def _keep_handles(memo: dict[int, object]) -> set[int]:
    """Keep the copies that have a finaliser, and give the ids of their originals, envs aside."""
    handles = {key: each for key, each in memo.items() if hasattr(type(each), "__del__")}
    _HANDLES.extend(handles.values())
    return {key for key, handle in handles.items() if not isinstance(handle, gymnasium.Env)}
