"""Following a graph to a goal, and finding another way when the policy does not get on."""

import math
from collections.abc import Callable

import numpy as np

from goalrl.planning.graph import MOST_LANDMARKS, Graph, shortest_paths

_LOOK_AHEAD = 2
"""The policy is shown the landmark this many edges on, so that it keeps its pace."""
_STEPWISE_HORIZON = 12
"""Under this, about every step enters another cell. There is no pace to keep, and the next landmark is shown."""
REACH = 2.5
"""In radii: a goal off the graph is shown no further away than this."""
_LEAP_COST = 1000.0
"""For each radius of a straight line off the graph, which is thus the last resort."""
_JUMP = 5.0
_SETBACK = 8.0
"""The factor on the cost of an edge or a leap, each time that it fails on a route."""

Locate = Callable[[np.ndarray], np.ndarray]
"""From goals `[n, ...]` to their points `[n, d]`."""


class Route:
    """The way to one point from anywhere, over the graph as it was when the route was made. It changes no graph."""

    def __init__(self, graph: Graph, point: np.ndarray) -> None:
        self.point, self.radius, self.points, self.goals = point, graph.radius, graph.points, graph.goals
        self.patience = graph.horizon
        """The steps that it waits for progress."""
        self.failures: list[tuple[int, int]] = []
        """The edges on which the policy made no progress. A target of -1 stands for the leap to the goal."""
        self._edges, self._ends, self._costs = graph.edges, graph.ends, graph.costs()
        self.gap, self._last = math.inf, point.tolist()
        """The gap is the straight way to the goal at the latest step, in radii."""
        self._axes = np.ascontiguousarray(self.points.T)
        gaps = np.linalg.norm(self.points - point, axis=1) / self.radius
        self.is_on_graph = bool(gaps.min() < 1)
        self._exits = _LEAP_COST * gaps
        if self.is_on_graph:
            self._exits[gaps.argmin()] = 0
        self._least_total, self._least_gap, self._waited = math.inf, math.inf, 0
        self.leap: int | None = None
        """The landmark at which the route has left the graph."""
        self.totals, self.onward = shortest_paths(*self._ends, self._costs, self._exits)

    def serves(self, here: np.ndarray, there: np.ndarray) -> bool:
        """Whether the goal is still about the same, and no jump shows that another episode has begun."""
        has_jumped = math.dist(here.tolist(), self._last) > _JUMP * self.radius
        return not has_jumped and math.dist(there.tolist(), self.point.tolist()) <= self.radius / 2

    def cell(self, point: np.ndarray) -> int:
        gaps = self._axes - point[:, None]
        return int(np.einsum("ij,ij->j", gaps, gaps).argmin())

    def path(self, point: np.ndarray) -> list[int]:
        """The landmarks from there on."""
        path = [self.cell(point)]
        while self.onward[path[-1]] >= 0:
            path.append(self.onward[path[-1]])
        return path

    def advance(self, point: np.ndarray) -> int:
        """Note a step's arrival. Gives the landmark to head for, or -1 for the goal itself."""
        # A leap goes on while it gains ground, though it may pass nearer to other landmarks than its own.
        cell = self.cell(point) if self.leap is None else self.leap
        self._last = point.tolist()
        self.gap = math.dist(self._last, self.point.tolist()) / self.radius
        if self.onward[cell] < 0 and self.gap < max(self._least_gap - 0.25, 1):
            self._least_gap, self._waited = self.gap, 0
        if self.totals[cell] < self._least_total or self.gap < 1:
            self._least_total, self._waited = self.totals[cell], 0
        self._waited += 1
        if self._waited > self.patience:
            self._give_up(cell)
            cell = self.cell(point)
        if self.onward[cell] < 0:
            self.leap = cell if self.totals[cell] else None
            return -1
        # A policy that stalls may be trying to cut a corner.
        is_careful = self.patience < _STEPWISE_HORIZON or self._waited > self.patience / 2
        for _ in range(1 if is_careful else _LOOK_AHEAD):
            cell = cell if self.onward[cell] < 0 else self.onward[cell]
        return cell if self.totals[cell] else -1

    def _give_up(self, cell: int) -> None:
        target = self.onward[cell]
        self.failures.append((cell, target))
        if target >= 0:
            self._costs[self._edges == cell * MOST_LANDMARKS + target] *= _SETBACK
        else:  # What bars the leap from here is likely to bar it from the neighbours too.
            beside = np.linalg.norm(self.points - self.points[cell], axis=1) < 2 * self.radius
            self._exits[beside] = np.minimum(_SETBACK * np.maximum(self._exits[beside], _LEAP_COST), 1e12)
        self.totals, self.onward = shortest_paths(*self._ends, self._costs, self._exits)
        self._least_total, self._least_gap, self._waited, self.leap = math.inf, math.inf, 0, None


class Guide:
    """Turns far goals into near ones, for any number of envs. It keeps a route for each until its goal changes.

    With `locate`, points are not the goals themselves but coordinates that it gives for them.
    """

    def __init__(self, graph: Graph, locate: Locate | None = None) -> None:
        self.graph, self._locate = graph, locate
        self.routes: dict[int, Route] = {}

    def waypoints(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """What to show the policy in place of the `desired` goals `[envs, ...]`. Call it once for each step."""
        if not len(self.graph):
            return desired
        locate, shown = self._locate or self.graph.locate, np.array(desired)
        is_plain = self._locate is None and not self.graph.codes
        for env, (here, there) in enumerate(zip(locate(achieved), locate(desired), strict=True)):
            route = self.routes.get(env)
            if route is None or not route.serves(here, there):
                route = self.routes[env] = Route(self.graph, there.copy())
            if (landmark := route.advance(here)) >= 0:
                shown[env] = route.goals[landmark]
            elif route.gap > REACH and route.leap is not None and is_plain and shown.dtype.kind == "f":
                shown[env] = (here + (there - here) * REACH / route.gap).reshape(shown.shape[1:])
        return shown

    def reset(self, envs: np.ndarray | None = None) -> None:
        """Forget the routes and their failures: all, or those where `envs` is true."""
        for env in list(self.routes) if envs is None else np.flatnonzero(envs).tolist():
            self.routes.pop(env, None)
