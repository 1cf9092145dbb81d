"""Whether an episode succeeded, by the flags of its steps."""

from collections.abc import Mapping

import numpy as np

from goalrl.goals.fields import DESIRED, Info, read_success, read_successes
from goalrl.spaces.base import as_numbers
from goalrl.spaces.infos import Infos
from goalrl.stepwise import Flags, Indices, count, listed, negated, pick, where, with_room
from goalrl.trees import leaves

_PROGRESS = np.dtype(
    [
        ("length", np.int64),
        ("sign", np.int8),  # The last step's.
        ("is_flagged", bool),
        ("any_success", bool),
        ("was_goal_missed", bool),  # The goal changed though it had not been met.
        ("changed_at", np.int64),
        ("first_duration", np.int64),  # Of the first goal, once it has changed.
        ("durations_vary", bool),
    ],
    align=True,
)


def success_sign(info: Info) -> int:
    """1 for a success, -1 for a failure and 0 for no flag."""
    return 0 if (flag := read_success(info)) is None else 2 * flag - 1


def success_signs(infos: Infos) -> np.ndarray:
    signs = np.zeros(len(infos), np.int8)
    for rows, fields in infos.groups:
        if (flags := read_successes(fields)) is not None:
            signs[rows] = 2 * flags - 1
    return signs


class Outcomes:
    """Follows an episode of each env, for one env or many at once. Success is the last step's flag.

    Some envs draw a new goal whenever one is met, so that time always runs out on the way to another. Such an episode
    succeeds if it met a goal, and did not then end in failure. Goals that drift, or change on a timer, are not that.
    """

    def __init__(self) -> None:
        self._goals: list[np.ndarray] = []
        self._keep(np.zeros(0, _PROGRESS))

    def begin(self, envs: Indices, goals: list[np.ndarray]) -> None:
        """`goals` are the leaves of the desired goal."""
        if (needed := max(listed(envs)) + 1) > len(self._progress):
            self._keep(with_room(self._progress, needed))
            blanks = (np.zeros((0, *goal.shape[np.ndim(envs) :]), goal.dtype) for goal in goals)
            self._goals = [with_room(kept, needed) for kept in self._goals or blanks]
        self._progress.put(envs, np.zeros((), _PROGRESS))
        for kept, goal in zip(self._goals, goals, strict=True):
            kept[envs] = goal

    def add(self, envs: Indices, goals: list[np.ndarray], signs: Indices) -> None:
        """One step, with the goals after it and its `success_sign`."""
        self.lengths[envs] += 1
        changed: Flags = False
        for kept, goal in zip(self._goals, goals, strict=True):
            before = kept.take(envs, axis=0) if isinstance(envs, np.ndarray) else kept[envs]
            if before.tobytes() != goal.tobytes():
                changed = changed | (before != goal).any(axis=tuple(range(np.ndim(envs), goal.ndim)))
                kept[envs] = goal
        if count(changed):
            # Some mazes show a new goal only one step after it has come into force.
            self._change_goal(pick(envs, changed), pick((signs > 0) | (self._signs[envs] > 0), changed))
        self._signs[envs] = signs
        if count(flagged := signs != 0):
            self._is_flagged[pick(envs, flagged)] = True
        if count(succeeded := signs > 0):
            self._progress["any_success"][pick(envs, succeeded)] = True

    def of(self, envs: Indices, terminated: Flags) -> tuple[Flags, Flags, Flags]:
        """Whether any step had a flag, whether the episode succeeded, and whether any step did."""
        own = self._progress.take(envs)
        duration, first = own["length"] - own["changed_at"], own["first_duration"]
        differs = where(duration > 0, duration != first, own["changed_at"] == first)  # Or it was only just redrawn.
        is_redrawn = (first > 0) & negated(own["was_goal_missed"]) & (own["durations_vary"] | differs)
        return own["is_flagged"], (own["sign"] > 0) | (is_redrawn & negated(terminated)), own["any_success"]

    def _change_goal(self, envs: Indices, was_met: Flags) -> None:
        progress, lengths = self._progress, self.lengths[envs]
        duration, first = lengths - progress["changed_at"][envs], progress["first_duration"][envs]
        progress["was_goal_missed"][envs] |= negated(was_met)
        progress["durations_vary"][envs] |= (first > 0) & (duration != first)
        progress["first_duration"][envs], progress["changed_at"][envs] = where(first > 0, first, duration), lengths

    def _keep(self, progress: np.ndarray) -> None:
        self._progress = progress
        self.lengths, self._signs, self._is_flagged = progress["length"], progress["sign"], progress["is_flagged"]


class EpisodeSuccess:
    """The outcome of one episode, from observations as the env gives them. It is None while no step has a flag."""

    def __init__(self, first: object) -> None:
        self._keys = [DESIRED] if isinstance(first, Mapping) and DESIRED in first else []
        self._outcomes, self._has_terminated = Outcomes(), False
        self._outcomes.begin(0, self._read_goal(first))

    def add(self, observation: object, info: Info, terminated: bool) -> None:
        self._outcomes.add(0, self._read_goal(observation), success_sign(info))
        self._has_terminated = terminated

    @property
    def success(self) -> bool | None:
        is_flagged, success, _ = self._outcomes.of(0, self._has_terminated)
        return bool(success) if is_flagged else None

    @property
    def any_success(self) -> bool | None:
        is_flagged, _, any_success = self._outcomes.of(0, self._has_terminated)
        return bool(any_success) if is_flagged else None

    def _read_goal(self, observation: object) -> list[np.ndarray]:
        parts = (leaf for key in self._keys for leaf in leaves(observation[key]))  # type: ignore[index]
        return [as_numbers(part, DESIRED).astype(np.float64).ravel() for part in parts]
