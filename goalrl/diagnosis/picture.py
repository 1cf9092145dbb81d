"""The picture of a diagnosis: a panel for each kind of evidence, framed where a finding rests on it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from goalrl.diagnosis.causes import Finding
from goalrl.diagnosis.history import BOUND, EVALUATED, PLAYED, RETURNS, VALUE, History
from goalrl.errors import require
from goalrl.outputs.outputs import check_output, drafting
from goalrl.run.soundness import DIVERGED
from goalrl.stored.storage import PathLike
from goalrl.studies.formats import printable
from goalrl.studies.plotting import STYLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _ORANGE = "#0072B2", "#D55E00"
_EPISODES_DRAWN = 30
_MOST_DOTS = 10_000


def draw_history(history: History, findings: Sequence[Finding], output: PathLike) -> None:
    path = check_output(output, (".png", ".svg", ".pdf"))
    panels = {_progress: ["still_improving"]}
    if history.episodes and history.goal_names:
        panels[_goals] = ["out_of_reach", "never_moves"]
        panels[_distances] = ["too_short", "met_at_start", "never_met", "crashes"]
    if history.episodes and history.episodes[0].actions.size:
        panels[_actions] = ["saturated"]
    if VALUE in history.curves or DIVERGED in history.curves:
        panels[_values] = ["values_diverge"]
    with require("matplotlib", "plot").rc_context(STYLE), drafting(path) as draft:
        from matplotlib.figure import Figure

        rows, columns = (2, (len(panels) + 1) // 2) if len(panels) > 2 else (1, len(panels))
        figure = Figure(figsize=(3.8 * columns, 3 * rows), layout="constrained")
        for place, (draw, causes) in enumerate(panels.items(), 1):
            draw(axes := figure.add_subplot(rows, columns, place), history)
            if titles := [finding.title for finding in findings if finding.cause in causes]:
                axes.set_facecolor("#FFF4E8")
                axes.set_title(titles[0], color=_ORANGE, weight="bold")
            if axes.get_legend_handles_labels()[0]:
                axes.legend(frameon=True)
        figure.savefig(draft, dpi=130)


def _progress(axes: "Axes", history: History) -> None:
    has_success = history.success is not None
    for key, label, colour in zip(
        (EVALUATED, PLAYED) if has_success else RETURNS, ("Evaluation", "Training"), (_BLUE, "0.6"), strict=True
    ):
        if key in history.curves:
            axes.plot(*history.curves[key], ".-", color=colour, label=label)
    axes.set(title="Progress", xlabel=history.unit.title(), ylabel="Success rate" if has_success else "Return")
    if has_success:
        axes.set_ylim(-0.02, 1.02)


def _goals(axes: "Axes", history: History) -> None:
    """Along the two numbers in which episodes end furthest from their goals."""
    misses = np.mean([np.abs(episode.desired[-1] - episode.achieved[-1]) for episode in history.recent], axis=0)
    shown = np.sort(np.resize(np.argsort(-misses), 2))
    visited = np.concatenate([episode.achieved[:, shown] for episode in history.episodes])
    goals = np.array([episode.desired[-1, shown] for episode in history.recent])
    axes.plot(*visited[:: len(visited) // _MOST_DOTS + 1].T, ".", color="0.6", ms=2, rasterized=True, label="Achieved")
    axes.plot(*goals.T, "x", color=_BLUE, ms=4, label="Desired")
    x, y = (printable(history.goal_names[axis]) for axis in shown)
    axes.set(title="Goals", xlabel=x, ylabel=y)


def _distances(axes: "Axes", history: History) -> None:
    for succeeded, colour, label in ((False, "0.5", "Never met"), (True, _BLUE, "Met")):
        episodes = [episode for episode in history.recent[-_EPISODES_DRAWN:] if episode.succeeded == succeeded]
        for number, episode in enumerate(episodes):
            axes.plot(episode.distances, color=colour, lw=0.7, label=None if number else label)
    axes.set(title="The latest episodes", xlabel="Step of the episode", ylabel="Distance to the goal", ylim=(0, None))


def _actions(axes: "Axes", history: History) -> None:
    actions = np.concatenate([episode.actions for episode in history.recent]).ravel()
    axes.hist(actions, 20, range=(-1, 1), weights=np.full(len(actions), 1 / len(actions)), color=_BLUE)
    axes.set(title="The latest actions", xlabel="From the lower bound to the upper", ylabel="Share")


def _values(axes: "Axes", history: History) -> None:
    for key, label, style in ((VALUE, "Mean Q", ".-"), (BOUND, "Largest possible return", "--")):
        if key in history.curves:
            steps, values = history.curves[key]
            axes.plot(steps, np.abs(values), style, color=_BLUE if key == VALUE else "0.5", label=label)
    axes.set(title="Values", xlabel=history.unit.title(), ylabel="Size", ylim=(0, None))
