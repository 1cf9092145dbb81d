"""`goalrl check --dataset`: how a dataset is read, without training on it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from goalrl.replay.datasets.log import Log
from goalrl.replay.datasets.roles import Columns
from goalrl.replay.datasets.survey import Survey
from goalrl.replay.store.layout import TransitionLayout
from goalrl.training.datasets import DatasetSource
from goalrl.training.plan import HindsightSettings, RunSettings

_SHOWN = 8


def check_dataset(
    dataset: object,
    columns: Columns | None = None,
    *,
    env: object = None,
    env_kwargs: Mapping[str, object] | None = None,
) -> str:
    """Load it as `train` would, with `env` as its `eval_env`, and so refuse the same. Gives a report."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):  # The report has what they would say.
        source = DatasetSource(dataset, env, RunSettings(env_kwargs=env_kwargs or None), stack, columns=columns)
        source.check(None, None, None)
        buffer = source.make_buffer(settings := HindsightSettings(), replay_k=settings.replay_k)
        source.check_units()
    recording, entries = source.recording, buffer._played.store.used_episodes
    survey, lengths = Survey.of(recording, TransitionLayout(source.spec)), entries["last"]
    findings = [*recording.findings, *survey.findings, *_remarks(survey, lengths)]
    rows = f", from {recording.rows:,} rows" if isinstance(recording, Log) else ""
    lines = [
        f"{recording.name}: {len(lengths):,} episodes, {lengths.sum():,} steps{rows}",
        f"Steps in an episode: {lengths.min():,} to {lengths.max():,}, median {np.median(lengths):,.0f}. "
        f"{np.count_nonzero(entries['terminal']):,} end in a terminal step.",
        *(_columns(recording) if isinstance(recording, Log) else ()),
        "Ranges:",
        *(f"  {name}: {_numbers(low)} to {_numbers(high)}" for name, (low, high) in survey.extremes.items()),
        f"Action space: {source.spec.action_space}",
        *(["Found:", *(f"  {finding}" for finding in findings)] if findings else ["Nothing looks wrong."]),
    ]
    return "\n".join(lines)


def _columns(log: Log) -> Iterator[str]:
    roles = log.roles
    yield "Columns:"
    for role, names in roles.names.items():
        column = (roles.observed | roles.steps).get(role)
        form = f" ({column.dtype}, {list(column.shape[1:])})" if column else ""
        yield f"  {role}: {', '.join(names)}{form}{', with the next one' * (role in roles.following)}"
    if roles.unused:
        yield f"  not used: {', '.join(roles.unused)}"


def _remarks(survey: Survey, lengths: np.ndarray) -> Iterator[str]:
    """What is learned from as it is, but may not be meant."""
    for name, (low, high) in survey.extremes.items():
        if len(constant := np.flatnonzero(low == high)):
            yield f"{name!r} never changes in its numbers {constant.tolist()}."
    if np.median(lengths) < 3:
        yield "Most episodes have only a step or two, so few goals can be learned. The rows may be out of order."


def _numbers(values: np.ndarray) -> str:
    return f"[{', '.join(f'{value:.4g}' for value in values[:_SHOWN])}{', ...' * (len(values) > _SHOWN)}]"
