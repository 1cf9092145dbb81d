"""Playing an episode in each env of a vector env at once."""

from collections.abc import Iterator, Sequence

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import TimeLimit

from goalrl.envs.instances.instances import OneSlot
from goalrl.envs.instances.making import episode_limit, layers
from goalrl.evaluation.episodes import LONGEST_EPISODE, Acting, EndlessEpisodeError, EpisodeResult, play_episode
from goalrl.goals.fields import DESIRED
from goalrl.goals.success import Outcomes, success_signs
from goalrl.networks.policy import Policy
from goalrl.rows import from_columns, observation_name
from goalrl.spaces.vectors import VectorResult, autoreset_mode, reset_vector, step_vector


def vector_behind(policy: object, env: gymnasium.Env) -> VectorEnv | None:
    """The vector env of which `env` is a plain slot, if the policy can act in all of them at once."""
    view = next(layer for layer in layers(env) if not isinstance(layer, TimeLimit))
    return view.env if isinstance(view, OneSlot) and isinstance(policy, Policy) else None


def play_episodes(policy: Acting, env: gymnasium.Env, seeds: Sequence[int]) -> Iterator[EpisodeResult]:
    """One for each seed. Those that a vector env plays together share the first of theirs."""
    if not isinstance(policy, Policy) or (vector := vector_behind(policy, env)) is None:
        yield from (play_episode(policy, env, seed) for seed in seeds)
        return
    for first in range(0, len(seeds), vector.num_envs):
        yield from _play(policy, vector, seeds[first], min(len(seeds) - first, vector.num_envs), episode_limit(env))


def _play(policy: Policy, env: VectorEnv, seed: int, count: int, limit: int | None) -> list[EpisodeResult]:
    """The first episode of each of the first `count` envs. To take the quickest would favour successes."""
    mode, space = autoreset_mode(env), env.single_observation_space
    result = start = reset_vector(env, seed)
    is_playing, returns, outcomes = np.arange(env.num_envs) < count, np.zeros(env.num_envs), Outcomes()
    outcomes.begin(np.arange(env.num_envs), _goals(start))
    finished: dict[int, EpisodeResult] = {}

    def follow(steps: VectorResult, envs: np.ndarray, is_late: bool) -> None:
        returns[envs] += steps.reward
        outcomes.add(envs, _goals(steps), success_signs(steps.infos))
        for row in np.flatnonzero(steps.ended | is_late).tolist():
            slot, is_playing[envs[row]] = int(envs[row]), False
            is_flagged, success, any_success = outcomes.of(slot, steps.terminated[row])
            seen = start.single(space, slot).observation
            finished[slot] = EpisodeResult(
                success=bool(success) if is_flagged else None,
                any_success=bool(any_success) if is_flagged else None,
                episode_return=float(returns[slot]),
                length=int(outcomes.lengths[slot]),
                seed=seed,
                goal=seen.get(DESIRED) if isinstance(seen, dict) else None,
                info=steps.infos[row],
            )

    policy.reset()
    for length in range(1, (limit or LONGEST_EPISODE) + 1):
        before = result.observation
        actions, _ = policy.get_actions(from_columns(space, before, observation_name(space)), deterministic=True)
        result = step_vector(env, actions)
        if (going_on := is_playing & ~result.ended).any():
            follow(result.take(going_on), np.flatnonzero(going_on), length == limit)
        if (ending := is_playing & result.ended).any():
            endings = result.parted(before)[0] if mode is AutoresetMode.SAME_STEP else result.take(result.ended)
            follow(endings.take(ending[result.ended]), np.flatnonzero(ending), False)
        if not is_playing.any():
            return [finished[slot] for slot in range(count)]
        if mode is AutoresetMode.DISABLED and result.ended.any():
            reset_vector(env, None, result.ended)
    raise EndlessEpisodeError


def _goals(result: VectorResult) -> list[np.ndarray]:
    return [column for name, column in result.observation.items() if name.partition("/")[0] == DESIRED]
