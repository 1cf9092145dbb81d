"""Choosing where to go while collecting: mostly where episodes have seldom been, and on from there."""

import numpy as np

from goalrl.planning.graph import Graph, nearest
from goalrl.planning.routes import REACH, Route, follow

_OWN_GOAL_SHARE, _UNREACHED_GOAL_SHARE = 0.5, 0.25
"""Of the episodes, those that first head for the env's goal: if the graph reaches it, and if not."""
_NEARBY = 8.0
"""In radii: a landmark this far off is half as likely to be chosen."""
_CRASH_VISITS = 100
"""A crash in a cell makes it as dull as this many visits."""
_MOST_FAILURES = 3
_DIRECTIONS, _LONGEST_PUSH = 4, 8.0
"""A push takes the emptiest of so many random directions, for at most so many radii."""


class Scout:
    """Through one episode: goes to a little-visited landmark, pushes on from there, and chooses the next.

    If it `can_aim`, and goals are floats, it pushes by showing a goal straight ahead; otherwise it `wanders`.
    The graph is told of the edges that fail.
    """

    def __init__(self, graph: Graph, generator: np.random.Generator, *, can_aim: bool) -> None:
        self.graph, self._generator = graph, generator
        self._route: Route | None = None
        self._can_aim = can_aim and not graph.codes and graph.goals.dtype.kind == "f"
        self._target: np.ndarray | None = None
        """None for the env's own goal."""
        self._has_begun, self._failures, self._steps_there, self._push_steps = False, 0, 0, 0

    @property
    def wanders(self) -> bool:
        """Whether this step's action should be random."""
        return self._push_steps > 0 and not self._can_aim

    def waypoint(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """What to show the policy at this step. Both goals have a leading axis of one."""
        graph = self.graph
        if not self._has_begun:
            self._has_begun, is_reached = True, nearest(graph.points, graph.locate(desired))[1][0] < graph.radius
            if self._generator.random() >= (_OWN_GOAL_SHARE if is_reached else _UNREACHED_GOAL_SHARE):
                self._choose(achieved)
        if self._push_steps:
            return self._push(achieved)
        shown, route = follow(graph, self._route, achieved, desired if self._target is None else self._target)
        self._route = route
        self._steps_there += route.gap < 0.99
        if len(route.failures) > self._failures:
            self._failures, (source, target) = len(route.failures), route.failures[-1]
            if route.radius == graph.radius:
                graph.fail(source, target)
            if target < 0 or self._failures >= _MOST_FAILURES:
                self._begin_push(achieved)
        # At the env's own goal it stays a while, since success may take more than coming near.
        elif self._steps_there > (route.patience if self._target is None else 0):
            self._begin_push(achieved)
        return shown

    def _choose(self, achieved: np.ndarray) -> None:
        graph = self.graph
        gaps = np.linalg.norm(graph.points - graph.locate(achieved), axis=1) / (_NEARBY * graph.radius)
        bounds = (1 / ((1 + graph.visits + _CRASH_VISITS * graph.crashes) ** 2 * (1 + gaps**2))).cumsum()
        self._target = graph.goals[bounds.searchsorted(self._generator.random() * bounds[-1])][None]
        self._route = None
        self._failures = self._steps_there = self._push_steps = 0

    def _begin_push(self, achieved: np.ndarray) -> None:
        graph, self._origin = self.graph, self.graph.locate(achieved)[0].copy()
        directions = self._generator.standard_normal((_DIRECTIONS, len(self._origin)))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        emptiness = nearest(graph.points, self._origin + 1.5 * graph.radius * directions)[1]
        self._direction, self._ground, self._push_steps = directions[emptiness.argmax()], 0.0, graph.horizon // 2 + 1

    def _push(self, achieved: np.ndarray) -> np.ndarray:
        """It lasts for half a horizon, and as long again each time that it has gained half a radius."""
        here, radius = self.graph.locate(achieved)[0], self.graph.radius
        self._push_steps -= 1
        if self._ground + 0.5 < (ground := (here - self._origin) @ self._direction / radius) < _LONGEST_PUSH:
            self._ground, self._push_steps = ground, self.graph.horizon // 2 + 1
        if not self._push_steps:
            self._choose(achieved)
            return self.waypoint(achieved, achieved)
        return (here + REACH * radius * self._direction).reshape(achieved.shape) if self._can_aim else achieved
