"""The cheapest ways between a graph's landmarks. Each search is made when it is first needed, and serves every env."""

from typing import TYPE_CHECKING

import numpy as np

from goalrl.traceable import is_traced, lookup

if TYPE_CHECKING:
    from goalrl.planning.graph import Graph

UNIT = 16
"""Costs are whole numbers of this many to an edge. So their sums are exact, in whichever order they are taken."""
NO_WAY = 1e18


class Atlas:
    """Of a graph as it was at one time. An export holds the tables of all pairs of landmarks."""

    def __init__(self, graph: "Graph") -> None:
        from scipy.sparse import csr_array  # SciPy is slow to import, and most runs never plan.

        size, (sources, targets), weights = len(graph), graph.ends, np.round(UNIT * graph.costs())
        self.radius, self.goals, self.horizon, self.codes = graph.radius, graph.goals, graph.horizon, graph.codes
        self.edition = np.array([graph.radius, size, weights.sum()], np.float32)
        """Landmarks keep their numbers while the first stays and the second does not fall."""
        self._locate, self._origin = graph.locate, graph.points[0]
        self.places = ((graph.points - self._origin) / self.radius).astype(np.float32)
        self._weights, self._squares = -2 * self.places.T, (self.places**2).sum(axis=1)
        self.edges = sources, targets, weights.astype(np.float32)
        ends = sources.astype(np.int32), targets.astype(np.int32)
        self._into, self._out_of = (_Searches(csr_array((weights, way), (size, size))) for way in (ends[::-1], ends))

    def __len__(self) -> int:
        return len(self.places)

    def place(self, goals: np.ndarray) -> np.ndarray:
        """`[n, d]` in radii from the first landmark, where float32 is enough."""
        return ((self._locate(goals) - self._origin) / self.radius).astype(np.float32)

    def cell(self, places: np.ndarray) -> np.ndarray:
        """The landmark that is nearest to each."""
        ranks = places @ self._weights
        ranks += self._squares
        return ranks.argmin(axis=1)

    def gaps(self, places: np.ndarray) -> np.ndarray:
        """`[..., landmarks]`: how far each lies from the places `[..., d]`."""
        return np.sqrt(sum((places[..., axis, None] - each) ** 2 for axis, each in enumerate(self.places.T)))

    def cost(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of the cheapest way, or `NO_WAY`."""
        return lookup(self._into.of(targets).costs, targets, sources)

    def onward(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The next landmark on that way, or the source itself if there is none."""
        return lookup(self._into.of(targets).previous, targets, sources).astype(np.int64)

    def costs_to(self, targets: np.ndarray) -> np.ndarray:
        """`[..., landmarks]`: from each."""
        return lookup(self._into.of(targets).costs, targets)

    def costs_from(self, sources: np.ndarray) -> np.ndarray:
        """`[..., landmarks]`: to each."""
        if is_traced(sources):  # One table serves both ways.
            return self.cost(sources[..., None], np.arange(len(self)))
        return self._out_of.of(sources).costs[sources]

    def path(self, source: int, target: int) -> list[int]:
        """The landmarks of the cheapest way. If there is none, only the source."""
        path, onward = [source], self.onward(np.arange(len(self)), np.array([target]))
        while onward[path[-1]] != path[-1]:
            path.append(int(onward[path[-1]]))
        return path


class _Searches:
    """Dijkstra's algorithm from each landmark, as a row of two tables. Rows that nobody asks for are never touched."""

    def __init__(self, edges: object) -> None:
        self._edges, (size, _) = edges, edges.shape  # type: ignore[attr-defined]
        self._is_known = np.zeros(size, bool)
        self.costs, self.previous = np.empty((size, size), np.float32), np.empty((size, size), np.int16)

    def of(self, starts: np.ndarray) -> "_Searches":
        """With these rows filled in, or all if they are traced."""
        starts = np.arange(len(self.costs)) if is_traced(starts) else starts
        if not (is_known := self._is_known[starts]).all():
            from scipy.sparse.csgraph import dijkstra

            new = np.unique(starts[~is_known])
            costs, previous = dijkstra(self._edges, indices=new, return_predecessors=True)
            self.costs[new] = np.minimum(costs, NO_WAY)
            self.previous[new] = np.where(previous < 0, np.arange(len(self.costs)), previous)
            self._is_known[new] = True
        return self
