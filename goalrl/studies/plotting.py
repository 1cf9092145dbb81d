"""Learning curves, joined over seeds and drawn."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from goalrl.errors import require, unknown
from goalrl.outputs.outputs import check_output, drafting
from goalrl.stored.storage import PathLike
from goalrl.studies.formats import printable
from goalrl.studies.intervals import CONFIDENCE, interquartile_mean
from goalrl.studies.studies import SECONDS, STEP, USUAL_METRICS, Group, Runs, as_text, read_study

Curve = tuple[ArrayLike, ArrayLike] | np.ndarray

BANDS = {
    "range": "Line: median. Band: lowest to highest run.",
    "interval": f"Line: interquartile mean. Band: {CONFIDENCE:.0%} bootstrap interval.",
}
_SUFFIXES = (".png", ".svg", ".pdf")
_AXES = {"steps": (STEP, "Environment steps"), "time": (SECONDS, "Training time (s)")}
_MOST_POINTS = 1500
"""As many as the figure has pixels across."""
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_DASHES = ("-", "--", ":", "-.")
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
}


def plot(
    runs: Runs,
    output: PathLike,
    *,
    x: str = "steps",
    metric: str | None = None,
    band: str = "range",
    title: str | None = None,
) -> None:
    """Draw `metric` of logdirs, or of folders of them, against `"steps"` or `"time"`, as a `.png`, `.svg` or `.pdf`.

    Runs with equal settings give one line: their median within their `"range"`, or their interquartile mean within its
    bootstrap `"interval"`. `metric` is by default success, or else the return, and `title` the env.
    """
    check_output(output, _SUFFIXES)
    for kind, given, known in (("axis", x, _AXES), ("band", band, BANDS)):
        if given not in known:
            raise unknown(kind, given, known)
    x_key, x_label = _AXES[x]
    metric, groups = read_study(runs, x_key, metric)
    curves = {
        _label(group, metric): [run.curves[metric] for run in group.runs if metric in run.curves] for group in groups
    }
    envs = {as_text(run.record["env"] or "").rpartition(":")[2] for group in groups for run in group.runs if run.record}
    title = envs.pop() if title is None and len(envs) == 1 else title
    draw_curves(curves, output, x_label=x_label, y_label=USUAL_METRICS.get(metric, metric), title=title, band=band)


def _label(group: Group, metric: str) -> str:
    counts = {outcome: group.count(outcome, metric) for outcome in ("failed", "unfinished")}
    return "; ".join([group.label, *(f"{count} {outcome}" for outcome, count in counts.items() if count)])


def draw_curves(
    curves: Mapping[str, Sequence[Curve]],
    output: PathLike,
    *,
    x_label: str,
    y_label: str,
    title: str | None = None,
    log_x: bool = False,
    band: str = "range",
) -> None:
    """Draw each label's `(xs, ys)` as one line in a band, and say under the axes what these are."""
    path = check_output(output, _SUFFIXES)
    with require("matplotlib", "plot").rc_context(STYLE), drafting(path) as draft:
        from matplotlib.figure import Figure
        from matplotlib.ticker import FuncFormatter

        figure = Figure(figsize=(5, 3.2))
        axes = figure.subplots()
        for index, runs in enumerate(curves.values()):
            xs = middle = low = high = np.zeros(0)  # A label without runs is still in the legend.
            if runs:
                xs, ys = align(runs)
                middle, low, high = interquartile_mean(ys) if band == "interval" else np.quantile(ys, [0.5, 0, 1], 0)
            turn, place = divmod(index, len(_COLOURS))
            colour, dashes = _COLOURS[place], _DASHES[turn % len(_DASHES)]
            axes.plot(xs, middle, color=colour, linestyle=dashes, marker="o" if len(xs) == 1 else None)
            axes.fill_between(xs, low, high, color=colour, alpha=0.18, linewidth=0)
        axes.set(xlabel=x_label, ylabel=y_label, title=printable(title or ""), xscale="log" if log_x else "linear")
        if not log_x:
            axes.set_xlim(left=0)
        if 0 <= axes.dataLim.ymin <= axes.dataLim.ymax <= 1 and "success" in y_label.lower():
            axes.set_ylim(-0.02, 1.02)
        axes.xaxis.set_major_formatter(FuncFormatter(_short_number))
        axes.xaxis.set_minor_formatter("")
        # Under the axes, the legend never hides a curve.
        legend = axes.legend(
            axes.lines,
            [printable(label) + f" ({len(runs)} runs)" * (len(runs) > 1) for label, runs in curves.items()],
            loc="upper center",
            bbox_to_anchor=(0.5, -0.17),
            ncols=2 if max(map(len, curves)) <= 24 else 1,
        )
        if any(len(runs) > 1 for runs in curves.values()):
            axes.annotate(BANDS[band], (0.5, 0), xycoords=legend, ha="center", va="top", fontsize=7.5, color="0.35")
        figure.savefig(draft, dpi=300, bbox_inches="tight")


def align(runs: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Shared xs `[points]` and each run's ys there, `[runs, points]`, over the span that half the runs cover.

    A run that stopped sooner keeps its last value. Dropping it would sink the median just when a run succeeds.
    """
    arrays = [_thinned(np.asarray(run, float)) for run in runs]
    first = statistics.median_low(xs[0] for xs, _ in arrays)
    last = statistics.median_high(xs[-1] for xs, _ in arrays)
    shared = _thinned(np.unique(np.concatenate([xs for xs, _ in arrays]).clip(first, last)))
    return shared, np.array([np.interp(shared, xs, ys) for xs, ys in arrays])


def _thinned(points: np.ndarray) -> np.ndarray:
    count = points.shape[-1]
    return points[..., np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)]


def _short_number(value: float, position: int) -> str:
    size, unit = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{value / size:g}{unit}"
