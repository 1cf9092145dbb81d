"""Random play that records what comes out of an env, and what goes into each of its wrappers."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from goalrl.errors import UsageError
from goalrl.rows import from_columns, observation_name
from goalrl.spaces.batching import batch_columns
from goalrl.spec import EnvSpec


class Outcome(NamedTuple):
    """What one layer of an env gave for a step."""

    observation: Any
    reward: Any


class Played(NamedTuple):
    """One step, with its observations in the space's dtypes, as a buffer would hold them."""

    before: Any
    after: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    outcomes: dict[int, Outcome]
    """By depth: 0 is what the whole env gave, and `depth + 1` is what went into wrapper `depth`."""


class Player:
    """Plays an env, watching `wrappers` (outermost first). Raises `UsageError` on unusable values."""

    def __init__(self, env: gymnasium.Env, spec: EnvSpec, seed: int, wrappers: list[Any]) -> None:
        self._env = env
        self._space = spec.observation_space
        self._seed = seed
        self._wrappers = wrappers
        self._actions = copy.deepcopy(spec.action_space)
        self._actions.seed(seed)

    def reset(self, episode: int = 0) -> Any:
        result = self._env.reset(seed=self._seed + episode)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise UsageError("reset must return (observation, info), with a dict as info, as gymnasium asks.")
        return self._checked(result[0], "reset")

    def play(self, episodes: int, longest: int) -> list[Played]:
        return [step for episode in range(episodes) for step in self._episode(episode, longest)]

    def play_steps(self, count: int) -> list[Played]:
        steps: list[Played] = []
        while len(steps) < count:
            steps += self._episode(len(steps), count - len(steps))
        return steps

    def step_paying(self, reward: float) -> Played:
        """Take one step in which the env under the watched wrappers pretends to pay `reward`."""
        before = self.reset()
        with _intercepting(self._wrappers[-1].env, lambda result: (result[0], reward, *result[2:])):
            return self._step(before, 1)

    def _episode(self, episode: int, longest: int) -> Iterator[Played]:
        observation = self.reset(episode)
        for number in range(1, longest + 1):
            step = self._step(observation, number)
            yield step
            if step.terminated or step.truncated:
                return
            observation = step.after

    def _step(self, before: Any, number: int) -> Played:
        outcomes: dict[int, Outcome] = {}

        def record(depth: int) -> Callable[[Any], Any]:
            def keep(result: Any) -> Any:
                outcomes[depth] = Outcome(*copy.deepcopy(result[:2]))
                return result

            return keep

        with contextlib.ExitStack() as stack:
            for depth, wrapper in enumerate(self._wrappers):
                stack.enter_context(_intercepting(wrapper.env, record(depth + 1)))
            result = self._env.step(self._actions.sample())
        if not isinstance(result, tuple) or len(result) != 5 or not isinstance(result[4], dict):
            raise UsageError("step must return (observation, reward, terminated, truncated, info).")
        observation, reward, terminated, truncated, info = record(0)(result)
        after = self._checked(observation, f"step {number}")
        if np.size(reward) != 1 or not np.isfinite(reward := np.asarray(reward, float).item()):
            raise UsageError(f"The reward of step {number} is {reward}. It must be one finite number.")
        return Played(before, after, reward, bool(terminated), bool(truncated), _snapshot(info), outcomes)

    def _checked(self, observation: Any, moment: str) -> Any:
        name = observation_name(self._space)
        try:
            self._space.flatten(observation)
            columns = batch_columns(self._space, [observation], name)
        except UsageError as error:
            raise UsageError(f"The observation from {moment} does not fit observation_space. {error}") from None
        for key, column in columns.items():
            if not np.isfinite(column).all():
                raise UsageError(f"{key!r} holds NaN or infinity after {moment}. It must stay finite.")
        return from_columns(self._space, {key: column[0] for key, column in columns.items()}, name)


@contextlib.contextmanager
def _intercepting(env: Any, change: Callable[[Any], Any]) -> Iterator[None]:
    """Pass the results of this one object's `step` through `change` for a while."""
    step, was_own = env.step, "step" in vars(env)
    env.step = lambda *arguments, **options: change(step(*arguments, **options))
    try:
        yield
    finally:
        if was_own:
            env.step = step
        else:
            del env.step


def _snapshot(value: Any) -> Any:
    """Copy the arrays and lists in an info, which envs reuse, but not the simulators that some put there."""
    if isinstance(value, dict):
        return {key: _snapshot(part) for key, part in value.items()}
    return copy.copy(value) if isinstance(value, np.ndarray | list) else value


def alike(first: Any, second: Any) -> bool:
    """Whether two nested values are equal but for float32's rounding."""
    if isinstance(first, dict) or isinstance(second, dict):
        same_keys = isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys()
        return same_keys and all(alike(first[key], second[key]) for key in first)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(alike, first, second))
    first, second = np.ravel(first), np.ravel(second)
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=1e-6)
