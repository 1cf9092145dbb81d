"""The usual causes of a run that fails, each a test of its history."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from goalrl.diagnosis.history import BOUND, EVALUATED, RETURNS, VALUE, History
from goalrl.run.soundness import DIVERGED

_SOLVED = 0.9
_LEAST_EPISODES = 10
_NEAR = 0.1
"""As a share of the distance at an episode's start."""
_OVERSHOOT = 1.25
"""A critic that never sees a success settles at the bound itself."""
_EPISODES_WORTH = 8
"""Hindsight goals lie within an episode, however far the discount looks."""
_STANDARD_ERRORS = 2.5
_SAMPLED_POINTS = 10_000
_NEAR_BOUND = 0.75
"""Exploration noise seldom takes a saturated action further in."""


@dataclass(frozen=True)
class Finding:
    cause: str
    title: str
    evidence: str
    advice: str


def find_causes(history: History) -> list[Finding]:
    """Of the faults of a task only the first counts, since each brings about the signs of those after it."""
    has_goals = len(history.episodes) >= _LEAST_EPISODES and bool(history.goal_names)
    found = [_met_at_start(history), _diverging(history)]
    if not (is_solved(history) or found[0]):
        tests = (_crashing, _too_short, _never_moves, _out_of_reach, _never_met) if has_goals else ()
        fault, improving = next(filter(None, (test(history) for test in tests)), None), _improving(history)
        found += [fault, improving] if fault or improving else [_saturated(history)]
    return [finding for finding in found if finding]


def is_solved(history: History) -> bool:
    """One evaluation of a few episodes may fall short by chance."""
    latest = history.curves[EVALUATED][1, -3:].mean() if EVALUATED in history.curves else 0
    return max(history.success or 0, latest) >= _SOLVED


def _met_at_start(history: History) -> Finding | None:
    """Judged on the first episodes, since a good policy may arrive in one step."""
    firsts = [episode.met[0] for episode in history.episodes[: _LEAST_EPISODES * 2] if episode.met is not None]
    if len(firsts) < _LEAST_EPISODES or (share := np.mean(firsts)) < 0.6:
        return None
    return Finding(
        "met_at_start",
        "The tolerance is met at the start",
        f"{share:.0%} of the first episodes succeed at their first step, so success says little about the policy.",
        "Narrow the tolerance, draw goals further away, or see that goals and tolerance have the same units.",
    )


def _diverging(history: History) -> Finding | None:
    steps, values = history.curves.get(VALUE, np.zeros((2, 1)))
    bound = history.curves[BOUND][1, -1] if BOUND in history.curves else math.inf
    worst = np.abs(values[steps >= 0.75 * steps[-1]]).max()
    longest = max((len(episode.actions) for episode in history.episodes if episode.met is not None), default=math.inf)
    returns = [np.abs(history.curves[key][1]).max() for key in RETURNS if key in history.curves]
    if DIVERGED in history.curves:
        evidence = "the run stopped at a loss or a weight that was not finite."
    elif worst > _OVERSHOOT * max(bound, 1):
        evidence = f"the mean Q has reached {worst:.3g} in size, and no return can exceed {bound:.3g}."
    elif worst > _EPISODES_WORTH * max([longest, *returns]):
        evidence = f"the mean Q has reached {worst:.3g} in size, from episodes of at most {longest:,} steps."
    else:
        return None
    return Finding(
        "values_diverge",
        "The values diverge",
        evidence,
        "Lower learning_rate, updates_per_step or discount, and leave clip_targets and layer_normalization on.",
    )


def _crashing(history: History) -> Finding | None:
    if (share := np.mean([episode.crashed for episode in history.recent])) < 0.6:
        return None
    return Finding(
        "crashes",
        "Episodes end in a crash",
        f"{share:.0%} of the latest ones terminate short of their goal.",
        "Explore more gently, with a lower action_noise and random_actions, or start from demonstrations.",
    )


