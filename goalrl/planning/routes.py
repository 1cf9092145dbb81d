"""Following a graph to a goal, and finding another way when the policy does not get on.

Each env's route is a row of a few small arrays, and all share the searches of one atlas. A route leaves the graph at
its `exit`, the landmark from which it leaps to the goal. A way round failed edges needs no search of its own: it is the
cheapest way to a landmark `via`, one edge to the landmark `beyond`, and the cheapest way from there.
"""

import functools
from typing import NamedTuple

import numpy as np

from goalrl.planning.atlas import NO_WAY, UNIT, Atlas
from goalrl.rows import Batch
from goalrl.traceable import is_traced, lookup, per_env, pick, refreshed

_STEPWISE_HORIZON = 12
"""Under this, about every step enters another cell. There is no pace to keep, and the next landmark is shown."""
REACH = 2.5
"""In radii: a goal off the graph is shown no further away than this."""
_LEAP_COST = 1000.0 * UNIT
"""For each radius of a straight line off the graph, which is thus the last resort."""
_JUMP, _THERE = 5.0, 0.999
_SETBACK, _MOST_SETBACKS = 8.0, 8
"""The factor on the cost of an edge or a leap, each time that it fails on a route."""
_where = functools.partial(refreshed, pads=False)


class Progress(NamedTuple):
    shown: np.ndarray
    """What to show the policy in place of the goal."""
    is_there: np.ndarray
    routes: Batch


def no_routes(atlas: Atlas, envs: int, *, failures: int = 16) -> Batch:
    """Zeros. Each route remembers so many of its latest `failures`."""
    numbers = {"edition": (3,), "goal": atlas.places.shape[1:], "last": atlas.places.shape[1:]}
    numbers |= {"least_total": (), "least_gap": (), "setbacks": (failures,)}
    counts = {
        "exit": (),
        "via": (),
        "beyond": (),
        "best": (),
        "waited": (),
        "sources": (failures,),
        "targets": (failures,),
    }
    flags = dict.fromkeys(("is_off_graph", "is_leaping", "has_failed"), ())
    kinds = (numbers, np.float32), (counts, np.int64), (flags, bool)
    return {key: np.zeros((envs, *shape), dtype) for shapes, dtype in kinds for key, shape in shapes.items()}


