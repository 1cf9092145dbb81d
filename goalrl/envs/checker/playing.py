"""Random play that records what comes out of an env, and what goes into each of its wrappers."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper

from goalrl.errors import UsageError
from goalrl.rows import from_columns, observation_name
from goalrl.spaces import from_gym
from goalrl.spaces.reading import EnvResult, RowReader, copied, reset_env, step_env
from goalrl.trees import leaves, map_leaves

Wrapper = gymnasium.Wrapper | VectorWrapper


class Played(NamedTuple):
    """One step, with its observations in the space's dtypes, as a buffer would hold them."""

    episode: int
    number: int
    before: Any
    action: object
    after: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, object]
    passed: dict[int, tuple]
    """An observation and a reward by depth: wrapper `depth` took in those at `depth + 1`, and gave those at `depth`."""


class Player:
    """Plays an env, watching `wrappers` (outermost first). Raises `UsageError` on unusable values."""

    def __init__(self, env: gymnasium.Env, seed: int, wrappers: Sequence[Wrapper]) -> None:
        self.env, self.wrappers = env, wrappers
        self._space = from_gym(env.observation_space)
        self._reader = RowReader(self._space)
        self._seed = seed
        self._actions = copy.deepcopy(env.action_space)
        self._actions.seed(seed)

    def reset(self, episode: int = 0) -> Any:
        return self._observation(reset_env(self.env, self._seed + episode), 0)

    def play(self, episodes: int, longest: int) -> list[Played]:
        return [step for episode in range(episodes) for step in self._episode(episode, longest)]

    def play_steps(self, count: int) -> list[Played]:
        steps: list[Played] = []
        while len(steps) < count:
            steps += self._episode(len(steps), count - len(steps))
        return steps

    def replay(self, steps: Sequence[Played]) -> Iterator[Played]:
        """Take the same actions from the same seeds, for as long as the episodes are as long as they were."""
        again = None
        for step in steps:
            if again and step.number > 1 and (again.terminated or again.truncated):
                return
            before = again.after if again and step.number > 1 else self.reset(step.episode)
            yield (again := self._step(step.episode, step.number, before, step.action))

    def follow(self, observation: object, actions: Iterable[object], episode: int = 0) -> Iterator[Played]:
        """Take these actions from where the env stands, until the episode ends."""
        for number, action in enumerate(actions, 1):
            yield (step := self._step(episode, number, observation, action))
            if step.terminated or step.truncated:
                return
            observation = step.after

    def step_paying(self, reward: float) -> Played:
        """Take one step in which the env under the watched wrappers pretends to pay `reward`."""
        before, inner = self.reset(), self.wrappers[-1].env
        paid = reward if isinstance(inner, gymnasium.Env) else np.full(inner.num_envs, reward)
        with _intercepting(inner, lambda result: (result[0], paid, *result[2:])):
            return self._step(0, 1, before, self._actions.sample())

    def _episode(self, episode: int, longest: int) -> Iterator[Played]:
        return self.follow(self.reset(episode), (self._actions.sample() for _ in range(longest)), episode)

    def _step(self, episode: int, number: int, before: object, action: object) -> Played:
        passed: dict[int, tuple] = {}

        def record(depth: int, result: tuple) -> tuple:
            passed[depth] = copied(tuple(result[:2]))
            return result

        with contextlib.ExitStack() as stack:
            for depth, layer in enumerate([*self.wrappers[:1], *(wrapper.env for wrapper in self.wrappers)]):
                stack.enter_context(_intercepting(layer, functools.partial(record, depth)))
            result = step_env(self.env, copy.deepcopy(action))
        after, info = self._observation(result, number), copied(result.info)
        return Played(episode, number, before, action, after, *result[1:4], info, passed)

    def _observation(self, result: EnvResult, number: int) -> object:
        observation = from_columns(
            self._space, self._reader.read(result, "The env", number), observation_name(self._space)
        )
        try:
            self._space.flatten(observation)  # Networks refuse a choice that the space does not have.
        except UsageError as error:
            raise UsageError(f"The observation at step {number} does not fit observation_space. {error}") from None
        return observation


@contextlib.contextmanager
def _intercepting(env: object, change: Callable[[tuple], tuple]) -> Iterator[None]:
    """Pass the results of this one object's `step` through `change` for a while."""
    own, step = vars(env).get("step"), env.step  # type: ignore[attr-defined]
    vars(env)["step"] = lambda *arguments, **options: change(step(*arguments, **options))
    try:
        yield
    finally:
        del vars(env)["step"]
        if own:
            vars(env)["step"] = own


def alike(first: object, second: object) -> bool:
    """Whether two nested values are equal, but for the rounding of the coarser of their types."""
    try:
        pairs = map_leaves(lambda one, other: [np.ravel(one), np.ravel(other)], first, second)
    except (KeyError, IndexError, TypeError, ValueError):
        return False
    return all(one.shape == other.shape and _equal(one, other) for one, other in leaves(pairs))


def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    roundings = [float(np.finfo(each.dtype).eps) for each in (one, other) if each.dtype.kind == "f"]
    if len(roundings) < 2:
        return np.array_equal(one, other)
    return np.allclose(one, other, rtol=2 * max(roundings), atol=0)
