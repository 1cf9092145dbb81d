"""The envs of a run, from whatever the user gave: an id, a function, an env or a vector env."""

import copy
import functools
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorObservationWrapper, VectorWrapper

from goalrl.api.plan import RunSettings
from goalrl.envs.making import episode_limit, make_env
from goalrl.errors import UsageError
from goalrl.spec import EnvSpec


class EnvSource:
    """`probe` is one env on which to read spaces, check and compute rewards; `stack` closes what is made here.

    `make` builds a further single env, and is None where a vector env does not say how.
    """

    def __init__(self, source: Any, run: RunSettings, stack: ExitStack) -> None:
        self._stack, self._run = stack, run
        self._given: Any = None
        self._first: Any = None
        self.probe: Any
        self.make: Callable[[], gymnasium.Env] | None
        options: dict[str, Any] = {"env_kwargs": run.env_kwargs, "max_episode_length": run.max_episode_length}
        self.make = functools.partial(make_env, source, **options)
        first = source
        if callable(source) and _accepts(source, run.env_kwargs or {}):
            first, options["env_kwargs"] = source(**run.env_kwargs or {}), None
            stack.callback(getattr(first, "close", lambda: None))
        if isinstance(first, VectorEnv):
            self._take_vector(first)
            return
        self.probe = make_env(first, **options)
        self.spec = EnvSpec(self.probe.observation_space, self.probe.action_space, episode_limit(self.probe))
        if isinstance(source, str):
            stack.callback(self.probe.close)
        elif first is source:
            self._given, self.make = self.probe, _Copier(self.probe)
        elif not run.workers:
            self._first = self.make()
            if self._first.unwrapped is self.probe.unwrapped:  # As from `lambda: env`.
                self._given, self.make = self.probe, _Copier(self.probe)
            else:
                self.keep(self._first)

    def _take_vector(self, vector: VectorEnv) -> None:
        run = self._run
        if run.workers or run.max_episode_length or run.envs not in (1, vector.num_envs):
            raise UsageError(
                "A vector env fixes its own number of envs and time limit, and cannot go to workers. Leave out "
                "envs, max_episode_length and workers, or give an id or a function that makes one env."
            )
        self._given = self.probe = vector
        self.make, limit = None, None
        if makers := getattr(vector.unwrapped, "env_fns", None):
            self.probe = makers[0]()
            if not any(self.probe is env for env in getattr(vector.unwrapped, "envs", ())):
                self._stack.callback(self.probe.close)
                self.make = None if _changes_spaces(vector) else makers[0]
            limit = episode_limit(self.probe)
        self.spec = EnvSpec(vector.single_observation_space, vector.single_action_space, limit)

    @property
    def name(self) -> str:
        registered = getattr(self.probe.unwrapped, "spec", None)
        return getattr(registered, "id", None) or type(self.probe.unwrapped).__name__

    def for_training(self) -> Callable[[int], Any]:
        """The loop's `make_env`. An env that the user made is trained on as it is, and stays open."""
        make: Any = self.make
        if self._run.workers:
            return lambda index: make()
        first = self._first if self._given is None else self._given
        return lambda index: first if index == 0 and first is not None else self.keep(make())

    def for_evaluation(self) -> gymnasium.Env:
        """An env that training does not step."""
        if self.make is None:
            raise UsageError("This vector env does not say how to make one env like its own.")
        return self.probe if self._given is None else self.keep(self.make())

    def keep(self, env: gymnasium.Env) -> gymnasium.Env:
        self._stack.callback(env.close)
        return env


class _Copier:
    """Copies an env. A MuJoCo env is rebuilt from its constructor's arguments, so plain attributes are set again."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        attributes = vars(env.unwrapped).items()
        self._attributes = {name: value for name, value in attributes if isinstance(value, int | float | str)}

    def __call__(self) -> gymnasium.Env:
        try:
            env = copy.deepcopy(self._env)
        except Exception as error:
            raise UsageError(f"The env cannot be copied ({error}). Give a function that makes it.") from error
        vars(env.unwrapped).update(self._attributes)
        return env


def _accepts(function: Callable[..., Any], arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError:
        return False
    return True


def _changes_spaces(env: VectorEnv) -> bool:
    if isinstance(env, VectorObservationWrapper | VectorActionWrapper):
        return True
    return isinstance(env, VectorWrapper) and _changes_spaces(env.env)
