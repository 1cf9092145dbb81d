"""Training a detector on the object's cutouts, pasted into frames of play, behind the arm and before it.

For a patch it gives the logarithm of how much likelier the patch is with the object at its centre than without, and
where exactly. So it is sure over bare background and over the object, and has no opinion where the arm hides both.
"""

import functools

import numpy as np

from goalrl.maths import Ops, Tensor
from goalrl.networks.stored import Weights
from goalrl.pictures.cutouts import Cutouts
from goalrl.pictures.perceptron import Perceptron, predict
from goalrl.pictures.pixels import grid, padded, patches, windows
from goalrl.pictures.survey import Survey

STRIDE = 2
UPDATES = 600, 1400, 1600
"""In each round. Between two, the detector is tried on the frames of play."""
_BATCH_SIZE, _UNITS, _SPRITES = 256, 48, 1024
_CENTRED, _PASTED, _BEHIND = 0.45, 0.7, 0.7
"""The shares of patches with the object at their centre, with it anywhere, and with the arm in front."""
_SURE = 2.0
_HARD = 0.5
"""Patches that have passed for the object, for each of the others."""


def train_detector(
    survey: Survey, cutouts: Cutouts, reach: int, backend: str, generator: np.random.Generator
) -> Weights:
    frames, points = survey.frames, grid(survey.frames)
    network = Perceptron(backend, ((2 * reach + 1) ** 2 * frames.shape[-1], _UNITS, 3), _loss)
    collage = _Collage(survey, cutouts, reach, generator)
    # Mistakes are likeliest on the arm, and matter most where the object is usually found.
    usual = np.exp(-((points[:, None] - cutouts.centres) ** 2).sum(axis=-1) / (8 * cutouts.side**2)).mean(axis=1)
    plain = (survey.foreground.reshape(len(frames), -1) + 0.3) * (usual / usual.max() + 0.03)
    weights = network.train(functools.partial(collage.draw, plain.cumsum()), UPDATES[0])
    for updates in UPDATES[1:]:
        scores = np.array([predict(weights, patches(frame[None], reach, STRIDE))[0, :, 0] for frame in frames])
        chances = _chances(survey, scores, plain, reach)
        weights = network.train(functools.partial(collage.draw, chances.cumsum()), updates)
    return weights


def _chances(survey: Survey, scores: np.ndarray, plain: np.ndarray, reach: int) -> np.ndarray:
    """Of each pixel to be drawn: none on the real object, and more where something else passes for it.

    The two are told apart only in episodes where the object lies still. A policy would find a part of its arm that
    passes for the object, and move that to the goal.
    """
    points, cells = grid(survey.frames), grid(survey.frames, STRIDE)
    nearest = (points // STRIDE @ [len(np.unique(cells[:, 1])), 1]).astype(int)
    chances, hard = plain.copy(), np.zeros_like(plain)
    for episode in np.split(np.arange(len(scores)), survey.firsts[1:]):
        sure = episode[scores[episode].max(axis=1) > _SURE]
        found = cells[scores[sure].argmax(axis=1)]
        chances[sure] *= (np.abs(points - found[:, None]) > 0.6 * reach).any(axis=-1)
        if len(sure) and (np.abs(found - (place := np.median(found, axis=0))) <= STRIDE).all(axis=1)[[0, -1]].all():
            is_clear = (np.abs(points - place) > 0.8 * reach).any(axis=-1)
            chances[episode] = plain[episode] * is_clear
            hard[episode] = np.clip(scores[episode] + 1, 0, 5)[:, nearest] ** 2 * is_clear
    return chances + _HARD * hard * chances.sum() / max(hard.sum(), 1)


def _loss(ops: Ops, outputs: Tensor, labels: Tensor) -> Tensor:
    score, is_centred, miss = outputs[:, 0], labels[:, 0], outputs[:, 1:] - labels[:, 1:]
    return ops.softplus(score) + is_centred * (0.5 * ops.sum(ops.sqrt(miss * miss + 0.01), axis=-1) - score)


class _Collage:
    def __init__(self, survey: Survey, cutouts: Cutouts, reach: int, generator: np.random.Generator) -> None:
        self._reach, self._generator = reach, generator
        self._backdrops = windows(padded(survey.frames, reach), reach)
        self._arms = windows(padded(survey.foreground[..., None], reach), reach)
        colours, masks, self._centres = _sprites(cutouts, 2 * reach, generator)
        self._colours, self._masks = windows(colours, reach), windows(masks, reach)

    def draw(self, cumulated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Patches around pixels that have these cumulated chances; whether each has the object centred, and where."""
        generator, reach, count = self._generator, self._reach, _BATCH_SIZE
        pixels = cumulated.searchsorted(generator.random(count) * cumulated[-1])
        place = np.unravel_index(pixels, self._backdrops.shape[:3])
        chosen, kind = generator.integers(_SPRITES, size=count), generator.random(count)
        farthest = np.where(kind < _CENTRED, STRIDE // 2, reach)[:, None]
        shifts = generator.integers(-farthest, farthest + 1, (count, 2))
        sprite, is_pasted = (chosen, *(reach - shifts.T)), kind < _PASTED
        is_hidden = self._arms[place] & (generator.random((count, 1, 1, 1)) < _BEHIND)
        is_shown = self._masks[sprite] & ~is_hidden & is_pasted[:, None, None, None]
        examples = np.where(is_shown, self._colours[sprite], self._backdrops[place])
        is_centred = is_pasted & (np.abs(shifts).max(axis=1) <= STRIDE // 2)
        return examples.reshape(count, -1), np.column_stack([is_centred, self._centres[chosen] + shifts])


def _sprites(cutouts: Cutouts, reach: int, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Colours, masks and centres of cutouts, mirrored, turned, scaled and lit at random, amid squares of `reach`."""
    chosen, side = generator.integers(len(cutouts.frames), size=(_SPRITES, 1)), 2 * reach + 1
    angles = generator.uniform(-0.8, 0.8, _SPRITES) * generator.integers(2, size=_SPRITES)
    turns = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], axis=1).reshape(-1, 2, 2)
    turns *= generator.lognormal(0, 0.1, (_SPRITES, 1, 1))
    turns[:, 1] *= generator.choice([-1, 1], (_SPRITES, 1))
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    sources = (offsets + generator.uniform(-0.5, 0.5, (_SPRITES, 1, 2))) @ turns + cutouts.centres[chosen]
    inside = sources.round().astype(int).clip(0, np.array(cutouts.masks.shape[1:]) - 1)
    pixels = chosen, inside[..., 0], inside[..., 1]
    masks = cutouts.masks[pixels] & (np.abs(sources - inside) < 1).all(axis=-1)
    colours = cutouts.frames[pixels] + generator.normal(0, 0.08, (_SPRITES, 1, 1)).astype(np.float32)
    centres = masks @ offsets / masks.sum(axis=1, keepdims=True).clip(min=1)
    return colours.reshape(_SPRITES, side, side, -1), masks.reshape(_SPRITES, side, side, 1), centres
