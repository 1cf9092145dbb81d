"""Playing episodes without learning, and what came of them."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import gymnasium
import numpy as np

from goalrl.envs.making import episode_limit
from goalrl.errors import UsageError
from goalrl.goals.fields import DESIRED, read_success
from goalrl.settings import checked
from goalrl.spaces.base import as_numbers
from goalrl.spaces.reading import reset_env, step_env
from goalrl.trees import map_leaves

EPISODE_CAP = 1000
"""Steps after which an episode is cut, in an env that declares no time limit."""
MOST_EPISODES = 1_000_000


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
    """`success` is at the last step, `goal` is the first `desired_goal`, and `info` is the last step's.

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
    """`success_rate` is at each episode's last step. Both rates are None if the env has no success flag."""

    # The episodes stand outside the fields, so that `vars` and `asdict` give plain figures for a log or JSON.
    __slots__ = ("__dict__", "__weakref__", "_results")

    success_rate: float | None
    any_success_rate: float | None
    mean_return: float
    mean_length: float
    episodes: int

    @classmethod
    def of(cls, results: Sequence[EpisodeResult]) -> Self:
        flagged = any(result.any_success is not None for result in results)
        evaluation = cls(
            success_rate=float(np.mean([bool(result.success) for result in results])) if flagged else None,
            any_success_rate=float(np.mean([bool(result.any_success) for result in results])) if flagged else None,
            mean_return=float(np.mean([result.episode_return for result in results])),
            mean_length=float(np.mean([result.length for result in results])),
            episodes=len(results),
        )
        object.__setattr__(evaluation, "_results", tuple(results))
        return evaluation

    @property
    def results(self) -> tuple[EpisodeResult, ...]:
        """One for each episode, in the order of play."""
        return getattr(self, "_results", ())

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        return (self.of, (self.results,)) if self.results else (type(self), tuple(vars(self).values()))


def episode_seeds(seed: int, episodes: int) -> list[int]:
    """All under 2**31, where training's begin."""
    episodes, seed = checked("episodes", episodes, int, low=1, high=MOST_EPISODES), checked("seed", seed, int)
    return np.random.default_rng(seed).integers(2**31, size=episodes).tolist()


def play_episode(
    policy: Acting, env: gymnasium.Env, seed: int, options: dict[str, object] | None = None
) -> EpisodeResult:
    observation, *_, info, _ = reset_env(env, seed, options)
    goal = _snapshot(observation.get(DESIRED)) if isinstance(observation, Mapping) else None
    total, flags = 0.0, []
    for reward, info in _steps(policy, env, observation):
        total += reward
        flags.append(read_success(info))
    flagged = any(flag is not None for flag in flags)
    return EpisodeResult(
        success=bool(flags[-1]) if flagged else None,
        any_success=any(flags) if flagged else None,
        episode_return=total,
        length=len(flags),
        seed=seed,
        goal=goal,
        info={key: _snapshot(value) for key, value in info.items()},
    )


def play(policy: Acting, env: gymnasium.Env, seed: int) -> Iterator[tuple[float, dict[str, object]]]:
    """The reward and the info of each step of one episode."""
    return _steps(policy, env, reset_env(env, seed).observation)


def _steps(policy: Acting, env: gymnasium.Env, observation: object) -> Iterator[tuple[float, dict[str, object]]]:
    getattr(policy, "reset", lambda: None)()
    limit = episode_limit(env)
    for _ in range(limit or EPISODE_CAP):
        action, _ = policy.get_action(observation, deterministic=True)
        observation, reward, terminated, truncated, info, _ = step_env(env, action)
        yield reward, info
        if terminated or truncated:
            return
    if limit is None:
        warnings.warn(
            f"The env has no time limit, so evaluation cut an episode at {EPISODE_CAP} steps. "
            "Set max_episode_length to choose another.",
            stacklevel=1,
        )


def _snapshot(value: object) -> object:
    """An env may write into the arrays that it gave out."""
    return map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, value)
