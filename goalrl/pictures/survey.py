"""Random episodes, from which a code for an env's pictures is learned."""

import copy
import dataclasses
import functools
from dataclasses import dataclass
from typing import Self

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.goals.fields import ACHIEVED, DESIRED, holds_floats
from goalrl.pictures.code import as_frames, numbers_in
from goalrl.pictures.pixels import differ, shrunk
from goalrl.rows import State
from goalrl.spaces import from_gym
from goalrl.spaces.exporting import space_to_json
from goalrl.spaces.frames import FrameLayout, frame_layouts
from goalrl.spaces.reading import RowReader, reset_env, step_env

EPISODES, STEPS = 80, 40
_KEEP_EVERY = 2
_HOLD_PROBABILITY = 0.6
"""Actions are repeated, or an arm would only tremble where it starts."""
_LONGEST_SIDE = 128
_LEAST_CONTRAST, _NOISE_MARGIN = 0.12, 4.0
"""Pixels differ by this share of the spread of all pixels, and by so many times the upper quartile of the noise."""
_FRAMES_FOR_A_MEDIAN = 200


@dataclass(frozen=True)
class Survey:
    """The `frames` of all episodes, with the `numbers` `[frames, n]` that the env gave beside each."""

    frames: np.ndarray
    numbers: np.ndarray
    firsts: np.ndarray
    """Where each episode begins."""
    goals: np.ndarray
    """A frame for each episode."""
    inputs: State
    """The arguments of a `PictureCode` that reads frames like these."""

    @property
    def starts(self) -> np.ndarray:
        return self.frames[self.firsts]

    @functools.cached_property
    def noise(self) -> float:
        """The most by which a pixel changes while it shows the same thing."""
        quartile = np.quantile(np.abs(self.goals - np.median(self.goals, axis=0)), 0.75)
        return max(_LEAST_CONTRAST, _NOISE_MARGIN * float(quartile))

    @functools.cached_property
    def background(self) -> np.ndarray:
        return np.median(self.frames[:: 1 + len(self.frames) // _FRAMES_FOR_A_MEDIAN], axis=0)

    @functools.cached_property
    def foreground(self) -> np.ndarray:
        """`[frames, height, width]`: where the arm or the object is."""
        return differ(self.frames, self.background, self.noise)

    def shrunk(self, factor: int) -> Self:
        view = self.inputs["view"] | {"factor": self.inputs["view"]["factor"] * factor}
        frames, goals = shrunk(self.frames, factor), shrunk(self.goals, factor)
        return dataclasses.replace(self, frames=frames, goals=goals, inputs=self.inputs | {"view": view})


def take_survey(env: gymnasium.Env, generator: np.random.Generator) -> Survey:
    space, actions = from_gym(env.observation_space), copy.deepcopy(env.action_space)
    reader, layouts = RowReader(space), frame_layouts(space)
    others = {key: leaf for key, leaf in rows.leaf_spaces(space, "").items() if key not in layouts}
    readings = [key for key, leaf in others.items() if holds_floats(leaf)]
    copies = sorted(space.keys() & layouts.keys() - {ACHIEVED, DESIRED})
    layout = layouts[ACHIEVED]
    zeros = np.zeros(FrameLayout(layout.shape[-3:], layout.channels_first).channels, np.float32)
    view: State = {"channels_first": layout.channels_first, "factor": layout.factor_for(_LONGEST_SIDE)}
    view |= {"mean": zeros, "scale": zeros + 1}
    frames, numbers, firsts, goals = list[np.ndarray](), [], [], []
    actions.seed(int(generator.integers(2**31)))
    for seed in generator.integers(2**31, 2**32, EPISODES).tolist():  # Those of evaluations are lower.
        result, action = reset_env(env, seed), actions.sample()
        firsts.append(len(frames))
        for step in range(STEPS + 1):
            if step:
                action = action if generator.random() < _HOLD_PROBABILITY else actions.sample()
                result = step_env(env, action)
            if step % _KEEP_EVERY == 0:
                row = {key: value[None] for key, value in reader.read(result, "The env", step).items()}
                copies = [key for key in copies if np.array_equal(row[key], row[ACHIEVED])]
                frames.append(as_frames(row[ACHIEVED], view))
                numbers.append(numbers_in(row, readings) if readings else np.zeros((1, 0), np.float32))
                goals += [] if step else [as_frames(row[DESIRED], view)]
            if result.ended:
                break
    played, shown = np.concatenate(frames), np.concatenate(goals)
    mean, scale = shown.mean(axis=(0, 1, 2), dtype=float), shown.std(axis=(0, 1, 2), dtype=float)
    mean, scale = mean.astype(np.float32), np.where(scale > 0, scale, 1).astype(np.float32)
    for each in (played, shown):
        each -= mean
        each /= scale
    view |= {"mean": mean, "scale": scale}
    inputs = {"space": space_to_json(space), "view": view, "copies": copies, "readings": readings}
    return Survey(played, np.concatenate(numbers), np.array(firsts), shown, inputs)
