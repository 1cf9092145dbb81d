"""The values that a space of whole numbers allows."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete


def whole_number_bounds(space: gymnasium.Space) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and the greatest value of each element, as int64 in the space's shape. None for floats."""
    if isinstance(space, Discrete | MultiDiscrete):
        bounds = [space.start, space.start + np.array(space.n if isinstance(space, Discrete) else space.nvec) - 1]
    elif isinstance(space, MultiBinary):
        bounds = [np.zeros(space.shape), np.ones(space.shape)]
    elif isinstance(space, Box) and space.low.dtype.kind in "biu":  # Token ids, for one.
        bounds = [space.low, space.high.clip(max=2**63 - 1) if space.dtype == np.uint64 else space.high]
    else:
        return None
    return np.array(bounds[0], np.int64), np.array(bounds[1], np.int64)


def outside_box(space: gymnasium.Space, values: np.ndarray) -> np.ndarray:
    """Which values lie outside a Box of floats by more than rounding explains."""
    if not isinstance(space, Box):
        return np.zeros(values.shape, bool)
    slack = 1e-5 * (space.high.astype(float) - space.low)
    return (values < space.low - slack) | (values > space.high + slack)
