"""From whatever a user calls an env to a gymnasium env, and looking through its wrappers."""

import contextlib
import difflib
import importlib
import importlib.util
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers import ClipAction, TimeLimit, vector

from goalrl.envs.instances.batched import Batched, declared_limit
from goalrl.envs.instances.naming import find_maker
from goalrl.envs.tasks.task import Task
from goalrl.envs.whole_states import OGBENCH_FAMILIES, with_ogbench_goals
from goalrl.errors import MissingExtraError, UsageError, require
from goalrl.settings import signature
from goalrl.spaces import from_gym
from goalrl.spaces.reading import GYMNASIUM_STYLE
from goalrl.spec import checked_episode_length

SUITES = ("gymnasium_robotics", "highway_env", "panda_gym", "ogbench")
"""Packages that register their ids when they are imported."""
ROBOTICS_FAMILIES = ("Fetch", "Hand", "PointMaze", "AntMaze", "AdroitHand", "FrankaKitchen")


def make_env(
    source: object,
    *,
    env_kwargs: Mapping[str, object] | None = None,
    max_episode_length: int | None = None,
    render_mode: str | None = None,
) -> gymnasium.Env:
    """A gymnasium env from an id, an env, a `GymEnv`, or a function that makes either.

    `env_kwargs` go to the id's constructor or to the function, as does `render_mode` where it is taken.
    `max_episode_length` replaces an id's time limit. That of an env made elsewhere can only be shortened.
    """
    length = checked_episode_length(max_episode_length)
    source = find_maker(source) or source
    arguments = _checked_arguments(env_kwargs)
    rendering = {} if render_mode is None else {"render_mode": render_mode}
    if isinstance(source, str):
        return with_ogbench_goals(_convert_spaces(_make_from_id(source, {**arguments, **rendering}, length)))
    if callable(source):
        source = call_maker(source, arguments, render_mode)
    elif arguments:
        raise UsageError("env_kwargs cannot reach an env that is already made. Give its id or a function.")
    return _shorten(with_ogbench_goals(_convert_spaces(_as_gymnasium(source))), length)


def layers(env: object) -> Iterator[Any]:
    """The env's wrappers from the outermost inwards, and last the env itself. Vector wrappers count too."""
    env = env.to_gymnasium() if hasattr(env, "to_gymnasium") else env
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper | VectorView | Batched):
        yield from layers(env.env)


class VectorView(gymnasium.Env):
    """A single env that is a view of a vector env."""

    env: VectorEnv


def bounded_actions(env: gymnasium.Env | VectorEnv, single: gymnasium.Env | None = None) -> gymnasium.Space:
    """The action space; or, as `ClipAction` declares an unbounded one, that which it clips to.

    For a vector env it is that of one env, of which `single` may be an example.
    """
    stack = [*layers(env), *(layer for layer in layers(single) if single and type(layer) is not gymnasium.Wrapper)]
    spaces = [layer.single_action_space if isinstance(layer, VectorEnv) else layer.action_space for layer in stack]
    for depth, layer in enumerate(stack):
        if spaces[depth] is not spaces[0] and spaces[depth] != spaces[0]:
            break
        if isinstance(layer, ClipAction | vector.ClipAction):
            return bounded_actions(layer.env, single)
    return spaces[0]


