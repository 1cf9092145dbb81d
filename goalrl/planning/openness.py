"""Whether space is open. There a route is a straight line, which a policy finds without a planner."""

import numpy as np

from goalrl.planning.graph import MOST_LANDMARKS, Graph, as_points, nearest
from goalrl.planning.scales import SHORT

_PAIRS = 128
_STRETCH, _SLACK = 1.5, 2.0
"""A way is straight if it is at most this factor and so many radii longer than a line. Steps along axes take 1.41."""
_MOST_DETOURS, _MOST_SEEN_ONCE = 0.05, 0.28


def is_thin(graph: Graph) -> bool:
    """Whether many edges were crossed only once. Then many are still missing, and the gaps look like walls."""
    sources, targets = graph.ends
    both_ways = graph.crossings + graph.crossings[graph.edges.searchsorted(targets * MOST_LANDMARKS + sources)]
    return bool((both_ways == 1).sum() > _MOST_SEEN_ONCE * len(both_ways))


def is_short_way(achieved: np.ndarray, follows: np.ndarray, desired: np.ndarray) -> bool:
    """Whether most of these episodes' goals lie within `SHORT` steps, at a brisk pace and in a straight line."""
    points = as_points(achieved)
    steps = np.linalg.norm(np.diff(points, axis=0)[follows[1:]], axis=1)
    distances = np.linalg.norm((as_points(desired) - points)[~follows], axis=1)
    return bool(np.quantile(distances, 0.75) < SHORT * np.quantile(steps, 0.9))


def straight_share(graph: Graph, starts: np.ndarray, goals: np.ndarray) -> float:
    """The share of goals to which the graph knows a straight way. It is 0 if it shows obstacles.

    Each is taken from another episode's start, since a dataset's own goals lie where its episodes went.
    """
    from scipy.sparse import csgraph, csr_array  # SciPy is slow to import, and most runs never plan.

    stride, goals = max(len(starts) // _PAIRS, 1), np.roll(goals, len(goals) // 2, axis=0)
    (firsts, _), (lasts, gaps) = (nearest(graph.points, graph.locate(each[::stride])) for each in (starts, goals))
    if not (is_covered := gaps < _SLACK * graph.radius).any():
        return 0.0
    firsts, lasts, (sources, targets) = firsts[is_covered], lasts[is_covered], np.array(graph.ends, np.int32)
    lengths = np.linalg.norm(graph.points[sources] - graph.points[targets], axis=1)
    ways = csgraph.dijkstra(csr_array((lengths, (sources, targets)), (len(graph), len(graph))), indices=firsts)
    lines = np.linalg.norm(graph.points[firsts] - graph.points[lasts], axis=1)
    is_detour = ways[np.arange(len(lasts)), lasts] > _STRETCH * lines + _SLACK * graph.radius
    return 0.0 if is_detour.mean() > _MOST_DETOURS else float(is_covered.mean())
