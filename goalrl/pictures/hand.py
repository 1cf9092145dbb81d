"""Where the robot's own readings put its hand in the picture.

Patches of whatever moves are looked for in many frames. The hand's is the one whose place the readings explain best.
"""

import numpy as np

from goalrl.pictures.pixels import padded, windows
from goalrl.pictures.survey import Survey

_FRAMES, _CANDIDATES, _ROUNDS = 400, 256, 8
_LARGEST_MISS = 0.2
"""The median, as a share of how far the patch usually is from its middle place."""


def hand_map(survey: Survey, reach: int, generator: np.random.Generator) -> np.ndarray | None:
    """`[numbers, 2]`, which takes the readings to the hand's point but for a constant. None if there is no such map."""
    shown = generator.permutation(np.flatnonzero(survey.foreground.any(axis=(1, 2))))[:_FRAMES]
    if not 0 < 4 * survey.numbers.shape[1] < len(shown):
        return None
    masks, numbers = survey.foreground[shown], survey.numbers[shown].astype(float)
    moving = np.concatenate([survey.frames[shown], np.ones_like(masks[..., None])], axis=-1) * masks[..., None]
    around = windows(padded(moving, reach), reach)
    templates = around[tuple(generator.choice(np.argwhere(masks), _CANDIDATES).T)].reshape(_CANDIDATES, -1)
    places = []
    for own, mask in zip(around, masks, strict=True):
        seen = own[mask].reshape(-1, templates.shape[1])
        places.append(np.argwhere(mask)[((seen**2).sum(axis=1) - 2 * templates @ seen.T).argmin(axis=1)])
    scale = np.where(numbers.std(axis=0) > 0, numbers.std(axis=0), np.inf)
    inputs = np.column_stack([(numbers - numbers.mean(axis=0)) / scale, np.ones(len(shown))])
    fits = []
    for points in np.swapaxes(places, 0, 1):
        miss, slopes = _fit(inputs, points)
        travel = np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1))
        # A patch on a long straight edge is followed closely, but only across it.
        is_on_a_line = np.linalg.eigvalsh(np.cov((inputs @ slopes).T))[0] < (reach / 4) ** 2
        if travel > reach / 2 and miss < _LARGEST_MISS * travel:
            fits.append((is_on_a_line, miss, slopes))
    # Parts nearer to the camera travel farther, and less in line with the readings.
    return (min(fits, key=lambda fit: fit[:2])[2][:-1] / scale[:, None]).astype(np.float32) if fits else None


def _fit(inputs: np.ndarray, points: np.ndarray) -> tuple[float, np.ndarray]:
    """The median miss and the slopes, by reweighted least squares, since some matches are wrong."""
    weights = np.ones((len(inputs), 1))
    for _ in range(_ROUNDS):
        slopes = np.linalg.lstsq(weights * inputs, weights * points, rcond=1e-3)[0]
        misses = np.linalg.norm(inputs @ slopes - points, axis=1, keepdims=True)
        weights = 1 / np.sqrt(1 + misses**2)
    return float(np.median(misses)), slopes
