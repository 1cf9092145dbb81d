"""Whether the parts of a reward that hindsight carries over to other goals are free of the goal.

There are two: the *cost* that `step` pays beside the reward function, and whatever the function takes from `info`,
which shows in its *best* reward, the one at the achieved goal. Nothing here depends on a unit or an origin.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from goalrl.goals.fields import Goal
from goalrl.trees import leaves

DISAGREES_BY_GOAL = (
    "step and compute_reward disagree by an amount that depends on the goal, so other goals would be paid wrongly. "
    "Have step return compute_reward of the goals after the step, or pass reward_fn to learn from that alone. If the "
    "env changes its own tolerance, pass that in info, or change it with state.set_env_attr in a callback instead."
)
_LEAST_FAILURES, _LEAST_EPISODES, _LEAST_STEPS = 10, 4, 200


def reads_goal_in_info(name: str, keys: Iterable[object]) -> str:
    fields = " or ".join(sorted(f"info[{key!r}]" for key in keys))
    return (
        f"{name} reads {fields}, which belongs to the goal that was played, so other goals would be paid wrongly. "
        "Compute that part from achieved_goal and desired_goal."
    )


class Steps(NamedTuple):
    """Played steps `[n]`, under their own goals."""

    distances: np.ndarray
    progress: np.ndarray
    """How much nearer each came."""
    met: np.ndarray
    episodes: np.ndarray
    unit: float
    """The most that a step fell short of its best reward."""

    @classmethod
    def of(
        cls, before: Goal, after: Goal, desired: Goal, met: np.ndarray, episodes: np.ndarray, unit: float
    ) -> "Steps":
        was, now = (np.linalg.norm(_flat(achieved) - _flat(desired), axis=1) for achieved in (before, after))
        return cls(now, was - now, met, episodes, unit)

    def bonus(self, paid: np.ndarray, baseline: Sequence[float]) -> float | None:
        """What most successes get beyond the usual run of failures, or 0. None if these steps cannot tell."""
        failures = paid[~self.met]
        if not self.met.any() or len(failures) < _LEAST_FAILURES:
            return None
        middle = np.quantile(paid[self.met], 0.5, method="higher")
        bonus = float(middle - np.median(failures))
        is_own = np.abs(np.append(failures, baseline) - middle).min() > self._margin(failures, baseline)
        # A crash on the goal is no penalty for success, so a lower amount must recur. One that pays successes as
        # failures is a disagreement about the border.
        return bonus if is_own and (bonus > 0 or (self._recurs(self.met) and -bonus < 0.999 * self.unit)) else 0.0

    def follow_goal(self, paid: np.ndarray, extremes: Sequence[float], baseline: Sequence[float]) -> bool:
        """Whether these amounts go with success, with the distance to the goal, or with progress towards it.

        `extremes` are those of all failures so far.
        """
        failures = paid[~self.met]
        if len(failures) < _LEAST_FAILURES or np.ptp(paid) <= 1e-3 * self.unit:
            return False
        margin, usual = self._margin(failures, baseline), np.append(failures, extremes)
        strays = self.met & ((paid < usual.min() - margin) | (paid > usual.max() + margin))
        if self._recurs(strays) and strays.sum() >= 0.02 * self.met.sum():
            return True
        if len(failures) < _LEAST_STEPS:
            return False
        measures = () if baseline else (self.distances[~self.met], self.progress[~self.met])
        return self._sets_nearest_apart(paid, margin) or any(
            abs(_rank_correlation(failures, m)) > 0.98 for m in measures
        )

    def baseline(self, paid: np.ndarray) -> list[float]:
        """Quantiles of the failures' amounts, if these are enough and vary.

        A skilled policy ties even a cost on actions or on time to its goal, so later steps are judged beside these.
        """
        failures = paid[~self.met]
        if len(failures) < _LEAST_STEPS or np.ptp(failures) <= 1e-3 * self.unit:
            return []
        return np.quantile(failures, np.linspace(0, 1, 64), method="nearest").tolist()

    def _sets_nearest_apart(self, paid: np.ndarray, margin: float) -> bool:
        """Whether most steps get the usual amounts, and all those within some distance of their goals another."""
        extra = paid - np.median(paid[~self.met])
        odd = ~self.met & (np.abs(extra) > margin)
        rest = ~self.met & ~odd & (odd.cumsum() > 0)
        if rest.sum() < _LEAST_STEPS / 2 or not self._recurs(odd):
            return False
        # Failures that are paid as successes show a tolerance that has grown, perhaps bit by bit.
        share = 0.15 if np.allclose(extra[odd], self.unit, rtol=1e-3, atol=0) else 0.0
        return bool(self.distances[odd].max() < np.quantile(self.distances[rest], share))

    def _recurs(self, steps: np.ndarray) -> bool:
        """In several episodes, or in several stretches of an endless one."""
        stretches = zip(self.episodes[steps], np.flatnonzero(steps) // _LEAST_STEPS, strict=True)
        return len(set(stretches)) >= _LEAST_EPISODES

    def _margin(self, *samples: Sequence[float] | np.ndarray) -> float:
        """How much failures' amounts scatter, as with a cost on actions. Levels, as with one on collisions, do not."""
        thirds = ((np.sort(each), len(each) // 3) for each in samples if len(each))
        return 3 * max((ordered[third:] - ordered[:-third]).min() for ordered, third in thirds) + 1e-3 * self.unit


def _flat(goals: Goal) -> np.ndarray:
    return np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves(goals)], axis=1, dtype=float)


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    ranks = [np.sort(each).searchsorted(each) + np.sort(each).searchsorted(each, "right") for each in (first, second)]
    return float(np.corrcoef(ranks)[0, 1]) if all(map(np.ptp, ranks)) else 0.0
