"""Reading a gymnasium vector env as the results of its single envs."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from goalrl.errors import UsageError
from goalrl.spaces.reading import EnvResult, read_reset, read_step

_TRIES_TO_SETTLE = 10


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # The attribute comes first, since vector envs of one env class may share their metadata.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def insists_on_autoreset(env: VectorEnv) -> bool:
    """Without shared memory, gymnasium resets an env on the step after its ending even if it was reset meanwhile."""
    inner = env.unwrapped
    lacks_memory = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
    return lacks_memory and autoreset_mode(env) is AutoresetMode.NEXT_STEP


def reset_vector(env: VectorEnv, seed: int | Sequence[int | None] | None, slots: Sequence[int] = ()) -> list[EnvResult]:
    """Reset all envs, or only those in `slots`."""
    options = {"options": {"reset_mask": np.isin(np.arange(env.num_envs), slots)}} if slots else {}
    if not slots and insists_on_autoreset(env):
        _settle(env.unwrapped)
    observations, infos = env.reset(seed=seed, **options)  # type: ignore[arg-type]
    return [read_reset(given) for given in zip(*_split(env, observations, infos), strict=True)]


def step_vector(env: VectorEnv, actions: object) -> list[EnvResult]:
    try:
        observations, rewards, terminated, truncated, infos = env.step(actions)
    except ValueError as error:
        if "setting an array element with a sequence" in str(error):
            advice = "gymnasium's vector envs need each reward as a float, and each flag as a bool."
            raise UsageError(f"The vector env's step failed: {error} {advice}") from error
        raise
    singles, single_infos = _split(env, observations, infos)
    return [read_step(given) for given in zip(singles, rewards, terminated, truncated, single_infos, strict=True)]


def part_final(result: EnvResult) -> tuple[EnvResult, EnvResult]:
    """The ending, and the start of the next episode, which a same-step autoreset gives as one result."""
    info = dict(result.info)
    final = read_step((info.pop("final_obs"), *result[1:4], info.pop("final_info", {})))
    return final, read_reset((result.observation, info))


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
