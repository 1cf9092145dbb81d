"""Playing episodes without learning, and what came of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import gymnasium
import numpy as np

from goalrl.envs.instances.making import episode_limit
from goalrl.errors import UsageError
from goalrl.goals.fields import DESIRED
from goalrl.goals.success import EpisodeSuccess
from goalrl.settings import checked
from goalrl.spaces.base import as_numbers
from goalrl.spaces.reading import EnvResult, copied, reset_env, step_env

LONGEST_EPISODE = 10_000
"""In an env that declares no time limit."""
MOST_EPISODES = 1_000_000


class EndlessEpisodeError(UsageError):
    """An episode outlasted `LONGEST_EPISODE`."""

    def __str__(self) -> str:
        return (
            f"The env declares no time limit, and an episode has not ended after {LONGEST_EPISODE:,} steps. "
            "Set max_episode_length to the number of steps after which it is to be judged."
        )


class Acting(Protocol):
    """A policy. If it has `reset()`, that is called before each episode."""

    def get_action(self, observation: object, /, *, deterministic: bool) -> tuple[object, object]: ...


class FunctionPolicy:
    """A function from an observation to an action, as a policy."""

    def __init__(self, function: Callable[[object], object], action_space: gymnasium.Space) -> None:
        self._function, self._space = function, action_space

    def reset(self) -> None:
        getattr(self._function, "reset", lambda: None)()

    def get_action(self, observation: object, /, *, deterministic: bool) -> tuple[object, object]:
        action = self._function(observation)
        if not isinstance(self._space, gymnasium.spaces.Box):
            return action, {}
        try:  # An env would broadcast an action of another size, and not say so.
            numbers = np.asarray_chkfinite(as_numbers(action, "action"))
            return numbers.astype(self._space.dtype, casting="same_kind").reshape(self._space.shape), {}
        except (TypeError, ValueError):
            raise UsageError(f"The function must give an action of {self._space}, not {action!r:.80}.") from None


@dataclass(frozen=True, kw_only=True, eq=False)
class EpisodeResult:
    """`success` is as `EpisodeSuccess` tells it, `goal` is the first `desired_goal`, and `info` is the last step's.

    Both successes are None if the env gave no flag, and `goal` is None if it has no goals.
    """

    success: bool | None
    any_success: bool | None
    episode_return: float
    length: int
    seed: int
    goal: Any
    info: dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """Means over episodes. Both rates are None if the env has no success flag."""

    # The episodes stand outside the fields, so that `vars` and `asdict` give plain figures for a log or JSON.
    __slots__ = ("__dict__", "__weakref__", "_results", "_tasks")

    success_rate: float | None
    any_success_rate: float | None
    mean_return: float
    mean_length: float
    episodes: int

    @classmethod
    def of(cls, results: Sequence[EpisodeResult], tasks: int = 1) -> Self:
        """The episodes took `tasks` goals or options in turn. Each of these counts the same, however often it came."""
        turns = np.arange(len(results)) % tasks
        weights = 1 / np.bincount(turns)[turns] if len(results) % tasks else None

        def mean(name: str) -> float:
            return float(np.average([getattr(result, name) or 0 for result in results], weights=weights))

        flagged = any(result.any_success is not None for result in results)
        evaluation = cls(
            success_rate=mean("success") if flagged else None,
            any_success_rate=mean("any_success") if flagged else None,
            mean_return=mean("episode_return"),
            mean_length=mean("length"),
            episodes=len(results),
        )
        object.__setattr__(evaluation, "_results", tuple(results))
        object.__setattr__(evaluation, "_tasks", tasks)
        return evaluation

    @property
    def results(self) -> tuple[EpisodeResult, ...]:
        """One for each episode, in the order of play."""
        return getattr(self, "_results", ())

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        if not self.results:
            return type(self), tuple(vars(self).values())
        return self.of, (self.results, self._tasks)  # type: ignore[attr-defined]


def episode_seeds(seed: int, episodes: int) -> list[int]:
    """All under 2**31, where training's begin."""
    episodes, seed = checked("episodes", episodes, int, low=1, high=MOST_EPISODES), checked("seed", seed, int)
    return np.random.default_rng(seed).integers(2**31, size=episodes).tolist()


def play_episode(
    policy: Acting, env: gymnasium.Env, seed: int, options: dict[str, object] | None = None
) -> EpisodeResult:
    observation = reset_env(env, seed, options).observation
    goal = copied(observation.get(DESIRED)) if isinstance(observation, Mapping) else None
    outcome, total, length = EpisodeSuccess(observation), 0.0, 0
    for step in _steps(policy, env, observation):
        outcome.add(step.observation, step.info, step.terminated)
        total, length = total + step.reward, length + 1
    return EpisodeResult(
        success=outcome.success,
        any_success=outcome.any_success,
        episode_return=total,
        length=length,
        seed=seed,
        goal=goal,
        info=copied(step.info),
    )


def play(policy: Acting, env: gymnasium.Env, seed: int) -> Iterator[tuple[float, dict[str, object]]]:
    """The reward and the info of each step of one episode."""
    return ((step.reward, step.info) for step in _steps(policy, env, reset_env(env, seed).observation))


def _steps(policy: Acting, env: gymnasium.Env, observation: object) -> Iterator[EnvResult]:
    getattr(policy, "reset", lambda: None)()
    limit = episode_limit(env)
    for _ in range(limit or LONGEST_EPISODE):
        step = step_env(env, policy.get_action(observation, deterministic=True)[0])
        yield step
        if step.ended:
            return
        observation = step.observation
    if limit is None:
        raise EndlessEpisodeError
