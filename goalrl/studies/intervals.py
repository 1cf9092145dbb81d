"""The interquartile mean over runs and its bootstrap interval, as Agarwal et al. (2021) advise.

"Deep Reinforcement Learning at the Edge of the Statistical Precipice". With one task there are no strata.
"""

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE = 0.95
RESAMPLES = 10_000
_HUGE = 1e300
"""Stands for infinity, between which and a number no quantile can be taken."""


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """Of `[runs]` or `[runs, points]`: the mean, and the two ends of its percentile interval, `[3]` or `[3, points]`.

    A quarter of the runs, rounded down, is left out at each end. The order of the runs plays no part.
    """
    ranked = np.sort(np.minimum(np.asarray(values, float), _HUGE), axis=0)
    count = len(ranked)
    middle = slice(count // 4, count - count // 4)
    # Sorting the drawn ranks sorts the drawn values, so one draw serves every point.
    drawn = np.sort(np.random.default_rng(0).integers(count, size=(RESAMPLES, count)), axis=1)[:, middle]
    tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    figures = np.array(
        [(runs[middle].mean(), *np.quantile(runs[drawn].mean(axis=1), tails)) for runs in ranked.reshape(count, -1).T]
    ).T
    return np.where(figures > _HUGE**0.5, np.inf, figures).reshape(3, *ranked.shape[1:])
