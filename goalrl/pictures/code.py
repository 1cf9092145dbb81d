"""The stage that shows a network a few numbers in place of pictures, and the env that training sees through it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.envs.tasks.task import Reset, Step
from goalrl.goals.distances import goal_distance
from goalrl.goals.fields import ACHIEVED, DESIRED, SUCCESS_KEYS
from goalrl.networks.chain import Stage
from goalrl.rows import Batch, State
from goalrl.spaces import Box, Dict
from goalrl.spaces.exporting import space_from_json
from goalrl.spaces.frames import FrameLayout
from goalrl.spaces.reading import reset_env, step_env


def as_frames(pictures: np.ndarray, view: State) -> np.ndarray:
    """Pictures `[n, ...]` shrunk by the view's `factor`, less its `mean`, and in units of its `scale`."""
    if pictures.ndim == 5:  # Of a stack, the latest counts.
        pictures = pictures[:, -1]
    sums = FrameLayout(tuple(pictures.shape[1:]), view["channels_first"]).shrink(pictures, view["factor"])
    # Along whole lines, since NumPy is slow along a short axis.
    mean, scale = (np.tile(view[name] * view["factor"] ** 2, sums.shape[2]) for name in ("mean", "scale"))
    lines = sums.reshape(-1, len(mean)).astype(np.float32)
    return ((lines - mean) / scale).reshape(-1, *sums.shape[1:])


class PictureCode(Stage, built_in=True):
    """Replaces both goals by their codes. A goal is met where the two lie within `tolerance`."""

    in_training = False  # There the env gives codes, so that no picture is stored.
    reads_the_env = True
    tolerance: float

    def __init__(self, space: State, view: State, copies: list[str], readings: list[str]) -> None:
        """`space` is the env's. `copies` are its other keys for the achieved goal, and `readings` hold its numbers."""
        self.space, self.view, self.copies, self.readings = space, view, copies, readings

    @property
    def sizes(self) -> dict[str, int]:
        """Of the columns that `step` makes."""
        raise NotImplementedError

    def asks_for(self, space: gymnasium.Space) -> gymnasium.Space:
        return space_from_json(self.space)

    def coded_space(self) -> Dict:
        parts = {key: part for key, part in space_from_json(self.space).items() if key not in self.copies}  # type: ignore[attr-defined]
        return Dict(list((parts | {key: Box(-np.inf, np.inf, (size,)) for key, size in self.sizes.items()}).items()))

    def reward_function(self) -> Callable[..., np.ndarray]:
        return functools.partial(sparse_reward, tolerance=self.tolerance)


def numbers_in(observation: Batch, readings: list[str]) -> np.ndarray:
    """`[n, numbers]`: the readings side by side."""
    parts = [observation[key].reshape(observation[key].shape[0], -1).astype(np.float32) for key in readings]
    return np.concatenate(parts, axis=1)


def sparse_reward(achieved: np.ndarray, desired: np.ndarray, info: object, *, tolerance: float) -> np.ndarray:
    """Pickled buffers name this function."""
    return np.asarray(goal_distance(achieved, desired, batched=achieved.ndim > 1) <= tolerance) - 1.0


class CodedGoals(gymnasium.Wrapper):
    """Codes in place of pictures, with rewards and successes by the codes alone.

    An ending of the env's own could tell of its success, so it counts as a time limit.
    """

    def __init__(self, env: gymnasium.Env, code: PictureCode) -> None:
        super().__init__(env)
        self.observation_space, self._reward = code.coded_space(), code.reward_function()
        self._code, self._memory = code, Batch()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        result, self._memory = reset_env(self.env, seed, options), {}
        return self._observe(result.observation), _without_flags(result.info)

    def step(self, action: object) -> Step:
        result = step_env(self.env, action)
        observation = self._observe(result.observation)
        reward = float(self._reward(observation[ACHIEVED], observation[DESIRED], None))
        return observation, reward, False, result.ended, _without_flags(result.info) | {"is_success": reward == 0}

    def _observe(self, observation: object) -> dict[str, Any]:
        given = {key: one[None] for key, one in rows.to_columns(self.env.observation_space, observation, "").items()}
        columns, self._memory = self._code.step(given, self._memory, None)
        return rows.from_columns(self.observation_space, {key: column[0] for key, column in columns.items()}, "")


def _without_flags(info: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in info.items() if key not in SUCCESS_KEYS}