def follow(atlas: Atlas, routes: Batch, achieved: np.ndarray, desired: np.ndarray) -> Progress:
    """One step of every env. A route is made anew if its goal has changed, or a jump shows that an episode has begun.

    Where a route `has_failed`, its first `sources` and `targets` name the edge, and are equal for the leap to the goal.
    """
    here, there = atlas.place(achieved), atlas.place(desired)
    cell, gap = atlas.cell(here), _length(there - here)
    routes = _planned(atlas, routes, cell, here, there)
    # A leap goes on while it gains ground, though it may pass nearer to other landmarks than its own.
    cell = np.where(routes["is_leaping"], routes["exit"], cell)
    way = _way(atlas, routes, cell)
    is_leaving = way["total"] == 0
    routes = routes | {
        "via": way["via"],
        "beyond": way["beyond"],
        "last": here,
        "is_leaping": is_leaving & routes["is_off_graph"],
    }
    routes = _timed(atlas, routes, cell, way["total"], gap)

    ahead = landmark = atlas.onward(cell, way["heading"])
    if atlas.horizon >= _STEPWISE_HORIZON:
        # The landmark two edges on keeps up the policy's pace. But one that stalls may be trying to cut a corner.
        further = atlas.onward(ahead, np.where(ahead == way["heading"], way["then"], way["heading"]))
        landmark = np.where(routes["waited"] > atlas.horizon // 2, ahead, further)
    routes = _where(routes["has_failed"], _set_back, routes | {"source": cell, "target": ahead}, routes)

    rows, goal = (slice(None), *[None] * (desired.ndim - 1)), desired
    if desired.dtype.kind == "f" and not atlas.codes:
        nearer = achieved + (desired - achieved) * (REACH / np.maximum(gap, REACH))[rows]
        goal = np.where((routes["is_leaping"] & (gap > REACH))[rows], nearer.astype(desired.dtype), desired)
    shows_goal = is_leaving | ((landmark == routes["exit"]) & ~routes["is_off_graph"])
    shown = np.where(shows_goal[rows], goal, lookup(atlas.goals, landmark).astype(desired.dtype))
    return Progress(shown, gap < 0.99, routes)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt((vectors * vectors).sum(axis=1))


def _planned(atlas: Atlas, routes: Batch, cell: np.ndarray, here: np.ndarray, there: np.ndarray) -> Batch:
    """With a way from here for the routes that are new, have failed, or have strayed to where theirs does not lead."""
    radius, size, _ = atlas.edition
    is_new = (routes["edition"][:, 0] != radius) | (routes["edition"][:, 1] > size)
    is_new = is_new | (_length(here - routes["last"]) > _JUMP) | (_length(there - routes["goal"]) > 0.5)

    def begun(given: Batch) -> Batch:
        cleared = {key: np.zeros_like(given[key]) for key in ("sources", "targets", "setbacks", "exit")}
        return cleared | {"goal": given["there"]}

    routes = _where(is_new, begun, routes | {"there": there}, routes)
    has_strayed = ~routes["is_leaping"] & (atlas.cost(cell, routes["exit"]) > NO_WAY / 2)
    is_due = is_new | routes["has_failed"] | has_strayed
    return _where(is_due, functools.partial(_search, atlas), routes | {"cell": cell}, routes)


def _search(atlas: Atlas, routes: Batch) -> Batch:
    """The cheapest exit, and the cheapest landmark to pass on the way there, when what has failed costs more."""
    cell, gaps = routes["cell"], atlas.gaps(routes["goal"])
    count = None if is_traced(cell) else np.count_nonzero(routes["setbacks"].any(axis=0))
    sources, targets, setbacks = (routes[key][:, :count] for key in ("sources", "targets", "setbacks"))
    leaps = np.where((gaps < _THERE) & (np.arange(len(atlas)) == gaps.argmin(axis=1)[:, None]), 0, _LEAP_COST * gaps)
    is_leap = (sources == targets) & (setbacks > 0)
    if is_traced(cell) or is_leap.any():
        # What bars the leap from one landmark is likely to bar it from the neighbours too.
        bars = ((atlas.gaps(lookup(atlas.places, sources)) < 2) & is_leap[..., None]).sum(axis=1)
        factors = _SETBACK ** np.minimum(bars, _MOST_SETBACKS).astype(np.float32)
        leaps = np.where(bars > 0, np.maximum(leaps, _LEAP_COST) * factors, leaps)
    outward = atlas.costs_from(cell)
    via = beyond = last = (outward + leaps).argmin(axis=1)
    if count != 0 and len(atlas.edges[0]):
        via, beyond = _way_round(atlas, cell, last, sources, targets, setbacks)
    return {"exit": last, "via": via, "beyond": beyond, "is_off_graph": pick(leaps, last) > 0} | {
        "is_leaping": np.zeros_like(cell, bool),
        "waited": np.zeros_like(cell),
        "least_total": np.full_like(cell, NO_WAY, np.float32),
        "least_gap": np.full_like(cell, NO_WAY, np.float32),
        "edition": per_env(cell, atlas.edition),
    }


def _way_round(
    atlas: Atlas, cell: np.ndarray, last: np.ndarray, sources: np.ndarray, targets: np.ndarray, setbacks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the edge that joins the two halves of the cheapest way. Both are `last` if the direct way is best."""
    outward, inward, spans = atlas.costs_from(cell), atlas.costs_to(last), atlas.cost(sources, targets)
    penalties = (setbacks * spans)[:, None]
    # A cheapest way takes a failed edge if going by that edge costs the same.
    by_edge = (atlas.cost(cell[:, None], sources) + spans)[..., None] + atlas.costs_from(targets)
    outward = outward + (penalties @ (by_edge == outward[:, None]).astype(np.float32))[:, 0]
    by_edge = atlas.costs_to(sources) + (spans + atlas.cost(targets, last[:, None]))[..., None]
    inward = inward + (penalties @ (by_edge == inward[:, None]).astype(np.float32))[:, 0]
    starts, ends, weights = atlas.edges
    is_failed = (sources * len(atlas) + targets).astype(np.int32)[..., None] == np.int32(starts * len(atlas) + ends)
    totals = np.take(outward, starts, axis=1) + np.take(inward, ends, axis=1) + weights
    totals += (penalties @ is_failed.astype(np.float32))[:, 0]
    best = totals.argmin(axis=1)
    is_cheaper = pick(totals, best) < pick(inward, cell)
    return np.where(is_cheaper, lookup(starts, best), last), np.where(is_cheaper, lookup(ends, best), last)


def _way(atlas: Atlas, routes: Batch, cell: np.ndarray) -> Batch:
    """From these cells: the landmark to head for, the one to head for `then`, and the total cost to the exit."""
    last = routes["exit"]
    way = {"via": routes["via"], "beyond": routes["beyond"], "heading": last, "then": last}
    way["total"] = atlas.cost(cell, last)
    return _where(routes["via"] != last, functools.partial(_detour, atlas), routes | {"cell": cell}, way)


def _detour(atlas: Atlas, routes: Batch) -> Batch:
    """`via` and `beyond` count until they are passed, and only where the direct way has failed."""
    cell, last, sources, targets = routes["cell"], routes["exit"], routes["sources"], routes["targets"]
    is_past = (cell == routes["beyond"]) | (cell == last)
    via = np.where(is_past, last, np.where(cell == routes["via"], routes["beyond"], routes["via"]))
    beyond = np.where(is_past | (cell == routes["via"]), last, routes["beyond"])
    by_edge = atlas.cost(cell[:, None], sources) + atlas.cost(sources, targets) + atlas.cost(targets, last[:, None])
    is_barred = ((by_edge == atlas.cost(cell, last)[:, None]) & (sources != targets)).any(axis=1)
    heading, then = np.where(is_barred, via, last), np.where(is_barred, beyond, last)
    total = atlas.cost(cell, heading) + atlas.cost(heading, then) + atlas.cost(then, last)
    return {"via": via, "beyond": beyond, "heading": heading, "then": then, "total": total}


def _timed(atlas: Atlas, routes: Batch, cell: np.ndarray, total: np.ndarray, gap: np.ndarray) -> Batch:
    """With the steps since the last progress: along the graph, or beyond its end towards the goal."""
    least_total = routes["least_total"]
    if not is_traced(total) and (is_stale := routes["edition"][:, 2] != atlas.edition[2]).any():
        least_total = np.where(is_stale, _way(atlas, routes, routes["best"])["total"], least_total)  # Costs changed.
    is_nearer = (total == 0) & (gap < np.maximum(routes["least_gap"] - 0.25, _THERE))
    is_cheaper = (total < least_total) | (gap < _THERE)
    waited = np.where(is_nearer | is_cheaper, 0, routes["waited"]) + 1
    return routes | {
        "edition": per_env(total, atlas.edition),
        "least_gap": np.where(is_nearer, gap, routes["least_gap"]),
        "least_total": np.where(is_cheaper, total, least_total),
        "best": np.where(is_cheaper, cell, routes["best"]),
        "waited": waited,
        "has_failed": waited > atlas.horizon,
    }


def _set_back(routes: Batch) -> Batch:
    """With the step from `source` to `target` as the latest failure. `setbacks` add so many times an edge's cost."""
    source, target = routes["source"][:, None], routes["target"][:, None]
    before = (routes["setbacks"] * ((routes["sources"] == source) & (routes["targets"] == target))).sum(axis=1)
    setback = np.minimum((_SETBACK - 1) * (1 + before[:, None]), _SETBACK**_MOST_SETBACKS)
    latest = {"sources": source, "targets": target, "setbacks": setback}
    return {key: np.concatenate([new, routes[key][:, :-1]], axis=1) for key, new in latest.items()}
