"""The code for a goal that is an object's place: its keypoint in the picture, followed from frame to frame."""

import math

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.pictures.code import PictureCode, as_frames, numbers_in
from goalrl.pictures.cutouts import Cutouts
from goalrl.pictures.detector import STRIDE, train_detector
from goalrl.pictures.hand import hand_map
from goalrl.pictures.perceptron import predict
from goalrl.pictures.pixels import differ, grid, patches
from goalrl.pictures.survey import Survey
from goalrl.rows import Batch
from goalrl.traceable import per_env, pick, refreshed

TRACKING = "tracking"
"""The column with the object's likeliest place less the hand's point, and less the keypoint; the keypoint's last move;
and whether the object is seen."""
_NEAR = 0.55
"""In sides of the object, the distance within which a goal is met."""
_LEAST_MOVE = 0.18
"""In sides too. A smaller move is noise: hindsight and exploration must be able to tell that the object lies still."""
_SEEN, _PLAINLY_SEEN = 0.5, 0.85
"""Shares of the detector's usual score for the whole object. The second is needed far from where the object was, as
long as it may still be hidden there."""
_EMPTY = -2.0
"""A place with a lower score is seen to be empty."""


class ObjectKeypoint(PictureCode, built_in=True):
    """The achieved goal is where the object was last seen.

    Where it probably is while it is hidden is only shown to the network. Were that rewarded, the arm would learn to
    cover the object and carry the guess to the goal.
    """

    def __init__(self, survey: Survey, cutouts: Cutouts, backend: str, generator: np.random.Generator) -> None:
        super().__init__(**survey.inputs)
        self.side, self.reach = cutouts.side, math.ceil(0.9 * cutouts.side)
        self.weights = train_detector(survey, cutouts, self.reach, backend, generator)
        self.hand = hand_map(survey, self.reach, generator)
        self.background, self.noise = survey.background, survey.noise
        spread = float(np.sqrt(cutouts.centres.var(axis=0).sum()))
        self.middle, self.extent = cutouts.centres.mean(axis=0).astype(np.float32), 1.5 * math.hypot(spread, self.side)
        self.usual_score = math.inf  # No floor, until it is known.
        self.usual_score = float(np.median(self._find(cutouts.frames, cutouts.centres, self.extent)[1]))
        self.tolerance = _NEAR * min(self.side, 0.6 * spread)  # A large object must not meet all goals at once.

    @property
    def sizes(self) -> dict[str, int]:
        return {ACHIEVED: 2, DESIRED: 2, TRACKING: 7}

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        frames, goals = as_frames(observation[ACHIEVED], self.view), as_frames(observation[DESIRED], self.view)
        if not memory:
            memory = {key: np.zeros((len(frames), 2), np.float32) for key in ("point", "goal", "checksum")}
            memory["has_begun"] = np.zeros(len(frames), bool)
        has_begun, last = memory["has_begun"][:, None], memory["point"]
        width = np.where(has_begun, self.side, self.extent).astype(np.float32)
        guess, score, score_at_last = self._find(frames, np.where(has_begun, last, self.middle), width)
        distance = np.linalg.norm(guess - last, axis=1, keepdims=True)
        is_likely = (distance < 0.6 * self.side) | (score_at_last < _EMPTY)
        is_seen = score > np.where(is_likely, _SEEN, _PLAINLY_SEEN) * self.usual_score
        point = np.where(~has_begun | (is_seen & (distance > _LEAST_MOVE * self.side)), guess, last)

        checksum = goals.reshape(goals.shape[0], -1) @ grid(goals).repeat(goals.shape[-1], axis=0)
        is_new = ~memory["has_begun"] | (checksum != memory["checksum"]).any(axis=1)
        goal = refreshed(is_new, self._find_goal, {"frames": goals}, {"goal": memory["goal"]})["goal"]

        hand, move = self._find_hand(observation, frames, guess), np.where(has_begun, point - last, 0)
        tracking = np.concatenate([guess - hand, guess - point, move, is_seen.astype(np.float32)], axis=1)
        memory = {"point": point, "goal": goal, "checksum": checksum, "has_begun": np.ones_like(memory["has_begun"])}
        return observation | {ACHIEVED: point, DESIRED: goal, TRACKING: tracking}, memory

    def _find(self, frames: np.ndarray, expected: np.ndarray, width: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """The object's mean place `[n, 2]` by Bayes's rule, and the detector's scores `[n, 1]` there and at `expected`.

        The prior has this `width` around the `expected` point, and a floor, so that a lost object is found again.
        """
        outputs, cells = predict(self.weights, patches(frames, self.reach, STRIDE)), grid(frames, STRIDE)
        scores, votes = outputs[..., 0], cells + outputs[..., 1:]
        surprises = 3 * np.log(1 + _squared_distances(votes, expected) / width**2)
        beliefs = scores - np.minimum(surprises, max(self.usual_score, 1.0))
        is_near_best = _squared_distances(votes, pick(votes, beliefs.argmax(axis=1))) < (1.5 * self.side) ** 2
        weights = np.exp(beliefs - beliefs.max(axis=1, keepdims=True)) * is_near_best
        weights = weights / weights.sum(axis=1, keepdims=True)
        at_expected = pick(scores, _squared_distances(cells[None], expected).argmin(axis=1))
        return (weights[:, None] @ votes)[:, 0], (weights * scores).sum(axis=1, keepdims=True), at_expected[:, None]

    def _find_goal(self, given: Batch) -> Batch:
        return {"goal": self._find(given["frames"], per_env(given["frames"], self.middle), self.extent)[0]}

    def _find_hand(self, observation: Batch, frames: np.ndarray, point: np.ndarray) -> np.ndarray:
        """Without a map from the readings, it is the centre of all else that is not background."""
        if self.hand is not None:
            return numbers_in(observation, self.readings) @ self.hand
        points, is_moving = grid(frames), differ(frames, self.background, self.noise).reshape(frames.shape[0], -1)
        others = (is_moving & (_squared_distances(points[None], point) > (0.75 * self.side) ** 2)).astype(np.float32)
        return (others @ points + point) / (others.sum(axis=1, keepdims=True) + 1)


def _squared_distances(points: np.ndarray, point: np.ndarray) -> np.ndarray:
    return (points[..., 0] - point[:, :1]) ** 2 + (points[..., 1] - point[:, 1:]) ** 2
