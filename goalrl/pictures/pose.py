"""The code for a goal that is the robot's own pose: the readings that it would have in the goal picture."""

import math

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.maths import Ops, Tensor
from goalrl.pictures.code import PictureCode, as_frames, numbers_in
from goalrl.pictures.perceptron import Perceptron, predict
from goalrl.pictures.survey import Survey
from goalrl.rows import Batch

UPDATES = 1500
_LONGEST_SIDE, _BATCH_SIZE, _UNITS = 22, 64, 64
_HELD_OUT = 8
"""Every eighth frame measures the errors."""
_LEAST_ERRORS = 3.0
"""A reading is part of the goal if goals lie so many of its errors from starts."""
_NEAR = 0.2
"""A goal is met within this share of the usual distance from a start."""


class RobotPose(PictureCode, built_in=True):
    """Of the readings, only the `chosen` count: those that pictures show, and that goals ask to change."""

    def __init__(self, survey: Survey, backend: str, generator: np.random.Generator) -> None:
        survey = survey.shrunk(math.ceil(max(survey.frames.shape[1:3]) / _LONGEST_SIDE))
        super().__init__(**survey.inputs)
        numbers, self.background = survey.numbers, survey.background
        self.mean, self.scale = numbers.mean(axis=0), np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), 1)
        examples, labels = self._flat(survey.frames), (numbers - self.mean) / self.scale
        trained = np.flatnonzero(np.arange(len(examples)) % _HELD_OUT)

        def draw() -> tuple[np.ndarray, np.ndarray]:
            drawn = generator.choice(trained, _BATCH_SIZE)
            return examples[drawn], labels[drawn]

        self.weights = Perceptron(backend, (examples.shape[1], _UNITS, labels.shape[1]), _loss).train(draw, UPDATES)
        errors = np.median(np.abs(self._read(survey.frames[::_HELD_OUT]) - numbers[::_HELD_OUT]), axis=0)
        ways = self._read(survey.goals) - self._read(survey.starts)
        usual = np.median(np.abs(ways), axis=0)
        self.chosen = np.flatnonzero((usual > _LEAST_ERRORS * errors) & (np.ptp(numbers, axis=0) > 0))
        self.units = usual[self.chosen]
        self.tolerance = _NEAR * float(np.median(np.linalg.norm(ways[:, self.chosen] / self.units, axis=1)))

    @property
    def sizes(self) -> dict[str, int]:
        return dict.fromkeys((ACHIEVED, DESIRED), len(self.chosen))

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        achieved, desired = (
            numbers_in(observation, self.readings),
            self._read(as_frames(observation[DESIRED], self.view)),
        )
        return observation | {
            ACHIEVED: achieved[:, self.chosen] / self.units,
            DESIRED: desired[:, self.chosen] / self.units,
        }, {}

    def _flat(self, frames: np.ndarray) -> np.ndarray:
        return (frames - self.background).reshape(frames.shape[0], -1)

    def _read(self, frames: np.ndarray) -> np.ndarray:
        return predict(self.weights, self._flat(frames)) * self.scale + self.mean


def _loss(ops: Ops, outputs: Tensor, labels: Tensor) -> Tensor:
    """The logarithm of each reading's error, so that those which no picture shows do not drown the others."""
    miss = outputs - labels
    return ops.log(ops.mean(ops.sqrt(miss * miss + 1e-4), axis=0))
