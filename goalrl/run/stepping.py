"""Steps a list of envs, or a gymnasium vector env, and seeds their resets."""

import copy
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from goalrl.rows import ACTION, Batch, from_columns
from goalrl.run.layout import Outcome


def training_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone. It is at least 2**31: lower ones are for evaluation."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=4).digest()
    return 2**31 | int.from_bytes(digest, "little")


class ResetSeeds:
    """The seed of each env's next episode. A slot is an env's place in its driver; an index, in the run."""

    def __init__(self, seed: int, indices: range, episodes: Mapping[int, int]) -> None:
        self._seed = seed
        self._indices = indices
        self._episodes = [episodes.get(index, 0) for index in indices]

    def next(self, slot: int) -> int:
        self._episodes[slot] += 1
        return training_seed(self._seed, self._indices[slot], self._episodes[slot] - 1)


class EnvList:
    """Steps envs in turn. An env whose episode has ended spends the next round on its reset."""

    def __init__(self, envs: list[Any], seeds: ResetSeeds) -> None:
        self._envs = envs
        self._seeds = seeds
        self._action_space = envs[0].action_space
        self._ended = [False] * len(envs)

    def reset(self) -> list[Outcome]:
        return [self._reset(slot) for slot in range(len(self._envs))]

    def step(self, actions: Batch) -> tuple[list[Outcome], dict[int, Outcome]]:
        """Each env's next outcome. The second part, as in `Vectorised.step`, is always empty."""
        outcomes = []
        for slot, env in enumerate(self._envs):
            if self._ended[slot]:
                outcome = self._reset(slot)
            else:
                columns = {key: column[slot].copy() for key, column in actions.items()}
                outcome = Outcome(*env.step(from_columns(self._action_space, columns, ACTION)))
            self._ended[slot] = outcome.terminated or outcome.truncated
            outcomes.append(outcome)
        return outcomes, {}

    def _reset(self, slot: int) -> Outcome:
        return Outcome.of_reset(*self._envs[slot].reset(seed=self._seeds.next(slot)))


class Vectorised:
    """Steps a vector env so that its autoreset mode makes no difference to the episodes.

    An autoreset takes no seed, so finished envs are reset by mask at once. Vector wrappers and natively
    vectorised envs often refuse or ignore a mask: those are seeded at the start, then reset by themselves.
    """

    def __init__(self, env: VectorEnv, seeds: ResetSeeds) -> None:
        self._env = env
        self._seeds = seeds
        # The attribute comes first, since vector envs of one env class may share their metadata.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._takes_seed_list = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._resets_by_mask = self._mode is AutoresetMode.DISABLED or (self._takes_seed_list and env is env.unwrapped)
        self._resetting: list[int] = []

    def reset(self) -> list[Outcome]:
        seeds: Any = [self._seeds.next(slot) for slot in range(self._env.num_envs)]
        results = self._split(*self._env.reset(seed=seeds if self._takes_seed_list else seeds[0]))
        return [Outcome.of_reset(*result) for result in results]

    def step(self, actions: Batch) -> tuple[list[Outcome], dict[int, Outcome]]:
        """Each env's next outcome and, by slot, the final outcomes that a reset has already replaced."""
        columns = {key: column.copy() for key, column in actions.items()}
        action = from_columns(self._env.single_action_space, columns, ACTION)
        observations, rewards, terminated, truncated, infos = self._env.step(action)
        outcomes = [
            Outcome(observation, rewards[slot], terminated[slot], truncated[slot], info)
            for slot, (observation, info) in enumerate(self._split(observations, infos))
        ]
        for slot in self._resetting:
            outcomes[slot] = Outcome.of_reset(outcomes[slot].observation, outcomes[slot].info)
        ended = np.flatnonzero(np.logical_or(terminated, truncated)).tolist()
        if self._mode is AutoresetMode.NEXT_STEP and not self._resets_by_mask:
            self._resetting = ended
            return outcomes, {}
        finals = {slot: outcomes[slot] for slot in ended}
        if self._mode is AutoresetMode.SAME_STEP:
            for slot, outcome in finals.items():
                info = dict(outcome.info)
                final = {"observation": info.pop("final_obs"), "info": info.pop("final_info", {})}
                finals[slot] = outcome._replace(**final)
                outcomes[slot] = Outcome.of_reset(outcome.observation, info)
        if ended and self._resets_by_mask:
            results = self._reset_some(ended)
            for slot in ended:
                outcomes[slot] = Outcome.of_reset(*results[slot])
        return outcomes, finals

    def _reset_some(self, slots: list[int]) -> list[tuple[Any, dict[str, Any]]]:
        mask = np.isin(np.arange(self._env.num_envs), slots)
        seeds: Any = [self._seeds.next(slot) if chosen else None for slot, chosen in enumerate(mask)]
        seed = seeds if self._takes_seed_list else None
        return self._split(*self._env.reset(seed=seed, options={"reset_mask": mask}))

    def _split(self, observations: Any, infos: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        # With copy=False, a reset would overwrite the final observations in place.
        singles = iterate(self._env.observation_space, copy.deepcopy(observations))
        return [(single, _single_info(infos, slot)) for slot, single in enumerate(singles)]


def _single_info(infos: dict[str, Any], slot: int) -> dict[str, Any]:
    """One env's part of a vector env's info, in which `_key` says which envs gave `key`."""
    info = {}
    for key, value in infos.items():
        mask = infos.get(f"_{key}")
        is_mask = str(key).startswith("_") and key[1:] in infos
        if is_mask or (mask is not None and not mask[slot]):
            continue
        if isinstance(value, dict):
            info[key] = _single_info(value, slot)
        else:
            info[key] = value[slot] if isinstance(value, np.ndarray | list) else value
    return info
