"""The test of what the goal-distance loss assumes: that heading straight for a goal is the way to get there."""

import numpy as np

from goalrl.goals.distances import goal_distance
from goalrl.replay.trail import Trail
from goalrl.stateful import Stateful

_LESSON, _PAID_LESSON = 200, 800
"""Updates in which an actor learns to head straight for its goals: more where a dense reward pays for just that."""
_TEST_EVERY, _MOST_STEPS, _STRETCH = 300, 600, 8
_FAR = 5.0
"""In usual steps. Nearer than this, the noise of exploring alone keeps an actor from its goal."""
_MOST_STALLS = 0.12
_JUMP, _MOST_JUMPS = 8.0, 0.005
_MOST_DISAGREEMENT = 0.07


class Straightness(Stateful):
    """It `holds` until the played steps refute it, and then never again.

    They do if the achieved goal jumps, as an angle that wraps does, or if the reward measures nearness otherwise.
    They do too if an actor that has learned to head straight for its goals often stalls or crashes on the way.
    """

    saved = ("holds", "stalls", "tested_at")

    def __init__(self) -> None:
        self.holds, self.stalls = True, 0.0
        self.tested_at: int | None = None
        """The buffer's steps at the latest test."""

    def test(self, trail: Trail, updates: int, is_dense: bool) -> None:
        """Call it at each update, for as long as it holds."""
        if not trail.has_played:
            return
        if self.tested_at is None or updates <= (_PAID_LESSON if is_dense else _LESSON) or trail.steps < self.tested_at:
            self.holds = self.tested_at is not None or not (
                trail.makes_goals or _jumps(trail) or _reward_disagrees(trail)
            )
            self.tested_at = trail.steps
        elif (new := trail.steps - self.tested_at) >= _TEST_EVERY:
            self.tested_at = trail.steps
            self.stalls += (_stalls(trail, min(new, _MOST_STEPS)) - self.stalls) / 3
            self.holds = self.stalls < _MOST_STALLS and not _jumps(trail)


def _jumps(trail: Trail) -> bool:
    """Whether some steps stand apart from all others, and span about the whole range of some number of the goal."""
    goals = trail.latest(3 * _MOST_STEPS).achieved
    goals = goals.reshape(len(goals), -1).astype(np.float64)
    moves, span = np.abs(goals[1::2] - goals[::2]), np.ptp(goals, axis=0)
    is_jump = (moves > span / 2) & (span > span.max() / 10) & (moves > _JUMP * np.quantile(moves, 0.6, axis=0))
    return bool(is_jump.any(axis=1).mean() > _MOST_JUMPS)


def _reward_disagrees(trail: Trail) -> bool:
    """Whether, of two pairs of goals, it often pays more for the one that is further apart."""
    distances, shortfalls = trail.shortfalls(trail.latest(_MOST_STEPS))
    agreement = np.sign(distances[:, None] - distances) * np.sign(shortfalls[:, None] - shortfalls)
    return bool((agreement < 0).sum() > _MOST_DISAGREEMENT * np.count_nonzero(agreement))


def _stalls(trail: Trail, steps: int) -> float:
    """The share of the latest steps that end a stretch which began far from its goal, and got no nearer or crashed."""
    start, before, end, desired, lengths, crashed = trail.stretches(steps, _STRETCH)
    stride = np.median(goal_distance(end, before))
    first, last = goal_distance(start, desired), goal_distance(end, desired)
    stalled = (lengths == _STRETCH) & (np.minimum(first, last) > _FAR * stride) & (last > first - stride)
    return float(stalled.mean() + _STRETCH * crashed.mean())