def _too_short(history: History) -> Finding | None:
    """Failures that still close in when time runs out, with strong actions and at half their mean pace or more."""
    failed = [episode.distances for episode in history.recent if not (episode.succeeded or episode.crashed)]
    if len(failed) < max(0.25 * len(history.recent), _LEAST_EPISODES):
        return None
    actions = np.concatenate([episode.actions for episode in history.recent if not episode.succeeded])
    if actions.size and np.abs(actions).max(axis=1).mean() < 0.6:
        return None
    lengths = np.array([len(distances) - 1 for distances in failed])
    start, late, end = np.array([distances[[0, 2 * (len(distances) - 1) // 3, -1]] for distances in failed]).T
    pace, late_pace = (start - end) / lengths, (late - end) / (lengths - 2 * lengths // 3)
    if (share := np.mean((pace > 0) & (late_pace > pace / 2))) < 0.6:
        return None
    needed = np.quantile(start, 0.9) / np.median(pace)
    return Finding(
        "too_short",
        "The episodes are too short",
        f"{share:.0%} of the latest failures are still closing in at their end, after {np.median(lengths):,.0f} steps.",
        f"At that pace far goals take about {needed:,.0f}. Raise max_episode_length, or let an action move further.",
    )


def _never_moves(history: History) -> Finding | None:
    """Number by number, so that one object of several, or a lift, counts too."""
    gaps = np.mean([np.abs(episode.desired[0] - episode.achieved[0]) for episode in history.episodes], axis=0)
    moves = np.array(
        [np.ptp(episode.achieved[min(1, len(episode.actions) - 1) :], axis=0) for episode in history.recent]
    )
    is_asked = gaps > 0.3 * gaps.max()
    has_moved = moves > 2 * _NEAR * gaps
    if not (is_still := is_asked & (has_moved.mean(axis=0) < 0.05)).any():
        return None
    which = "the achieved goal" if (is_still == is_asked).all() else _listing(history, is_still)
    return Finding(
        "never_moves",
        "The object never moves",
        f"{which} moves in {has_moved[:, is_still].any(axis=1).mean():.0%} of the latest episodes, so hindsight has "
        "nothing to learn from.",
        "See that achieved_goal follows the object and that the robot can reach it. Start nearer, or give "
        "demonstrations.",
    )


def _out_of_reach(history: History) -> Finding | None:
    """Goals far from all achieved ones, by the measure of how far an episode ends from those of the others."""
    latest = history.recent[-100:]
    others = [episode.achieved for episode in history.episodes[: -len(latest)] or history.episodes[::2]]
    visited = np.concatenate(others)
    visited = visited[:: len(visited) // _SAMPLED_POINTS + 1]
    spacing = np.quantile([_nearest(visited, episode.achieved[-1]) for episode in latest], 0.75)
    visited = np.concatenate([visited, *(episode.achieved for episode in latest)])
    gaps = np.array([0 if episode.succeeded else _nearest(visited, episode.desired[-1]) for episode in latest])
    if (share := np.mean(gaps > max(3 * spacing, _NEAR * history.usual_distance))) < 0.4:
        return None
    goals = np.array([episode.desired[-1] for episode in latest])
    axis = np.abs(goals - goals.clip(visited.min(axis=0), visited.max(axis=0))).mean(axis=0).argmax()
    spans = [f"{points[:, axis].min():.3g} to {points[:, axis].max():.3g}" for points in (visited, goals)]
    return Finding(
        "out_of_reach",
        "The goals lie outside all that was achieved",
        f"{share:.0%} of the latest ones do. {history.goal_names[axis]} spans {spans[0]}, and its goals {spans[1]}.",
        "See that both goals have one frame and unit, and that nothing bars the way. Mix in nearer goals, or give "
        "demonstrations.",
    )


def _never_met(history: History) -> Finding | None:
    closest = np.quantile([episode.distances[1:].min() for episode in history.recent], 0.25)
    share = np.mean([episode.succeeded for episode in history.recent])
    if history.recent[0].met is None or share >= 0.05 or closest > _NEAR * history.usual_distance:
        return None
    return Finding(
        "never_met",
        "The tolerance is never met",
        f"a quarter of the latest episodes come within {closest:.2g} of a goal that began "
        f"{history.usual_distance:.2g} away, and {share:.0%} succeed.",
        "Widen the tolerance, or let an action make finer moves. See that success depends on the goals alone.",
    )


def _saturated(history: History) -> Finding | None:
    """Random actions are near a bound a quarter of the time, and hide the policy's."""
    if len(history.episodes) < _LEAST_EPISODES:
        return None
    actions = np.concatenate([episode.actions for episode in history.recent])
    if not actions.size or (share := np.mean(np.abs(actions) > _NEAR_BOUND)) < 0.75:
        return None
    return Finding(
        "saturated",
        "The actions saturate",
        f"{share:.0%} of the latest ones lie near a bound, where the actor's gradient vanishes.",
        "Lower learning_rate or raise action_penalty. If the task needs more force, widen the action space.",
    )


def _improving(history: History) -> Finding | None:
    """By the last third of the run against the one before it, in whichever measure there is."""
    for name, (before, after), least in _measures(history):
        if min(len(before), len(after)) > 1:
            error = math.sqrt(sum(np.var(each, ddof=1) / len(each) for each in (before, after)))
            if (after.mean() - before.mean()) * np.sign(least) > max(abs(least), _STANDARD_ERRORS * error):
                return Finding(
                    "still_improving",
                    "It is still improving",
                    f"{name} went from {before.mean():.3g} to {after.mean():.3g} between the run's last two thirds.",
                    "Train on: resume with the same logdir and twice the length.",
                )
    return None


def _measures(history: History) -> Iterator[tuple[str, Sequence[np.ndarray], float]]:
    """Each with its values in the last two thirds, and the least change that is a gain."""
    if (third := len(history.episodes) // 3) >= _LEAST_EPISODES // 2:
        episodes = history.episodes[-2 * third :]
        yield "success in training", np.split(np.array([each.succeeded for each in episodes], float), 2), 0.05
        ends = np.array([each.distances[-1] for each in episodes])
        yield "the distance at an episode's end", np.split(ends, 2), -0.05 * history.usual_distance
    for key in (key for key in (EVALUATED, *RETURNS) if key in history.curves):
        steps, values = history.curves[key]
        thirds = np.ceil(3 * steps / max(steps[-1], 1))
        yield key, (values[thirds == 2], values[thirds == 3]), 0.1 * np.ptp(values)


def _nearest(points: np.ndarray, point: np.ndarray) -> float:
    return float(np.linalg.norm(points - point, axis=1).min())


def _listing(history: History, chosen: np.ndarray) -> str:
    names = [name for name, is_chosen in zip(history.goal_names, chosen, strict=True) if is_chosen]
    return " or ".join(names[:3]) + f" or {len(names) - 3} more" * (len(names) > 3)
