"""Learning curves: read from runs' metrics, joined over seeds, and drawn."""

import json
import os
import statistics
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goalrl.api.outputs import check_output, drafting
from goalrl.errors import UsageError, require, unknown
from goalrl.run import storage
from goalrl.run.checkpoints import RECORD
from goalrl.run.loggers import METRICS

Curve = tuple[ArrayLike, ArrayLike]

_SUFFIXES = (".png", ".svg", ".pdf")
_AXES = {"steps": ("step", "Environment steps"), "time": ("time/seconds", "Training time (s)")}
_USUAL_METRICS = {
    "eval/success_rate": "Success rate",
    "episode/success": "Success rate in training",
    "eval/mean_return": "Return",
    "episode/return": "Return in training",
}
"""In order of preference."""
_INCIDENTAL = {"seed", "steps", "eval_every", "eval_episodes", "target_success", "save_every", "progress", "check"}
_OF_SPEED = {"backend", "device", "devices", "threads", "overlap", "ray_address"}
"""These set runs apart only on an axis of time."""
_MOST_SETTINGS_IN_A_LABEL = 3
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_DASHES = ("-", "--", ":", "-.")
_STYLE = {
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


def draw_curves(
    curves: Mapping[str, Sequence[Curve]],
    output: storage.PathLike,
    *,
    x_label: str,
    y_label: str,
    title: str | None = None,
    log_x: bool = False,
) -> None:
    """Draw each label's `(xs, ys)` as their median, in a band from the lowest to the highest."""
    path = check_output(output, _SUFFIXES)
    with require("matplotlib", "plot").rc_context(_STYLE), drafting(path) as draft:
        from matplotlib.figure import Figure
        from matplotlib.ticker import FuncFormatter

        figure = Figure(figsize=(5, 3.2))
        axes = figure.subplots()
        for index, (label, runs) in enumerate(curves.items()):
            xs, ys = align(runs)
            turn, place = divmod(index, len(_COLOURS))
            style: dict[str, Any] = {"color": _COLOURS[place], "linestyle": _DASHES[turn % len(_DASHES)]}
            named = f"{label} ({len(runs)} runs)" if len(runs) > 1 else label
            axes.plot(xs, np.median(ys, axis=0), label=named, marker="o" if len(xs) == 1 else None, **style)
            axes.fill_between(xs, ys.min(axis=0), ys.max(axis=0), color=style["color"], alpha=0.18, linewidth=0)
        axes.set(xlabel=x_label, ylabel=y_label, title=title or "", xscale="log" if log_x else "linear")
        if not log_x:
            axes.set_xlim(left=0)
        if 0 <= axes.dataLim.ymin <= axes.dataLim.ymax <= 1 and "success" in y_label.lower():
            axes.set_ylim(-0.02, 1.02)
        axes.xaxis.set_major_formatter(FuncFormatter(_short_number))
        axes.xaxis.set_minor_formatter("")
        # Under the axes, the legend never hides a curve.
        columns = 2 if max(map(len, curves)) <= 24 else 1
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=columns)
        figure.savefig(draft, dpi=300, bbox_inches="tight")


