"""Whether an episode succeeded, by the flags of its steps."""

from collections.abc import Mapping

from goalrl.goals.fields import DESIRED, Info, read_success
from goalrl.spaces.base import as_numbers
from goalrl.trees import leaves


class EpisodeSuccess:
    """Follows one episode, from its first observation or row. Success is the last step's flag.

    Some envs draw a new goal whenever one is met, so that time always runs out on the way to another. Such an episode
    succeeds if it met a goal, and did not then end in failure. Goals that drift, or change on a timer, are not that.
    """

    def __init__(self, first: object) -> None:
        self.any_success: bool | None = None
        """None while no step has had a flag."""
        self._keys = [key for key in first if str(key).split("/")[0] == DESIRED] if isinstance(first, Mapping) else []
        self._goal = self._read_goal(first)
        self._flag = self._has_terminated = self._was_goal_missed = False
        self._durations = [0]
        """Of each goal, in steps."""

    def add(self, observation: object, info: Info, terminated: bool) -> None:
        """One step. `observation` is None where the env did not give it."""
        flag, previous = read_success(info), self._flag
        self._flag, self._has_terminated = bool(flag), terminated
        if flag is not None:
            self.any_success = self.any_success or flag
        self._durations[-1] += 1
        if observation is not None and not self._was_goal_missed:
            goal, before = self._read_goal(observation), self._goal
            if goal != before:
                # Some mazes show a new goal only one step after it has come into force.
                self._goal, self._was_goal_missed = goal, not (flag or previous)
                self._durations.append(0)

    @property
    def success(self) -> bool | None:
        if self.any_success is None:
            return None
        is_redrawn = not self._was_goal_missed and len(set(self._durations) - {0}) > 1
        was_just_redrawn = not self._was_goal_missed and self._durations[1:] == [0]
        return self._flag or ((is_redrawn or was_just_redrawn) and not self._has_terminated)

    def _read_goal(self, observation: object) -> list[bytes]:
        return [as_numbers(leaf, key).tobytes() for key in self._keys for leaf in leaves(observation[key])]  # type: ignore[index]
