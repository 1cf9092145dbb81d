"""What episodes show about a task's distances: how near is close, and whether its goals are far."""

import math

import numpy as np

from goalrl import spaces
from goalrl.goals.fields import ACHIEVED, MOVEMENT, has_float_goals, is_goal_space
from goalrl.goals.vectors import goal_size
from goalrl.spec import EnvSpec

MOST_DIMENSIONS = 4
SHORT = 50
"""Hindsight alone serves goals up to about this many steps away."""
_CELLS_ACROSS, _MOST_CELLS_ACROSS = 50, 150
_MOST_POINTS = 100_000


def obstacle(env_spec: EnvSpec, *, may_learn: bool = False) -> str | None:
    """Why no graph can be made of this env's goals, if that is so. A distance can be learned for goals of floats."""
    space = env_spec.observation_space
    if not is_goal_space(space):
        return "the env has no goals"
    if isinstance(space[ACHIEVED], spaces.Dict | spaces.Tuple) and not has_float_goals(space):
        return "a goal here is neither a single array nor all floats"
    if (size := goal_size(space)) > MOST_DIMENSIONS and not (may_learn and has_float_goals(space)):
        return f"a goal here has {size} numbers, and landmarks can cover at most {MOST_DIMENSIONS} dimensions"
    return None


def may_be_far(env_spec: EnvSpec) -> bool:
    return obstacle(env_spec) is None and (env_spec.max_episode_length or math.inf) > SHORT


def success_radius(distances: np.ndarray, shortfalls: np.ndarray, threshold: float | None) -> float | None:
    """The least distance at which a goal is missed. None if rewards fall off smoothly, and no success has told."""
    missed = shortfalls > (threshold or 0)
    is_known = threshold is not None or (distances[~missed] > 0).any()
    return float(distances[missed].min()) if is_known and missed.any() else None


def cell_radius(points: np.ndarray, follows: np.ndarray, success_radius: float | None = None) -> float:
    """The radius for a graph of these rows: that of a success if it is known, or else a fiftieth of their extent.

    It is never under a usual step, nor so small that the landmarks could not cover the extent.
    """
    arrivals = 1 + np.flatnonzero(follows[1:])
    arrivals = arrivals[:: max(len(arrivals) // _MOST_POINTS, 1)]
    steps = np.linalg.norm(points[arrivals] - points[arrivals - 1], axis=1)
    step = float(np.median(steps[steps > 0])) if steps.any() else 0.0
    extent = float(np.linalg.norm(np.ptp(points, axis=0)))
    return max(success_radius or extent / _CELLS_ACROSS, extent / _MOST_CELLS_ACROSS, step) or 1.0


def usual_travel(points: np.ndarray, follows: np.ndarray) -> list[float]:
    """How far these episodes move the achieved goal in `SHORT` steps: the median, and what they seldom exceed."""
    (starts,) = (~follows).nonzero()
    lasts = np.append(starts[1:], len(points))[np.cumsum(~follows) - 1] - 1
    rows = np.arange(len(points))
    # An episode that is shorter than that counts once, whole.
    rows = rows[(rows + SHORT <= lasts) | ~follows]
    travel = np.linalg.norm(points[np.minimum(rows + SHORT, lasts[rows])] - points[rows], axis=1)
    return np.quantile(travel, [0.5, 0.9]).tolist()


def goals_are_far(travel: list[float], starts: np.ndarray, desired: np.ndarray) -> bool:
    """Whether aimless episodes move the achieved goal, but their `travel` falls short of a quarter of the goals.

    Where it mostly lies still, as an object does, the hard part is to move it at all, and a graph of it is no help.
    """
    # Every start is paired with every goal, since a warm-up may hold only two episodes.
    stride = max(len(starts) // 100, 1)
    distance = np.quantile(np.linalg.norm(starts[::stride, None] - desired[::stride], axis=-1), 0.75)
    return bool(travel[0] > MOVEMENT * distance and travel[1] < distance)
