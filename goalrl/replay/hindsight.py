"""The goal sampler: the one relabelling routine (Andrychowicz et al., 2017)."""

import functools
from typing import NamedTuple

import numpy as np

from goalrl.goals.fields import ACHIEVED, take_rows
from goalrl.goals.judge import Scores
from goalrl.goals.strategies import Picker, StrategyMix
from goalrl.replay.crashes import IS_CRASH
from goalrl.replay.episodes import Windows, clear_stray_rewards
from goalrl.replay.goal_episodes import GoalEpisodes
from goalrl.rows import Batch

_ON_OFFER = 64
"""The goals among which a `Picker` picks."""


class NewGoals(NamedTuple):
    """One for each of `n` windows."""

    slots: np.ndarray
    """The rows that they come from."""
    asked: np.ndarray | slice | None
    """The index of those that are a row's desired goal, and not its achieved one."""
    is_ahead: np.ndarray
    """Whether each was reached later in its window's own episode."""

    def read(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Their values, from a pair of twin columns."""
        goals = _gather(achieved, self.slots).astype(desired.dtype, copy=False)
        if self.asked is not None:
            goals[self.asked] = _gather(desired, self.slots[self.asked])
        return goals


def overlay(played: GoalEpisodes, windows: Windows, strategy: StrategyMix, generator: np.random.Generator) -> Batch:
    """The columns that change when every window gets a new goal."""
    batch = windows.batch
    changing = (*played.layout.goal_links.values(), "is_terminal", "is_last", IS_CRASH, "leads_to_goal", "is_demo")
    columns = {name: batch[name].copy() for name in changing if name in batch}
    columns["reward"] = np.empty(windows.slots.shape, np.float32)
    relabel(played, windows._replace(batch=(batch := batch | columns)), strategy, len(windows.slots), generator)
    return clear_stray_rewards({name: batch[name] for name in ("reward", *changing) if name in batch})


def relabel(
    played: GoalEpisodes, windows: Windows, strategy: StrategyMix, count: int, generator: np.random.Generator
) -> np.ndarray | None:
    """Give each of the first `count` windows a new goal, in place. Gives which meet it at once, if that is known."""
    batch, table = windows.batch, played.store.table
    episodes, arrivals = windows.episodes[:count], windows.slots[:count, 1:]
    goals = _choose(played, strategy, episodes, windows.steps[:count], generator)
    for achieved, desired in played.layout.goal_links.items():
        _spread(goals.read(table[achieved], table[desired]), batch[desired][:count])
    scores = _score(played, batch, arrivals, goals)

    batch["reward"][:count, 1:] = scores.rewards.reshape(arrivals.shape)
    if played.judge.evidence.keeps_costs:
        batch["reward"][:count, 1:] += played.costs.values[arrivals]
    terminal = batch["is_terminal"][:count, 1:]
    terminal &= (episodes["crashed"] & ~played.judge.evidence.hits(episodes["miss"]))[:, None]
    if IS_CRASH in batch:
        batch[IS_CRASH][:count, 1:] &= terminal
    if scores.fails is not None and scores.fails.any():
        crashed = batch.setdefault(IS_CRASH, np.zeros(windows.slots.shape, bool))
        crashed[:count, 1:] |= scores.fails.reshape(arrivals.shape)
    if scores.ends is not None:
        terminal |= np.logical_or.accumulate(scores.ends.reshape(arrivals.shape), axis=1)
        batch["is_last"][:count, 1:] |= terminal
    if "is_demo" in batch:
        batch["is_demo"][:count] &= _precedes(played.store.places, windows.slots[:count], goals)
    met = None if scores.met is None else scores.met[:: arrivals.shape[1]]
    if "leads_to_goal" in batch:
        batch["leads_to_goal"][:count, 0] = goals.is_ahead if met is None else goals.is_ahead > met
    return met


def _choose(
    played: GoalEpisodes, mix: StrategyMix, episodes: np.ndarray, steps: np.ndarray, generator: np.random.Generator
) -> NewGoals:
    store, first = played.store, episodes["first"]
    origins, lengths, steps = episodes["base"] + first, episodes["last"] - first, steps - first
    slots, asked, is_ahead = np.empty(len(steps), np.intp), None, np.zeros(len(steps), bool)
    for strategy, dealt in mix.deal(len(steps), generator):
        own = steps[dealt]
        if callable(strategy):
            chosen = strategy(own, lengths[dealt], generator)
            slots[dealt], is_ahead[dealt] = store.index.take(origins[dealt] + chosen), chosen > own
        elif isinstance(strategy, Picker):
            goals, offered = store.table[ACHIEVED], store.arrivals(store.starts.draw(_ON_OFFER, generator))
            slots[dealt] = offered[
                strategy.pick(goals[store.index.take(origins[dealt] + own)], goals[offered], generator)
            ]
        else:
            slots[dealt] = store.arrivals(store.starts.draw(len(own), generator))
            asked = dealt if strategy == "desired" else asked
    return NewGoals(slots, asked, is_ahead)


def _score(played: GoalEpisodes, batch: Batch, arrivals: np.ndarray, goals: NewGoals) -> Scores:
    """The steps that arrive in these slots `[n, T - 1]`, on one axis."""
    judge, infos = played.judge, played.infos
    if judge.reward is None:
        met = arrivals == goals.slots[:, None]
        if goals.asked is not None:
            met[goals.asked] = False
        return Scores(met.ravel() - 1.0, met.ravel(), met.ravel())
    steps = {name: batch[name][: len(arrivals), 1:].reshape(-1, *batch[name].shape[2:]) for name in played.goal_columns}
    if not infos.values:
        return judge.score(*played.goals_in(steps), {})
    slots = arrivals.ravel()
    fields = infos.gather(slots)
    for name, achieved, desired in infos.links():
        fields[name] = goals.read(achieved, desired).repeat(arrivals.shape[1], axis=0)
    merged: dict[str, np.ndarray] = {}
    for group, info in infos.groups(slots, fields):
        for name, part in judge.score(*played.goals_in(take_rows(steps, group)), info)._asdict().items():
            if part is not None:
                merged.setdefault(name, np.empty(len(slots), part.dtype))[group] = part
    return Scores(*map(merged.get, Scores._fields))  # type: ignore[arg-type]


def _precedes(places: np.ndarray, slots: np.ndarray, goals: NewGoals) -> np.ndarray:
    """Whether each row `[n, T]` comes before its new goal was reached, in the same episode."""
    own, goal = places[slots], places[goals.slots, None]
    leads = (own[..., 0] == goal[..., 0]) & (own[..., 1] < goal[..., 1])
    if goals.asked is not None:
        leads[goals.asked] = False
    return leads


def _gather(column: np.ndarray, slots: np.ndarray) -> np.ndarray:
    if column.ndim != 2:
        return column[slots]
    return _opaque(column)[slots].view(column.dtype).reshape(len(slots), -1)


def _spread(goals: np.ndarray, windows: np.ndarray) -> None:
    """Write goals `[n, ...]` to every row of windows `[n, T, ...]`."""
    if goals.ndim == 2:
        goals, windows = _opaque(goals), _opaque(windows)
    windows[...] = goals[:, None]


def _opaque(vectors: np.ndarray) -> np.ndarray:
    """A view with each vector as one item. NumPy moves these several times faster than short vectors."""
    return vectors.view(_bytes(vectors.itemsize * vectors.shape[-1]))[..., 0]


_bytes = functools.cache(lambda size: np.dtype((np.void, size)))
