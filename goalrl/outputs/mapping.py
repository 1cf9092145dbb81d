"""A picture of where a run has been, and of its way to a goal."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from goalrl.errors import UsageError, require
from goalrl.goals.fields import ACHIEVED, is_goal_space
from goalrl.networks.stages import SubgoalPlanner
from goalrl.outputs.outputs import check_output, drafting
from goalrl.outputs.stored_steps import stored_buffer, stored_dataset
from goalrl.planning.atlas import NO_WAY, Atlas
from goalrl.planning.graph import Graph, as_points
from goalrl.planning.scales import cell_radius
from goalrl.replay import OnlineHERBuffer
from goalrl.replay.trail import Trail
from goalrl.settings import checked
from goalrl.spaces import Dict, Tuple
from goalrl.spec import EnvSpec
from goalrl.stored import storage
from goalrl.stored.migrations import upgrade
from goalrl.training.stored import read_state

_MOST_DOTS = 50_000
_ROUTE_COLOUR = "#D55E00"


def draw_map(
    logdir: storage.PathLike,
    output: storage.PathLike,
    *,
    goal: ArrayLike | None = None,
    start: ArrayLike | None = None,
    axes: Sequence[int] | None = None,
) -> None:
    """Draw a run's visited goals, its graph, each landmark's cost to `goal`, and the route there from `start`.

    `axes` are the two numbers of a goal to draw, by default its first. Without `goal` and `start`, they lie far apart.
    A run that did not plan is drawn with a graph made of its buffer or its dataset. The output is a `.png`, `.svg` or
    `.pdf`.
    """
    path = check_output(output, (".png", ".svg", ".pdf"))
    state = read_state(logdir)
    spec = EnvSpec.from_json(state["env_spec"])
    if not is_goal_space(space := spec.observation_space) or isinstance(space[ACHIEVED], Dict | Tuple):
        raise UsageError(f"A map needs goals that are single arrays, and {logdir} has the observations {space}.")
    size = math.prod(space[ACHIEVED].shape)
    shown = list(checked("axes", (0, 1)[:size] if axes is None else axes, tuple[int, ...], high=size - 1))
    if len(set(shown)) != len(shown) or len(shown) != min(size, 2):
        raise UsageError(f"axes must be two different numbers from 0 to {size - 1}, not {axes!r}.")
    there, here = _point("goal", goal, size), _point("start", start, size)
    require("matplotlib", "plot")

    buffer = stored_buffer(folder := Path(logdir).expanduser(), spec) or stored_dataset(folder, spec)
    graph, rows = Graph(), Trail(buffer).episodes() if isinstance(buffer, OnlineHERBuffer) else None
    visited = np.zeros((0, size)) if rows is None else as_points(rows.achieved)
    stages = upgrade("agent", state).get("networks", {}).get("policy", {}).get("stages", {})
    if planner := stages.get(SubgoalPlanner.__name__):
        graph.load(planner["state"]["graph"])
    elif rows is not None:
        graph.radius = cell_radius(visited, rows.follows)
        graph.add(visited, rows.follows, crashed=rows.crashed)
    else:
        raise UsageError(
            f"{logdir} has no graph, no steps of an OnlineHERBuffer and no dataset on disk, so there is no map."
        )
    if there is None:
        there = _furthest(graph, as_points(graph.goals)[graph.visits.argmax()] if here is None else here)
    here = _furthest(graph, there) if here is None else here
    with drafting(path) as draft:
        _draw(draft, graph, visited[:: len(visited) // _MOST_DOTS + 1], here, there, shown)


def _point(name: str, given: ArrayLike | None, size: int) -> np.ndarray | None:
    if given is None:
        return None
    numbers = np.asarray(given, object).ravel().tolist()
    if len(numbers) != size:
        raise UsageError(f"{name} must be {size} numbers, as a goal of this run is, not {given!r:.80}.")
    return np.array(checked(name, numbers, tuple[float, ...], low=-math.inf))


def _cell(atlas: Atlas, goal: np.ndarray) -> int:
    return int(atlas.cell(atlas.place(goal[None]))[0])


def _furthest(graph: Graph, goal: np.ndarray) -> np.ndarray:
    """The landmark with the longest way to that goal, among those that have one."""
    return as_points(graph.goals)[np.nan_to_num(_edges_to_go(graph.atlas, goal)).argmax()]


def _edges_to_go(atlas: Atlas, goal: np.ndarray) -> np.ndarray:
    """From each landmark to the one nearest the goal; NaN where the graph does not lead there."""
    edges, last = np.full(len(atlas), np.nan), np.array(_cell(atlas, goal))
    edges[last], onward = 0, atlas.onward(np.arange(len(atlas)), last)
    for landmark in np.argsort(atlas.costs_to(last))[1:]:
        edges[landmark] = edges[onward[landmark]] + 1
    return edges


def _route(atlas: Atlas, here: np.ndarray, there: np.ndarray) -> list[int]:
    """The landmarks on the way to the one that is nearest the goal, of those that can be reached."""
    first = _cell(atlas, here)
    gaps = np.where(atlas.costs_from(np.array(first)) < NO_WAY / 2, atlas.gaps(atlas.place(there[None]))[0], np.inf)
    return atlas.path(first, int(gaps.argmin()))


def _draw(path: Path, graph: Graph, visited: np.ndarray, here: np.ndarray, there: np.ndarray, shown: list[int]) -> None:
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    def flat(points: np.ndarray) -> np.ndarray:
        return np.pad(points[:, shown], ((0, 0), (0, 2 - len(shown))))

    # Under a learned distance the graph's points are codes, so landmarks are drawn as the goals that they stand for.
    landmarks = flat(as_points(graph.goals))
    way = np.vstack([flat(here[None]), landmarks[_route(graph.atlas, here, there)], flat(there[None])])
    figure = Figure(figsize=(6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*flat(visited).T, ".", color="0.78", markersize=1, rasterized=True, zorder=0, label="Visited")
    axes.add_collection(
        LineCollection(list(landmarks[np.stack(graph.ends, 1)]), colors="0.4", linewidths=0.4, zorder=1)
    )
    steps = _edges_to_go(graph.atlas, there) * graph.visits.sum() / max(graph.crossings.sum(), 1)
    colours = colormaps["viridis_r"].with_extremes(bad="white")
    x, y = landmarks.T
    dots = axes.scatter(x, y, c=steps, cmap=colours, s=20, edgecolors="0.3", lw=0.3, plotnonfinite=True)
    axes.plot(*way.T, color=_ROUTE_COLOUR, linewidth=2, label="Route")
    axes.plot(*way[0], "o", color=_ROUTE_COLOUR, markersize=8, markeredgecolor="black", label="Start")
    axes.plot(*way[-1], "*", color=_ROUTE_COLOUR, markersize=15, markeredgecolor="black", label="Goal")
    axes.set(**dict(zip(("xlabel", "ylabel"), (f"{ACHIEVED}[{axis}]" for axis in shown), strict=False)))
    axes.set_aspect("equal", "datalim")
    figure.colorbar(dots, label="Steps to the goal, at the pace of training")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=150)
