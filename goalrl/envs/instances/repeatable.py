"""Seeding for envs that draw on generators which their own `reset(seed=...)` does not reach, as OGBench's do."""

import contextlib
from collections.abc import Iterator

import gymnasium
import numpy as np

from goalrl.envs.tasks.task import Reset, Step


def is_ogbench(env: gymnasium.Env) -> bool:
    return any(kind.__module__.startswith("ogbench.") for kind in type(env.unwrapped).__mro__)


class Repeatable(gymnasium.Wrapper):
    """Seeds NumPy's global generator and the action space from the reset's seed, while the env uses them.

    The env's own code makes every draw, so its tasks stay what they are.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._draws = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        self._draws = self._draws if seed is None else np.random.default_rng(seed)
        drawn = int(self._draws.integers(2**32))
        with _seeded_numpy(drawn), _seeded_actions(self.env.unwrapped, drawn):
            return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> Step:
        """OGBench's teleporters and powders draw at each step."""
        with _seeded_numpy(int(self._draws.integers(2**32))) if is_ogbench(self.env) else contextlib.nullcontext():
            return self.env.step(action)  # type: ignore[return-value]


@contextlib.contextmanager
def _seeded_numpy(seed: int) -> Iterator[None]:
    outer = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(outer)


@contextlib.contextmanager
def _seeded_actions(env: gymnasium.Env, seed: int) -> Iterator[None]:
    """A goal is posed with a few random actions."""
    space, kind = env.action_space, type(env)
    own = space.np_random.bit_generator.state
    space.seed(seed)
    if env.action_space is not space:  # A property makes a new one at each use, and only a class can override that.
        env.__class__ = type(kind.__name__, (kind,), {"action_space": space})
    try:
        yield
    finally:
        env.__class__, space.np_random.bit_generator.state = kind, own
