"""Reading a gymnasium vector env as the results of its single envs."""

import copy
import weakref
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from goalrl.errors import UsageError
from goalrl.spaces.reading import EnvResult, copied, read_reset, read_step
from goalrl.trees import leaves

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation", "terminal_obs")
"""Under which an env that resets within the step gives the last observation, by the custom of various libraries."""
_TRIES_TO_SETTLE = 10
_ENDINGS_TO_WATCH, _MOST_ROUNDS_TO_WATCH = 8, 2000
_WATCHED = weakref.WeakKeyDictionary[VectorEnv, AutoresetMode]()


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """An env that declares none is played once to find out, so ask before a reset."""
    # The attribute comes first, since vector envs of one env class may share their metadata.
    inner = env.unwrapped
    if (declared := getattr(inner, "autoreset_mode", env.metadata.get("autoreset_mode"))) is not None:
        return AutoresetMode(declared)
    if inner not in _WATCHED:
        _WATCHED[inner] = AutoresetMode.SAME_STEP if _resets_within_step(env) else AutoresetMode.NEXT_STEP
    return _WATCHED[inner]


def _resets_within_step(env: VectorEnv) -> bool:
    """By random play: a step that only resets pays nothing, and a reset moves an observation more than a step does."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    before = middle = [read_reset(given) for given in zip(*_split(env, *env.reset(seed=0)), strict=True)]
    shares: list[float] = []
    for _ in range(_MOST_ROUNDS_TO_WATCH):
        after = step_vector(env, actions.sample())
        for steps in zip(before, middle, after, strict=True):
            if steps[1].ended:
                if steps[2].reward or steps[2].ended or _final_key(steps[1].info):
                    return True
                values = [np.concatenate([np.ravel(leaf) for leaf in leaves(copied(s.observation))]) for s in steps]
                ending, following = np.abs(np.diff(np.array(values, float), axis=0))
                if (moved := ending + following > 0).any():
                    shares.append(np.mean(ending[moved] / (ending + following)[moved]))
        if len(shares) >= _ENDINGS_TO_WATCH:
            break
        before, middle = middle, after
    return sum(shares) > len(shares) / 2


def insists_on_autoreset(env: VectorEnv) -> bool:
    """Without shared memory, gymnasium resets an env on the step after its ending even if it was reset meanwhile."""
    inner = env.unwrapped
    lacks_memory = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
    return lacks_memory and autoreset_mode(env) is AutoresetMode.NEXT_STEP


def reset_vector(
    env: VectorEnv, seed: int | Sequence[int | None] | None, slots: Sequence[int] = (), options: dict | None = None
) -> list[EnvResult]:
    """Reset all envs, or only those in `slots`."""
    options = {"reset_mask": np.isin(np.arange(env.num_envs), slots)} if slots else options
    if not slots and insists_on_autoreset(env):
        _settle(env.unwrapped)
    observations, infos = env.reset(seed=seed, **({} if options is None else {"options": options}))  # type: ignore[arg-type]
    return [read_reset(given) for given in zip(*_split(env, observations, infos), strict=True)]


def step_vector(env: VectorEnv, actions: object) -> list[EnvResult]:
    try:
        observations, rewards, terminated, truncated, infos = env.step(actions)
    except ValueError as error:
        if "setting an array element with a sequence" in str(error):
            advice = "gymnasium's vector envs need each reward as a float, and each flag as a bool."
            raise UsageError(f"The vector env's step failed: {error} {advice}") from error
        raise
    finals: dict[int, object] = {}
    if isinstance(infos, Mapping) and (key := _final_key(infos)):
        ended = [slot for slot in range(env.num_envs) if terminated[slot] or truncated[slot]]
        finals = _final_observations(env, infos[key], ended) if ended else {}
        infos = {name: value for name, value in infos.items() if name not in (key, f"_{key}")}
    singles, single_infos = _split(env, observations, infos)
    results = [read_step(given) for given in zip(singles, rewards, terminated, truncated, single_infos, strict=True)]
    for slot, final in finals.items():
        results[slot].info[FINAL_KEYS[0]] = final
    return results


def part_final(result: EnvResult) -> tuple[EnvResult, EnvResult]:
    """The ending, and the start of the next episode, which a same-step autoreset gives as one result.

    The ending's observation is None if the env has not kept it.
    """
    info = dict(result.info)
    observation = info.pop(key) if (key := _final_key(info)) else None
    ending, start = (info, {}) if (final := info.pop("final_info", None)) is None else (final, info)
    return read_step((observation, *result[1:4], ending)), read_reset((result.observation, start))


def _final_key(info: Mapping[str, object]) -> str | None:
    return next((key for key in FINAL_KEYS if info.get(key) is not None), None)


def _final_observations(env: VectorEnv, given: object, ended: list[int]) -> dict[int, object]:
    """By slot, from a batch or a list, of all envs or only of those that have ended."""
    is_listed = isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype == object)
    listed = list(given if is_listed else iterate(env.observation_space, copied(given)))  # type: ignore[call-overload]
    if len(listed) not in (env.num_envs, len(ended)):
        raise UsageError(
            f"The vector env gave {len(listed)} final observations. Give one for each of its {env.num_envs} envs, "
            f"or for each of the {len(ended)} that ended."
        )
    return {slot: listed[slot if len(listed) == env.num_envs else rank] for rank, slot in enumerate(ended)}


def _settle(env: VectorEnv) -> None:
    """Step until no autoreset is pending from earlier use, since it would pass for an episode's first step."""
    env.reset()
    for _ in range(_TRIES_TO_SETTLE):
        if not any(result.ended for result in step_vector(env, env.action_space.sample())):
            return


def _split(env: VectorEnv, observations: object, infos: object) -> tuple[list[object], Sequence[object]]:
    # With copy=False, a reset would overwrite the final observations in place.
    singles = list(iterate(env.observation_space, copy.deepcopy(observations)))
    if isinstance(infos, Mapping):
        return singles, [_single_info(infos, slot) for slot in range(env.num_envs)]
    return singles, infos if isinstance(infos, Sequence) else [infos] * env.num_envs


def _single_info(infos: Mapping, slot: int) -> dict[str, object]:
    """One env's part of a vector env's info, in which `_key` says which envs gave `key`."""
    info: dict[str, object] = {}
    for key, value in infos.items():
        mask = infos.get(f"_{key}")
        is_mask = str(key).startswith("_") and key[1:] in infos
        if is_mask or (mask is not None and not mask[slot]):
            continue
        if isinstance(value, dict):
            info[key] = _single_info(value, slot)
        else:
            info[key] = value[slot] if isinstance(value, list) or getattr(value, "shape", None) else value
    return info
