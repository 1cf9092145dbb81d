"""A few seeded steps, by which to tell whether two envs are alike, and whether they are independent."""

import copy
import random

import gymnasium
import numpy as np

from goalrl.spaces.reading import RowReader, reset_env, step_env

STEPS = 3
_REPEATS = 4
"""An env with few starts that ignores its seed may repeat one by chance, but hardly so often."""


def trace(env: gymnasium.Env, meanwhile: gymnasium.Env | None = None, after: int = 1) -> np.ndarray:
    """A weighted sum of each column in the first rows of a seeded episode. `meanwhile` is reset `after` some steps.

    Runs store these numbers, so the way in which they are made must stay.
    """
    reader, actions = RowReader(env.observation_space), copy.deepcopy(env.action_space)
    actions.seed(0)
    rows = [reader.read(reset_env(env, 0), "The env", 0)]
    while len(rows) <= STEPS and not rows[-1]["is_last"]:
        if meanwhile is not None and len(rows) == after + 1:
            # Envs that share no more than the global generators can run side by side.
            python_state, numpy_state = random.getstate(), np.random.get_state()
            reset_env(meanwhile, 1)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
        rows.append(reader.read(step_env(env, actions.sample()), "The env", len(rows)))
    if meanwhile is not None and len(rows) == after + 1:  # The episode ended before its turn came.
        return trace(env, meanwhile, after - 1)
    return np.array([np.ravel(value) @ (2 + np.cos(np.arange(value.size))) for row in rows for value in row.values()])


def agree(first: np.ndarray, second: np.ndarray, *, loosely: bool = False) -> bool:
    """With `loosely`, but for what PyBullet's memory of earlier contacts changes."""
    tolerance = 0.01 * np.ptp(first) if loosely else 1e-4
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-5, atol=tolerance)


def settled_trace(env: gymnasium.Env) -> np.ndarray | None:
    """The trace that the env gives time after time, or None if it does not repeat.

    The first is left out, since a simulator may remember the contacts of the episode before.
    """
    _, settled = trace(env), trace(env)
    return settled if all(agree(trace(env), settled) for _ in range(_REPEATS)) else None


def disturbs(other: gymnasium.Env, env: gymnasium.Env, usual: np.ndarray) -> bool | None:
    """Whether a reset of `other` shows in an episode of `env`. None if that does not repeat anyway."""
    try:
        if agree(trace(env, other), usual):
            return False
        settled = settled_trace(env)
        return None if settled is None else not agree(trace(env, other), settled)
    except Exception:  # A device may be claimed only by the first reset.
        return True