def find_attribute(env: object, name: str) -> Any:
    """The attribute of the outermost layer that has it, or None."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def episode_limit(env: object) -> int | None:
    """The most steps that an episode can take, or None if the env declares no limit."""
    limits: list[int | None] = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    limits += [layer.max_episode_length for layer in layers(env) if isinstance(layer, Task)]
    if any(isinstance(layer, VectorView) for layer in layers(env)):
        limits += map(declared_limit, layers(env))
    return min((limit for limit in limits if limit is not None), default=None)


def _make_from_id(env_id: str, arguments: Mapping[str, object], length: int | None) -> gymnasium.Env:
    # gymnasium's own checker is left out: it slows every step, and ours says more.
    options: dict[str, Any] = {"disable_env_checker": True, **arguments}
    if length is not None:
        options["max_episode_steps"] = length
    registered_id = _find_id(env_id)
    try:
        env = gymnasium.make(registered_id, **options)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise MissingExtraError(f"{env_id} needs a package that is not installed: {error}") from error
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not arguments or isinstance(error, UsageError):
            raise
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise UsageError(f"{env_id} cannot be made with the env_kwargs {list(arguments)}: {cause}") from None
    if length is not None and isinstance(env.unwrapped, Task):
        env.unwrapped.max_episode_length = length
    return env


def _find_id(env_id: str) -> str:
    """The registered id that is meant, after importing whichever package registers it."""
    module, _, env_id = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ModuleNotFoundError, TypeError) as error:  # The latter is for a name that starts with a dot.
            raise UsageError(f"The env id names the module {module!r}, but: {error}.") from error
    for suite in SUITES:
        if env_id not in gymnasium.registry and importlib.util.find_spec(suite):
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                importlib.import_module(suite)
    if env_id in gymnasium.registry:
        return env_id
    if env_id.startswith(ROBOTICS_FAMILIES):
        require("gymnasium_robotics", "robotics")
    if env_id.removeprefix("visual-").startswith(OGBENCH_FAMILIES):
        require("ogbench", "ogbench")
    raise UsageError(f"Unknown env id {env_id!r}. Did you mean {_nearest_id(env_id)!r}?")


def _nearest_id(env_id: str) -> str:
    """The newest version of the env with the nearest name."""
    by_age = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {spec.name.lower(): spec.id for spec in by_age}
    name = env_id.lower().rpartition("/")[2].rsplit("-v", 1)[0]
    return newest[difflib.get_close_matches(name, newest, n=1, cutoff=0)[0]]


def _checked_arguments(env_kwargs: Mapping[str, object] | None) -> dict[str, object]:
    if not isinstance(env_kwargs, Mapping | None):
        raise UsageError(f"env_kwargs must be a dict of the env's arguments, not {env_kwargs!r}.")
    return dict(env_kwargs or {})


def call_maker(maker: Callable, env_kwargs: Mapping[str, object] | None, render_mode: str | None = None) -> object:
    accepted, arguments = signature(maker), _checked_arguments(env_kwargs)
    if render_mode is not None and "render_mode" in accepted.parameters:
        arguments["render_mode"] = render_mode
    try:
        accepted.bind(**arguments)
    except TypeError as error:
        raise UsageError(
            f"The function that makes the env cannot be called with the env_kwargs {list(arguments)}: {error}."
        ) from None
    return maker(**arguments)


def _as_gymnasium(source: object) -> gymnasium.Env:
    env = next(layers(source))
    if isinstance(env, VectorEnv):
        raise UsageError("One env is needed here, not a vector env. Give its id or a function that makes one.")
    if not isinstance(env, gymnasium.Env):
        advice = f" {GYMNASIUM_STYLE}" if hasattr(env, "step") and hasattr(env, "reset") else ""
        raise UsageError(
            f"Expected an env id, a gymnasium env or a function that makes one, but got {source!r:.80}.{advice}"
        )
    return env


def _convert_spaces(env: gymnasium.Env) -> gymnasium.Env:
    """The env itself, or a wrapper with gymnasium's spaces if it declares akro's, and the bounds that it clips to."""
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if hasattr(space, "sample") and not isinstance(space, gymnasium.Space):
            env = gymnasium.Wrapper(env)
            setattr(env, name, from_gym(space))
    clips = any(isinstance(layer, ClipAction) for layer in layers(env))
    if clips and (bounded := bounded_actions(env)) is not env.action_space:
        env = gymnasium.Wrapper(env)
        env.action_space = bounded
    return env


def _shorten(env: gymnasium.Env, length: int | None) -> gymnasium.Env:
    limit = episode_limit(env)
    if length is None or length == limit:
        return env
    if limit is not None and length > limit:
        raise UsageError(
            f"max_episode_length is {length}, but the env was made with a limit of {limit} steps, which "
            "cannot be lengthened. Give its id instead, or make it with the longer limit."
        )
    return TimeLimit(env, length)
