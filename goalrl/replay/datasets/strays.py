"""Stray readings, such as a sensor's code for "no value": a few numbers with a wide gap between them and the rest."""

import numpy as np

Fences = tuple[np.ndarray, np.ndarray]
"""For each number of a vector, the least and the greatest value that is no stray."""

_LEAST_ROWS, _SAMPLED_ROWS = 100, 5000
_GAP, _CODE = 5, 100
"""In spans of the middle nine tenths. Beyond the second, one value that recurs is a code, however often."""


def find_fences(values: np.ndarray) -> Fences | None:
    """Of finite rows `[n, size]`. None if there is no stray among them."""
    if (count := len(values)) < _LEAST_ROWS:
        return None
    sample = values if count <= _SAMPLED_ROWS else values[np.random.default_rng(0).integers(count, size=_SAMPLED_ROWS)]
    low, high = np.quantile(sample.astype(float), [0.05, 0.95], axis=0)
    spans = np.where(high > low, high - low, np.maximum(abs(low), 1))
    margins = np.full(len(spans), np.inf)
    for number in np.flatnonzero(np.maximum(low - values.min(axis=0), values.max(axis=0) - high) > _GAP * spans):
        own, span = values[:, number], spans[number]
        own = own[(own < low[number] - span) | (own > high[number] + span)]
        far = np.sort(np.maximum(low[number] - own, own - high[number]) / span)
        for gap in np.flatnonzero(far > _GAP * np.append(1, far[:-1]))[::-1]:
            is_code = high[number] > low[number] and far[gap] > _CODE and len(np.unique(far[gap:])) <= 2
            # A switch, such as a gripper's command, jumps no further than the vector's other numbers range.
            is_code &= far[gap] * span > 2 * (high.max() - low.min())
            if is_code or len(far) - gap <= max(3, count // 1000):
                margins[number] = span * far[gap] / 2
    return None if np.isinf(margins).all() else (low - margins, high + margins)


def are_stray(values: np.ndarray, fences: Fences) -> np.ndarray:
    """Which numbers `[n, size]` of these rows lie outside."""
    flat = values.reshape(len(values), -1)
    return (flat < fences[0]) | (flat > fences[1])
