"""The test of what planning assumes: that the way to a goal depends on nothing but the place."""

from goalrl.stateful import Stateful

EPISODES = 12
"""So many finished episodes are judged at a time."""
_LEAST_SUCCESS, _LEAST_DISCOVERY, _BETTER_WITHOUT = 0.15, 2, 0.4
_SHORTEST_PAUSE, _BACK_OFF = 3000, 4


class Probation(Stateful):
    """Pauses planning when its episodes neither meet their goals nor find new places, to see how the policy does alone.

    Routes fail where a key must be carried or a run-up taken, but also where a walker has yet to learn to walk. So only
    successes in the pause show that the graph `misleads`. Without them planning goes on, and pauses grow rarer.
    """

    saved = ("since", "landmarks", "episodes", "successes", "pause_end", "next_pause", "misleads")

    def __init__(self, since: int = 0, landmarks: int = 0) -> None:
        self.since, self.landmarks = since, landmarks
        """The serial number of the first episode that is yet to be judged, and the graph's size before it."""
        self.episodes = self.successes = self.pause_end = self.next_pause = 0
        self.misleads = False

    @property
    def is_paused(self) -> bool:
        return self.pause_end > 0

    def judge(self, met: list[bool], following: int, steps: int, landmarks: int) -> None:
        """Take in whether each of the episodes from `since` to the `following` one met its goal."""
        if not self.is_paused:
            self.episodes, self.successes = self.episodes + len(met), self.successes + sum(met)
            is_fruitless = landmarks - self.landmarks < _LEAST_DISCOVERY * EPISODES
            if is_fruitless and self.successes < _LEAST_SUCCESS * self.episodes and steps >= self.next_pause:
                self.pause_end = steps + max(_SHORTEST_PAUSE, steps // (_BACK_OFF - 1))
        elif sum(met) >= _BETTER_WITHOUT * len(met):
            self.misleads = True
        elif steps >= self.pause_end:
            self.pause_end, self.next_pause = 0, _BACK_OFF * steps
        self.since, self.landmarks = following, landmarks