def align(runs: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Shared xs `[points]` and each run's ys there, `[runs, points]`, over the span that half the runs cover.

    A run that stopped sooner keeps its last value. Dropping it would sink the median just when a run succeeds.
    """
    arrays = [np.asarray(run, float) for run in runs]
    first = statistics.median_low(xs[0] for xs, _ in arrays)
    last = statistics.median_high(xs[-1] for xs, _ in arrays)
    shared = np.unique(np.concatenate([xs for xs, _ in arrays]).clip(first, last))
    return shared, np.array([np.interp(shared, xs, ys) for xs, ys in arrays])


def _short_number(value: float, position: int) -> str:
    size, unit = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{value / size:g}{unit}"


@dataclass(frozen=True)
class _Run:
    folder: Path
    settings: dict[str, Any]
    lines: list[dict[str, Any]]

    def curve(self, x_key: str, y_key: str) -> tuple[list[float], list[float]]:
        kept = [line for line in self.lines if x_key in line and isinstance(line.get(y_key), int | float)]
        return [line[x_key] for line in kept], [line[y_key] for line in kept]


def plot(
    runs: Sequence[storage.PathLike], output: storage.PathLike, *, x: str = "steps", metric: str | None = None
) -> None:
    """Draw `metric` of logdirs, or of folders that hold them, against `"steps"` or `"time"`."""
    check_output(output, _SUFFIXES)
    if x not in _AXES:
        raise unknown("axis", x, _AXES)
    x_key, x_label = _AXES[x]
    ignored = _INCIDENTAL if x == "time" else _INCIDENTAL | _OF_SPEED
    folders = {folder.resolve(): folder for run in runs for folder in _find_runs(Path(run).expanduser())}
    found = [_read_run(folder, ignored) for folder in folders.values()]
    metric = _choose_metric(found, x_key, metric)

    groups: dict[str, list[_Run]] = {}
    for run in found:
        if run.curve(x_key, metric)[0]:
            groups.setdefault(json.dumps(run.settings, sort_keys=True), []).append(run)
        else:
            warnings.warn(f"{run.folder} is left out: it has logged no {metric}.", stacklevel=2)
    labelled = zip(_labels(list(groups.values())), groups.values(), strict=True)
    curves = {label: [run.curve(x_key, metric) for run in group] for label, group in labelled}
    envs = {group[0].settings.get("env") for group in groups.values()}
    title = envs.pop() if len(envs) == 1 else None
    draw_curves(curves, output, x_label=x_label, y_label=_USUAL_METRICS.get(metric, metric), title=title)


def _find_runs(folder: Path) -> list[Path]:
    if (folder / RECORD).is_file():
        return [folder]
    if not (found := sorted(path.parent for path in folder.rglob(RECORD))):
        raise UsageError(f"{folder} holds no run. Give the logdir of a training run, or a folder of them.")
    return found


def _read_run(folder: Path, ignored: set[str]) -> _Run:
    stored = storage.read_json(folder / RECORD)
    settings = {key: value for key, value in stored.get("record", {}).items() if key not in ignored}
    settings["env"] = settings.get("env") or stored.get("identity", {}).get("env")
    path = folder / METRICS
    texts = path.read_bytes().splitlines() if path.is_file() else []
    return _Run(folder, settings, [_parse_line(text) for text in texts])


def _parse_line(text: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):  # A run that is live, or was killed, may end in half a line.
        return {}


def _choose_metric(runs: Sequence[_Run], x_key: str, wanted: str | None) -> str:
    """`wanted`, or else the best of the usual metrics that the most runs have."""
    counts = {
        key: sum(bool(run.curve(x_key, key)[0]) for run in runs) for key in ([wanted] if wanted else _USUAL_METRICS)
    }
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    logged = {key for run in runs for line in run.lines for key in line if isinstance(line[key], int | float)}
    if wanted and (others := logged - {wanted}):
        raise unknown("metric", wanted, others)
    raise UsageError(f"There is nothing to draw: {runs[0].folder} has logged no episode yet. Train for longer.")


def _labels(groups: Sequence[Sequence[_Run]]) -> list[str]:
    """A different label for each group: the env if that varies, the algorithm, and what else sets it apart."""
    everyone = [group[0].settings for group in groups]
    named = ("env", "algo") if len({settings["env"] for settings in everyone}) > 1 else ("algo",)
    labels: list[str] = []
    for group, own in zip(groups, everyone, strict=True):
        peers = [other for other in everyone if all(other.get(key) == own.get(key) for key in named)]
        keys = dict.fromkeys(key for peer in peers for key in peer if peer[key] != own.get(key))
        details = [f"{key}={own.get(key)}" for key in keys]
        if len(details) > _MOST_SETTINGS_IN_A_LABEL:  # As between presets. The folders' names then say more.
            details = [_shared_name(group)]
        label = ", ".join([*(own[key] for key in named if own.get(key)), *details]) or _shared_name(group)
        labels.append(f"{label} #{len(labels) + 1}" if label in labels else label)
    return labels


def _shared_name(group: Sequence[_Run]) -> str:
    """`paper` for the folders `paper-0` and `paper-1`, or for `paper/0` and `paper/1`."""
    prefix = os.path.commonprefix([str(run.folder.absolute()) for run in group])  # noqa: RUF071
    return Path(prefix.removesuffix("seed").rstrip("-_. ") if len(group) > 1 else prefix).name
