"""One look at all of a recording's numbers before it is stored: for stray readings, and actions that do not fit."""

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.bounds import outside_box
from goalrl.goals.fields import holds_floats
from goalrl.replay.checks import check_dataset_fits
from goalrl.replay.datasets.recording import Block, Recording, origins
from goalrl.replay.datasets.strays import Fences, are_stray, find_fences
from goalrl.replay.datasets.table import is_picture
from goalrl.replay.paths import Path
from goalrl.replay.store.layout import TransitionLayout
from goalrl.stepwise import with_room

_SAMPLED_STEPS, _FITTED_NUMBERS = 4000, 64
_SLIGHT = 1.25
"""Actions that mostly stay within this many times their bounds are in the env's units."""
_CLEAR_EVIDENCE = 10.0
"""As the logarithm of a likelihood ratio."""


class Steps(NamedTuple):
    """Vectors `[n, size]` by the layout's names. `before` has the actions too."""

    before: rows.Batch
    after: rows.Batch
    starts: rows.Batch
    """The first rows of episodes."""


class Survey:
    """Refuses actions that are in other units than the layout's. Faults of shape and NaN are left to loading."""

    def __init__(self, recording: Recording, layout: TransitionLayout) -> None:
        self.spec, layout = layout.env_spec, copy.copy(layout)
        layout.keeps_extras = False
        self.findings: list[str] = []
        leaves = layout.observations | layout.actions
        check_dataset_fits(recording.steps, max(layout.dtype[name].itemsize for name in leaves))
        whole = _whole(recording, layout)
        taken = origins(layout, whole.columns)
        self._fences: dict[str, Fences] = {}
        self._taken, self._acted = taken, set(layout.actions)
        for origin in dict.fromkeys(taken[name] for name in taken if isinstance(leaves[name], gymnasium.spaces.Box)):
            self._find_strays(whole, origin)
        whole = next(self.screened([whole]), whole)
        self.extremes = {name: (column.min(axis=0), column.max(axis=0)) for name, column in whole.columns.items()}
        """Of each number of the recorded vectors, without the strays."""
        starts = whole.sampled_steps(_SAMPLED_STEPS)
        self.steps = Steps(
            *(
                {name: whole.columns[origin][chosen].astype(float) for name, origin in taken.items()}
                for chosen in (starts, starts + 1, whole.firsts[:_SAMPLED_STEPS])
            )
        )
        for name, leaf in layout.actions.items():
            if name in taken and isinstance(leaf, gymnasium.spaces.Box) and holds_floats(leaf):
                self._check_actions(name, leaf, whole.columns[name], layout)

    @classmethod
    def of(cls, recording: Recording, layout: TransitionLayout) -> "Survey":
        """Made once for a pair of spaces."""
        spaces = layout.env_spec.observation_space, layout.env_spec.action_space
        known = recording.survey
        if not isinstance(known, cls) or (known.spec.observation_space, known.spec.action_space) != spaces:
            known = recording.survey = cls(recording, layout)
        return known

    def screened(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Without the rows that hold a stray reading."""
        for block in blocks:
            columns = block.columns | {name: block.actions(name) for name in self._fences.keys() & self._acted}
            strays = [are_stray(columns[name], fences).any(axis=1) for name, fences in self._fences.items()]
            block = block.without(np.any(strays, axis=0)) if np.any(strays) else block
            if len(block.lengths):
                yield block

    def screen(self, path: Path) -> None:
        """Take the steps from and to such rows out of a path that has not been assessed."""
        kept = np.ones(len(path), bool)
        for name in (name for name, origin in self._taken.items() if origin in self._fences):
            fences = self._fences[self._taken[name]]
            here = np.asarray(are_stray(path.before[name], fences).any(axis=1))
            next_ones = (
                np.append(here[1:], False) if name in self._acted else are_stray(path.after[name], fences).any(1)
            )
            kept &= ~here & ~next_ones
        path.before, path.after = path.before[kept], path.after[kept]
        for field in ("terminals", "truncations", "infos", "extras"):
            setattr(path, field, list(itertools.compress(getattr(path, field), kept)))

    def commanded_space(self) -> gymnasium.Space | None:
        """The part of a Box of actions that lies between the recorded ones."""
        space = self.spec.action_space
        if not isinstance(space, gymnasium.spaces.Box) or rows.ACTION not in self.extremes:
            return None
        bounds = (each.reshape(space.shape).clip(space.low, space.high) for each in self.extremes[rows.ACTION])
        low, high = (bound.astype(space.dtype) for bound in bounds)
        return gymnasium.spaces.Box(low, high, dtype=low.dtype.type)

    def _find_strays(self, whole: Block, name: str) -> None:
        if fences := find_fences(column := whole.columns[name]):
            self._fences[name] = fences
            strays = np.argwhere(are_stray(column, fences))
            row, number = strays[0]
            episode = whole.lasts.searchsorted(row)
            self.findings.append(
                f"{name!r} has stray readings, first {column[row, number]:g} in its number {number} at step "
                f"{row - whole.firsts[episode]} of episode {whole.numbers[episode]}. The rows that hold them are left "
                f"out: {len(np.unique(strays[:, 0])):,} of {len(column):,}."
            )

    def _check_actions(
        self, name: str, leaf: gymnasium.spaces.Box, column: np.ndarray, layout: TransitionLayout
    ) -> None:
        if not (outside := np.count_nonzero(outside_box(leaf, column.reshape(-1, *leaf.shape)))):
            return
        before, after, _ = self.steps
        observed = [key for key in layout.observations if key in before]
        states = (np.hstack([side[name][:, :0], *(side[key] for key in observed)]) for side in (before, after))
        if not _were_clipped(before[name], leaf, *states):
            raise UsageError(
                f"The recorded {name!r} runs from {column.min():g} to {column.max():g}, outside the bounds of {leaf}, "
                "and the observations do not move as if the env had clipped it. Convert the actions to the env's "
                "units, or clip them if that is what the robot did."
            )
        self.findings.append(f"{outside:,} numbers of {name!r} lie outside {leaf}, and are clipped as the env does.")


def _whole(recording: Recording, layout: TransitionLayout) -> Block:
    """The columns of finite vectors that fit the layout, as one block with rows `[size]`, and floats as stored."""
    leaves = layout.observations | layout.actions
    columns, filled, done = dict[str, np.ndarray](), dict[str, int](), 0
    lengths, numbers = [np.zeros(0, int)], [np.zeros(0, int)]
    for block in recording.readings(layout):
        lengths.append(block.lengths)
        numbers.append(block.numbers)
        start, done = done, done + int(block.lengths.sum())
        for origin, name in {origin: name for name, origin in origins(layout, block.columns).items()}.items():
            column, leaf = block.actions(name) if name in layout.actions else block.columns[origin], leaves[name]
            if is_picture(column) or column[0].size != np.prod(leaf.shape or 1):
                continue
            with np.errstate(over="ignore"):
                column = column.reshape(len(column), -1).astype(leaf.dtype if holds_floats(leaf) else column.dtype)
            if origin not in columns:
                columns[origin] = np.empty((recording.steps + recording.episodes, column.shape[1]), column.dtype)
            if np.isfinite(column).all():
                columns[origin] = with_room(columns[origin], done)
                columns[origin][start:done], filled[origin] = column, filled.get(origin, 0) + len(column)
    columns = {name: column[:done] for name, column in columns.items() if filled.get(name) == done}
    return Block(columns, joined := np.concatenate(lengths), np.zeros(len(joined), bool), np.concatenate(numbers))


def _were_clipped(actions: np.ndarray, leaf: gymnasium.spaces.Box, before: np.ndarray, after: np.ndarray) -> bool:
    """Whether they overstep their bounds only a little, or the motion stops growing with them right there."""
    low, high = leaf.low.ravel(), leaf.high.ravel()
    half = (high.astype(float) - low) / 2

    def clipped(times: float) -> np.ndarray:
        return actions.clip(low - (times - 1) * half, high + (times - 1) * half)

    if (clipped(_SLIGHT) != actions).mean(axis=0).max() <= 0.05:
        return True
    moving = np.flatnonzero((after != before).any(axis=0))[:_FITTED_NUMBERS]
    states, motion = before[:, moving], (after - before)[:, moving]
    at_bounds, *wider = (
        np.log(linear_fit(np.hstack([each, states]), motion)[1] + 1e-9).sum()
        for each in (actions.clip(low, high), clipped(2), actions)
    )
    return bool((min(wider) - at_bounds) * len(actions) / 2 > _CLEAR_EVIDENCE)


def linear_fit(inputs: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes `[inputs, outputs]`, and the share of each output's variance that they leave unexplained."""
    inputs, outputs = inputs - inputs.mean(axis=0), outputs - outputs.mean(axis=0)
    scales = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1)
    slopes = np.linalg.lstsq(inputs / scales, outputs)[0] / scales[:, None]
    return slopes, (outputs - inputs @ slopes).var(axis=0) / np.maximum(outputs.var(axis=0), np.finfo(float).tiny)
