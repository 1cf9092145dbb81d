"""Landmarks that cover the visited points, joined by the steps that episodes really took."""

import functools

import numpy as np

from goalrl.planning.atlas import Atlas
from goalrl.planning.codes import Codes
from goalrl.rows import State
from goalrl.stateful import Stateful

MOST_LANDMARKS = 4096
"""A graph that would outgrow this merges its landmarks at a larger radius."""
_COARSENING = 1.25
_CHUNK = 512
_MOST_CANDIDATES = 100_000
"""Landmarks are chosen among this many of the points that are added at once."""
_EDGES_IN_HORIZON, _SHORTEST_HORIZON, _LONGEST_HORIZON = 4, 6, 100
_UNSEEN_COST = 3.0
"""Of the way back along an edge, if no episode took it."""
_FAILURE_COST, _CRASH_COST = 30.0, 200.0
"""What an edge costs more if every try at it fails, and if every step into its landmark ends an episode."""


class Graph(Stateful):
    """Each point belongs to its nearest landmark, and an edge is a step from one landmark's cell to another's.

    So an edge crosses a wall only if a cell does. `points` and `goals` are replaced as the graph grows, never
    written to, and landmarks keep their numbers for as long as the `radius` stays.
    """

    saved = ("codes", "radius", "points", "goals", "visits", "crashes", "edges", "crossings", "failures")

    def __init__(self, radius: float = 1.0) -> None:
        self.radius, self.codes = float(radius), Codes()
        self.points, self.goals = np.zeros((0, 0)), np.zeros(0)
        """Where each landmark lies, and what a policy is shown in order to go there."""
        self.visits, self.crashes = np.zeros((2, 0))
        """The steps that arrived in each cell, and those of them that ended an episode badly."""
        self.edges = np.zeros(0, np.int64)
        """Sorted, each as `source * MOST_LANDMARKS + target`. Every edge has its way back here too."""
        self.crossings, self.failures = np.zeros((2, 0))

    def __len__(self) -> int:
        return len(self.points)

    def __getstate__(self) -> State:
        return {name: getattr(self, name) for name in self.saved}

    @functools.cached_property
    def atlas(self) -> Atlas:
        """The searches over it, which are kept until it changes."""
        return Atlas(self)

    def load(self, state: State) -> None:
        """A worker is sent the same graph many times, and keeps its searches meanwhile."""
        if not all(np.array_equal(getattr(self, key), state[key]) for key in self.saved if key != "codes"):
            vars(self).pop("atlas", None)
        super().load(state)

    @property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges' sources and targets."""
        return np.divmod(self.edges, MOST_LANDMARKS)

    @property
    def horizon(self) -> int:
        """The steps in which episodes usually cross a few cells."""
        usual = _EDGES_IN_HORIZON * self.visits.sum() / max(self.crossings.sum(), 1)
        return round(min(max(usual, _SHORTEST_HORIZON), _LONGEST_HORIZON))

    def locate(self, goals: np.ndarray) -> np.ndarray:
        """Their points: the goals themselves, unless a distance has been learned."""
        return self.codes(goals) if self.codes else as_points(goals)

    def add(self, goals: np.ndarray, follows: np.ndarray, *, crashed: np.ndarray | None = None) -> None:
        """Take in rows of episodes: achieved `goals` `[n, ...]`, and whether each `follows` by a step from the last."""
        if not len(goals):
            return
        vars(self).pop("atlas", None)
        cells = self._cells(self.locate(goals), goals)
        arrivals = 1 + np.flatnonzero(follows[1:])
        self.visits = self.visits + np.bincount(cells[arrivals], minlength=len(self))
        if crashed is not None:
            self.crashes = self.crashes + np.bincount(cells[crashed], minlength=len(self))
        self._link(cells[arrivals - 1], cells[arrivals], np.ones(len(arrivals)), np.zeros(len(arrivals)))

    def fail(self, edges: np.ndarray) -> None:
        """Note that a policy did not get along these `edges`. Each costs more until it has been crossed often again."""
        vars(self).pop("atlas", None)
        places = self.edges.searchsorted(edges[np.isin(edges, self.edges)])
        self.failures = self.failures + np.bincount(places, minlength=len(self.edges))

    def costs(self) -> np.ndarray:
        """Of each edge: about 1 if it is well trodden and safe."""
        seen, (_, targets) = self.crossings, self.ends
        risk = self.crashes / np.maximum(np.bincount(targets, seen, len(self)), np.maximum(self.crashes, 1))
        usual = np.where(seen > 0, 1 + 1 / np.maximum(seen, 1), _UNSEEN_COST)
        return usual + _FAILURE_COST * (self.failures / (self.failures + seen + 1)) ** 2 + _CRASH_COST * risk[targets]

    def _cells(self, points: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """The landmark of each point, after those that had none within a radius have been covered."""
        stride, size, radius = -(-len(points) // _MOST_CANDIDATES), len(self), self.radius
        if not size:
            self._cover(points[::stride], goals[::stride])
            return nearest(self.points, points)[0]
        cells, gaps = nearest(self.points, points)
        outside = stride * np.flatnonzero(gaps[::stride] >= _just_under(radius))
        self._cover(points[outside], goals[outside])
        if self.radius != radius:
            return nearest(self.points, points)[0]
        if len(self) > size:
            new_cells, new_gaps = nearest(self.points[size:], points)
            return np.where(new_gaps < gaps, size + new_cells, cells)
        return cells

    def _cover(self, points: np.ndarray, goals: np.ndarray) -> None:
        """Make a landmark of each point that lies a radius or more from all others, greedily."""
        if not len(self):
            self.points, self.goals, self.visits, self.crashes = points[:1].copy(), goals[:1].copy(), *np.zeros((2, 1))
        for start in range(0, len(points), _CHUNK):
            part = points[start : start + _CHUNK]
            while len(self) + len(new := self._uncovered(part)) > MOST_LANDMARKS:
                self._coarsen()
            if len(new):
                self.points = np.concatenate([self.points, part[new]])
                self.goals = np.concatenate([self.goals, goals[start + new]])
                self.visits, self.crashes = (np.pad(each, (0, len(new))) for each in (self.visits, self.crashes))

    def _uncovered(self, points: np.ndarray) -> np.ndarray:
        (outside,) = (nearest(self.points, points)[1] >= _just_under(self.radius)).nonzero()
        return outside[_spread_out(points[outside], self.radius)]

    def _coarsen(self) -> None:
        self.radius *= _COARSENING
        kept = _spread_out(self.points, self.radius)
        cells, (sources, targets) = nearest(self.points[kept], self.points)[0], self.ends
        self.points, self.goals = self.points[kept], self.goals[kept]
        self.visits, self.crashes = (_sums(cells, each, len(kept)) for each in (self.visits, self.crashes))
        counts = self.crossings, self.failures
        self.edges, self.crossings, self.failures = self.edges[:0], self.crossings[:0], self.failures[:0]
        self._link(cells[sources], cells[targets], *counts)

    def _link(self, sources: np.ndarray, targets: np.ndarray, crossings: np.ndarray, failures: np.ndarray) -> None:
        moves = sources != targets
        sources, targets = sources[moves], targets[moves]
        keys = np.concatenate([self.edges, sources * MOST_LANDMARKS + targets, targets * MOST_LANDMARKS + sources])
        self.edges, places = np.unique(keys, return_inverse=True)
        forward = places[: len(keys) - len(sources)]
        self.crossings = _sums(forward, np.concatenate([self.crossings, crossings[moves]]), len(self.edges))
        self.failures = _sums(forward, np.concatenate([self.failures, failures[moves]]), len(self.edges))


def as_points(goals: np.ndarray) -> np.ndarray:
    return goals.reshape(goals.shape[0], -1).astype(np.float64, copy=False)


def nearest(landmarks: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest of the landmarks `[m, d]` to each of the points `[n, d]`, and its distance."""
    # One product ranks them. It is taken about a landmark, since float32 would lose coordinates far from zero.
    centred = landmarks - landmarks[0]
    weights = np.vstack([-2 * centred.T, (centred**2).sum(axis=1)]).astype(np.float32)
    rows = np.ones((len(points), len(weights)), np.float32)
    rows[:, :-1] = points - landmarks[0]
    cells = np.concatenate([(rows[at : at + _CHUNK] @ weights).argmin(axis=1) for at in range(0, len(rows), _CHUNK)])
    return cells, np.linalg.norm(points - landmarks[cells], axis=1)


def _sums(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Always floats, which `bincount` does not give for no values."""
    return np.bincount(groups, values, count).astype(np.float64)


def _spread_out(points: np.ndarray, radius: float) -> np.ndarray:
    """The index of those points that lie a radius or more from all that were chosen before them."""
    left, chosen = np.arange(len(points)), []
    while len(left):
        chosen.append(left[0])
        left = left[np.linalg.norm(points[left] - points[left[0]], axis=1) >= _just_under(radius)]
    return np.array(chosen, np.intp)


def _just_under(radius: float) -> float:
    """On a grid whose spacing is the radius, rounding must not merge neighbours."""
    return 0.999 * radius
