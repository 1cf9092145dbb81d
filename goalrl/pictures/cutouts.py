"""Finding the object without labels: it is the one small thing that lies elsewhere in each episode."""

from dataclasses import dataclass

import numpy as np

from goalrl.pictures.pixels import differ, grid, padded, windows
from goalrl.pictures.survey import Survey

_FEWEST_PIXELS, _LARGEST_SHARE = 3, 0.1
"""Of the object in a frame."""
_LEAST_WHOLE = 0.25
"""The share of the pictures that must show it whole and alone."""
_WIDEST = 0.7
"""Its pixels lie within this many of its sides from its centre, as a root mean square. A square's figure is 0.41."""


@dataclass(frozen=True)
class Cutouts:
    """`frames` that show the object whole, with its `masks` and `centres`. A square of its area has this `side`."""

    frames: np.ndarray
    masks: np.ndarray
    centres: np.ndarray
    side: float


def in_goals(survey: Survey) -> Cutouts | None:
    """Where a goal picture is like neither the others nor its episode's start. The arm must be like one of these."""
    goals, noise = survey.goals, survey.noise
    return _cut_out(goals, differ(goals, np.median(goals, axis=0), noise) & differ(goals, survey.starts, noise))


def in_starts(survey: Survey) -> Cutouts | None:
    """Where a first frame is like neither the others nor its goal, and stays so while the arm moves about."""
    starts, noise = survey.starts, survey.noise
    lasting = np.stack([np.median(episode, axis=0) for episode in np.split(survey.frames, survey.firsts[1:])])
    is_own = differ(starts, np.median(starts, axis=0), noise) & differ(starts, survey.goals, noise)
    return _cut_out(starts, is_own & ~differ(starts, lasting, noise))


def _cut_out(frames: np.ndarray, masks: np.ndarray) -> Cutouts | None:
    masks = masks & (windows(padded(masks[..., None], 1), 1).sum(axis=(3, 4, 5)) >= _FEWEST_PIXELS)  # No specks.
    flat, points = masks.reshape(len(masks), -1), grid(frames)
    areas = flat.sum(axis=1)
    if not (areas >= _FEWEST_PIXELS).any():
        return None
    usual = np.quantile(areas[areas >= _FEWEST_PIXELS], 0.7)  # Some are partly hidden.
    shares = flat / areas.clip(min=1)[:, None]
    centres = shares @ points
    variances = shares @ (points**2).sum(axis=1) - (centres**2).sum(axis=1)
    is_whole = (areas > 0.7 * usual) & (areas < 1.5 * usual) & (variances < _WIDEST**2 * usual)
    if is_whole.mean() < _LEAST_WHOLE or usual > _LARGEST_SHARE * len(points):
        return None
    return Cutouts(frames[is_whole], masks[is_whole], centres[is_whole], float(np.sqrt(usual)))
