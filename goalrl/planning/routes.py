"""Following a graph to a goal, and finding another way when the policy does not get on."""

import math
from typing import Self

import numpy as np

from goalrl.planning.graph import MOST_LANDMARKS, Graph, shortest_paths
from goalrl.rows import Batch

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
_REMEMBERED = (
    "point",
    "totals",
    "onward",
    "leap",
    "_costs",
    "_exits",
    "_last",
    "_least_total",
    "_least_gap",
    "_waited",
)


class Route:
    """The way to one point from anywhere, over the graph as it was when the route was made. It changes no graph."""

    def __init__(self, graph: Graph, point: np.ndarray) -> None:
        self._stand_on(graph)
        self.point, self._last, self._costs = point, point.tolist(), graph.costs()
        gaps = np.linalg.norm(self.points - point, axis=1) / self.radius
        self._exits = _LEAP_COST * gaps
        if gaps.min() < 1:
            self._exits[gaps.argmin()] = 0
        self._search()

    def memory(self) -> Batch:
        """All that it holds beside the graph, as arrays whose shapes follow from the graph's."""
        return {"is_set": np.array(True)} | {name.lstrip("_"): np.asarray(getattr(self, name)) for name in _REMEMBERED}

    @classmethod
    def recall(cls, graph: Graph, memory: Batch) -> Self | None:
        """The route with that `memory`. None if it is empty or cleared, or if the graph has grown since."""
        if not memory.get("is_set") or (len(memory["exits"]), len(memory["costs"])) != (len(graph), len(graph.edges)):
            return None
        route = cls.__new__(cls)
        route._stand_on(graph)
        vars(route).update({name: memory[name.lstrip("_")] for name in _REMEMBERED})
        return route

    def _stand_on(self, graph: Graph) -> None:
        self.radius, self.points, self.goals, self._edges = graph.radius, graph.points, graph.goals, graph.edges
        self._ends, self._axes = graph.ends, np.ascontiguousarray(self.points.T)
        self.patience = graph.horizon
        """The steps that it waits for progress."""
        self.failures: list[tuple[int, int]] = []
        """The edges on which the policy made no progress. A target of -1 stands for the leap to the goal."""
        self.gap = math.inf
        """The straight way to the goal at the latest step, in radii."""

    def _search(self) -> None:
        self.totals, self.onward = shortest_paths(*self._ends, self._costs, self._exits)
        self._least_total, self._least_gap, self._waited = math.inf, math.inf, 0
        self.leap = -1
        """The landmark at which the route has left the graph, or -1."""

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
        cell = self.cell(point) if self.leap < 0 else self.leap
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
            self.leap = cell if self.totals[cell] else -1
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
            self._costs = self._costs * np.where(self._edges == cell * MOST_LANDMARKS + target, _SETBACK, 1)
        else:  # What bars the leap from here is likely to bar it from the neighbours too.
            beside = np.linalg.norm(self.points - self.points[cell], axis=1) < 2 * self.radius
            self._exits = np.where(beside, (_SETBACK * self._exits.clip(_LEAP_COST)).clip(max=1e12), self._exits)
        self._search()


def follow(graph: Graph, route: Route | None, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, Route]:
    """One env's step: what to show the policy in place of `desired`, and the route, which is new if the goal is.

    The goals have a leading axis of one.
    """
    here, there, shown = graph.locate(achieved)[0], graph.locate(desired)[0], np.array(desired)
    if route is None or not route.serves(here, there):
        route = Route(graph, there.copy())
    if (landmark := route.advance(here)) >= 0:
        shown[0] = route.goals[landmark]
    elif route.gap > REACH and route.leap >= 0 and not graph.codes and shown.dtype.kind == "f":
        shown[0] = (here + (there - here) * REACH / route.gap).reshape(shown.shape[1:])
    return shown, route
