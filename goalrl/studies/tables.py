"""`goalrl.table`: for each setting of a study, its final success and its steps to a target."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from goalrl.outputs.outputs import check_output, write_text
from goalrl.rows import State
from goalrl.settings import checked
from goalrl.stored.storage import PathLike
from goalrl.studies import formats
from goalrl.studies.intervals import CONFIDENCE, interquartile_mean
from goalrl.studies.studies import STEP, USUAL_METRICS, Group, LoggedRun, Runs, as_text, read_study

_USUAL_TARGET = 0.9
_NOTE = f"Interquartile mean over the runs, with its {CONFIDENCE:.0%} bootstrap interval."
_ENDS = ("", "_low", "_high")
_MISHAPS = ("failed", "unfinished")


@dataclass(frozen=True, kw_only=True)
class Table:
    """Each of `rows` has the settings that tell it apart, `runs`, and `final` with `final_low` and `final_high`.

    `failed` and `unfinished` count among `runs`. A figure is None where no run has logged the metric.
    With a `target` it also has how many runs `reached` it, and `steps_to_target` with its `_low` and `_high`.
    """

    metric: str
    target: float | None
    rows: list[State]

    def __str__(self) -> str:
        return f"{formats.as_columns(list(self._cells(formats.printable)))}\n\n{self._note()}"

    def _repr_markdown_(self) -> str:
        """Also what a notebook shows."""
        cells = list(self._cells(formats.markdown_text))
        return f"{formats.as_markdown(cells, len(self._names()))}\n\n{self._note()}\n"

    def _as_latex(self) -> str:
        cells = list(self._cells(formats.latex_text, formats.latex_number))
        return f"% {self._note()}\n{formats.as_latex(cells, len(self._names()))}\n"

    def _note(self) -> str:
        has_missed = any(math.isinf(row.get("steps_to_target_high") or 0) for row in self.rows)
        left_out = " Final leaves out failed and unfinished runs, unless no run has finished."
        return _NOTE + " A run that missed the target counts as inf." * has_missed + left_out * bool(self._mishaps())

    def _mishaps(self) -> list[str]:
        return [name for name in _MISHAPS if any(row[name] for row in self.rows)]

    def _names(self) -> list[str]:
        keys = list(self.rows[0])
        return keys[: keys.index("runs")]

    def _cells(self, escape: Callable[[str], str], number: Callable[[str], str] = str) -> Iterator[list[str]]:
        names, what = self._names(), USUAL_METRICS.get(self.metric, self.metric)
        counts = ["runs", *self._mishaps()]
        headings = [*names, *map(str.title, counts), f"Final {what.lower() if self.metric in USUAL_METRICS else what}"]
        if self.target is not None:
            headings += [f"Reached {self.target:g}", f"Steps to {self.target:g}"]
        yield [escape(heading) for heading in headings]
        for row in self.rows:
            form = ".2f" if abs(row["final"] or 0) >= 0.01 else ".2g"
            figures = [*(str(row[name]) for name in counts), _with_interval(row, "final", form)]
            if self.target is not None:
                figures += [f"{row['reached']}/{row['runs']}", _with_interval(row, "steps_to_target", ",.0f")]
            yield [*(escape(as_text(row[name])) for name in names), *map(number, figures)]


def _with_interval(row: State, key: str, form: str) -> str:
    """One run has no interval."""
    if row[key] is None:
        return "none"
    form = form if row[key] else form.replace("g", "f")
    mean, low, high = (format(row[key + end], form) for end in _ENDS)
    finished = row["runs"] - sum(row[name] for name in _MISHAPS)
    return mean if row["runs"] == 1 or (finished <= 1 and low == high) or low == "inf" else f"{mean} [{low}, {high}]"


def table(
    runs: Runs, output: PathLike | None = None, *, metric: str | None = None, target: float | None = None
) -> Table:
    """Sum up logdirs, or folders of them, with a row for each setting. `output` is a `.csv`, `.md` or `.tex`.

    `metric` is success, or else the return. `target` is by default 0.9 for success, and none for other metrics.
    """
    path = None if output is None else check_output(output, (".csv", ".md", ".tex"))
    target = checked("target", target, float | None, low=-math.inf)
    metric, groups = read_study(runs, STEP, metric)
    if target is None and "success" in metric:
        stopping = [run.record.get("target_success") for group in groups for run in group.runs]
        target = min([_USUAL_TARGET, *(each for each in stopping if isinstance(each, float))])
    names = dict.fromkeys((key for group in groups for key in group.names), "")
    result = Table(metric=metric, target=target, rows=[names | _row(group, metric, target) for group in groups])
    if path is not None:
        writers = {".csv": lambda: formats.as_csv(result.rows), ".md": result._repr_markdown_, ".tex": result._as_latex}
        write_text(path, writers[path.suffix.lower()]())
    return result


def _row(group: Group, metric: str, target: float | None) -> State:
    logged = [run for run in group.runs if metric in run.curves]
    finished = [run for run in logged if run.outcome(metric) == "finished"] or logged
    row = {**group.names, "runs": len(group.runs), **{name: group.count(name, metric) for name in _MISHAPS}}
    row |= _figures("final", finished, [run.final(metric) for run in finished])
    if target is None:
        return row
    # A run that never got there counts as slower than any that did. Leaving it out would reward failure.
    curves = [run.curves.get(metric, np.zeros((2, 0))) for run in group.runs]
    steps = [xs[ys >= target].min(initial=math.inf) for xs, ys in curves]
    return row | {"reached": sum(map(math.isfinite, steps)), **_figures("steps_to_target", group.runs, steps)}


def _figures(name: str, runs: Iterable[LoggedRun], values: list[float]) -> dict[str, float | None]:
    """Runs that share a seed are not independent, so they count as one."""
    by_seed: dict[object, list[float]] = {}
    for run, value in zip(runs, values, strict=True):
        by_seed.setdefault(str(run.record.get("seed", run.folder)), []).append(value)
    means = [statistics.fmean(each) for each in by_seed.values()]
    figures = interquartile_mean(means).tolist() if means else [None] * len(_ENDS)
    return dict(zip((name + end for end in _ENDS), figures, strict=True))
