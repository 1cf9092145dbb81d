"""Choosing where to go while collecting: mostly where episodes have seldom been, and on from there."""

import numpy as np

from goalrl.planning.graph import MOST_LANDMARKS, Graph
from goalrl.planning.routes import REACH, follow, no_routes
from goalrl.rows import Batch

_OWN_GOAL_SHARE, _UNREACHED_GOAL_SHARE = 0.5, 0.25
"""Of the episodes, those that first head for the env's goal: if the graph reaches it, and if not."""
_NEARBY = 8.0
"""In radii: a landmark this far off is half as likely to be chosen."""
_CRASH_VISITS = 100
"""A crash in a cell makes it as dull as this many visits."""
_MOST_FAILURES = 3
_DIRECTIONS, _LONGEST_PUSH = 4, 8.0
"""A push takes the emptiest of so many random directions, for at most so many radii."""


class Scouts:
    """One for each env. Through an episode, it goes to a little-visited landmark, pushes on, and chooses the next.

    If they `can_aim`, and goals are floats, they push by showing a goal straight ahead; otherwise they wander.
    """

    def __init__(self, graph: Graph, envs: int, *, can_aim: bool) -> None:
        self.graph, self._radius = graph, graph.radius
        self._can_aim = can_aim and not graph.codes and graph.goals.dtype.kind == "f"
        self._routes = no_routes(graph.atlas, envs, failures=_MOST_FAILURES - 1)
        self._has_begun, self._has_target = np.zeros((2, envs), bool)
        self._targets = np.zeros((envs, *graph.goals.shape[1:]), graph.goals.dtype)
        """Where a scout has none, it heads for the env's own goal."""
        self._failures, self._steps_there, self._push_steps = np.zeros((3, envs), int)
        self._origins, self._directions = np.zeros((2, envs, graph.points.shape[1]), np.float32)
        self._ground = np.zeros(envs)

    @property
    def wandering(self) -> np.ndarray:
        """Where this step's action should be random."""
        return (self._push_steps > 0) & (not self._can_aim)

    def serve(self, graph: Graph) -> bool:
        """Whether their places and landmarks still hold."""
        return graph is self.graph and graph.radius == self._radius

    def lead(
        self, achieved: np.ndarray, desired: np.ndarray, is_first: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """What to show the policy at this step, and the edges that have just failed, numbered as the graph's."""
        atlas, shown = self.graph.atlas, desired.copy()
        here = atlas.place(achieved)
        if len(envs := np.flatnonzero(is_first | ~self._has_begun)):
            self._begin(envs, here, desired, generator)
        if len(envs := np.flatnonzero(self._push_steps)):
            self._push(envs, here, generator)
            shown[envs] = achieved[envs]
            if self._can_aim:
                shown[envs] += (REACH * atlas.radius * self._directions[envs]).reshape(-1, *shown.shape[1:])
        if not len(envs := np.flatnonzero(self._push_steps == 0)):
            return shown, np.zeros(0, np.int64)

        goals, has_target = desired[envs], self._has_target[envs]
        goals[has_target] = self._targets[envs[has_target]]
        shown[envs], is_there, routes = follow(atlas, _rows(self._routes, envs), achieved[envs], goals)
        for key, column in routes.items():
            self._routes[key][envs] = column
        has_failed, sources, targets = routes["has_failed"], routes["sources"][:, 0], routes["targets"][:, 0]
        self._failures[envs] += has_failed
        self._steps_there[envs] += is_there
        gives_up = has_failed & ((sources == targets) | (self._failures[envs] >= _MOST_FAILURES))
        # At the env's own goal it stays a while, since success may take more than coming near.
        has_arrived = self._steps_there[envs] > np.where(has_target, 0, atlas.horizon)
        if len(done := envs[gives_up | has_arrived]):
            self._begin_push(done, here, generator)
        return shown, (sources * MOST_LANDMARKS + targets)[has_failed & (sources != targets)]

    def _begin(self, envs: np.ndarray, here: np.ndarray, desired: np.ndarray, generator: np.random.Generator) -> None:
        self._forget(envs)
        self._has_begun[envs], self._has_target[envs] = True, False
        is_reached = self._emptiness(self.graph.atlas.place(desired[envs])) < 1
        explores = generator.random(len(envs)) >= np.where(is_reached, _OWN_GOAL_SHARE, _UNREACHED_GOAL_SHARE)
        self._choose(envs[explores], here, generator)

    def _forget(self, envs: np.ndarray) -> None:
        self._routes["edition"][envs] = self._failures[envs] = self._steps_there[envs] = self._push_steps[envs] = 0

    def _choose(self, envs: np.ndarray, here: np.ndarray, generator: np.random.Generator) -> None:
        graph = self.graph
        interest = ((1 + graph.visits + _CRASH_VISITS * graph.crashes) ** -2.0).astype(np.float32)
        bounds = (interest / (1 + (graph.atlas.gaps(here[envs]) / _NEARBY) ** 2)).cumsum(axis=1)
        chosen = (bounds >= generator.random((len(envs), 1), np.float32) * bounds[:, -1:]).argmax(axis=1)
        self._targets[envs], self._has_target[envs] = graph.goals[chosen], True
        self._forget(envs)

    def _emptiness(self, places: np.ndarray) -> np.ndarray:
        """How far each lies from its landmark."""
        atlas = self.graph.atlas
        return np.linalg.norm(places - atlas.places[atlas.cell(places)], axis=1)

    def _begin_push(self, envs: np.ndarray, here: np.ndarray, generator: np.random.Generator) -> None:
        directions = generator.standard_normal((len(envs), _DIRECTIONS, here.shape[1]), np.float32)
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
        emptiness = self._emptiness((here[envs, None] + 1.5 * directions).reshape(-1, here.shape[1]))
        self._directions[envs] = directions[np.arange(len(envs)), emptiness.reshape(len(envs), -1).argmax(axis=1)]
        self._origins[envs], self._ground[envs] = here[envs], 0
        self._push_steps[envs] = self.graph.atlas.horizon // 2 + 1

    def _push(self, envs: np.ndarray, here: np.ndarray, generator: np.random.Generator) -> None:
        """It lasts for half a horizon, and as long again each time that it has gained half a radius."""
        self._push_steps[envs] -= 1
        ground = ((here[envs] - self._origins[envs]) * self._directions[envs]).sum(axis=1)
        gains = (self._ground[envs] + 0.5 < ground) & (ground < _LONGEST_PUSH)
        self._ground[envs[gains]], self._push_steps[envs[gains]] = ground[gains], self.graph.atlas.horizon // 2 + 1
        if len(ended := envs[self._push_steps[envs] == 0]):
            self._choose(ended, here, generator)


def _rows(columns: Batch, envs: np.ndarray) -> Batch:
    return {key: column.take(envs, axis=0) for key, column in columns.items()}
