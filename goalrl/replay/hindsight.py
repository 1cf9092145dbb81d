"""The goal sampler: the one relabelling routine (Andrychowicz et al., 2017)."""

import functools
from typing import NamedTuple

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED, take_rows
from goalrl.goals.relabeller import Scores
from goalrl.goals.strategies import Picker, StrategyMix
from goalrl.goals.vectors import read_goal
from goalrl.replay.crashes import IS_CRASH
from goalrl.replay.part_goals import GoalForms, PartGoals, nearest_goals
from goalrl.replay.store.episodes import Windows, clear_stray_rewards
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.rows import Batch, to_columns
from goalrl.trees import map_leaves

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
    changing = (*played.layout.relabelled, "is_terminal", "is_last", IS_CRASH, "leads_to_goal", "is_demo")
    columns = {name: batch[name].copy() for name in changing if name in batch}
    columns["reward"] = np.empty(windows.slots.shape, np.float32)
    relabel(played, windows._replace(batch=(batch := batch | columns)), strategy, len(windows.slots), generator)
    return clear_stray_rewards({name: batch[name] for name in ("reward", *changing) if name in batch})


def relabel(
    played: GoalEpisodes,
    windows: Windows,
    strategy: StrategyMix,
    count: int,
    generator: np.random.Generator,
    forms: GoalForms = GoalForms(),  # noqa: B008
) -> np.ndarray | None:
    """Give each of the first `count` windows a new goal, in place. Gives which meet it at once, if that is known.

    The others keep theirs, and are judged again where they were recorded, or where the function now pays otherwise.
    """
    batch, table, relabeller = windows.batch, played.store.table, played.relabeller
    arrivals = windows.slots[: count if relabeller.reward is None else None, 1:]
    met_before = _score(played, batch, arrivals, None).met if relabeller.costs_need_goals else None
    if forms.equality and forms.parts:
        batch |= nearest_goals(forms.equality, batch)
    one_part = forms.parts and PartGoals(forms.parts, played, windows, generator)
    goals = _choose(played, strategy, windows.episodes[:count], windows.steps[:count], generator)
    made = _make(played, batch, goals, generator) if relabeller.maker and count else {}
    for achieved, desired in played.layout.goal_links.items() if count else ():
        _spread(goals.read(table[achieved], table[desired]), batch[desired][:count])
    for name, column in made.items():
        batch[name][:count] = column[:, None]
    if forms.equality:
        batch |= nearest_goals(forms.equality, batch)
    scores = _score(played, one_part.to_score(batch) if one_part else batch, arrivals, goals)
    if one_part:  # No episode ends because one part is met.
        batch |= one_part.to_learn(batch)
        scores = scores._replace(rewards=scores.rewards - one_part.costs, ends=scores.fails)
        goals = goals._replace(is_ahead=goals.is_ahead & one_part.is_served[:count])
        if "is_demo" in batch:
            batch["is_demo"] &= one_part.is_served[:, None]
    if relabeller.keeps_costs:
        recorded = windows.episodes["recorded"][:, None]
        costs = relabeller.costs_under(played.costs.values[arrivals], recorded, met_before, scores.met)
        scores = scores._replace(rewards=scores.rewards + costs)

    _write(played, windows, scores, slice(count))
    kept = slice(count, len(arrivals))
    gaps = np.abs(scores.rewards[kept] - batch["reward"][kept, 1:]) * ~batch["is_last"][kept, :-1]
    outdated = (gaps > 1e-3 * relabeller.evidence.largest_shortfall + relabeller.evidence.tolerance).any(axis=1)
    if (outdated := outdated | windows.episodes["recorded"][kept]).any():
        _write(played, windows, scores, count + np.flatnonzero(outdated))

    if "is_demo" in batch:
        batch["is_demo"][:count] &= _precedes(played.store.places, windows.slots[:count], goals)
    met = None if scores.met is None else scores.met[:count, 0]
    if "leads_to_goal" in batch:
        batch["leads_to_goal"][:count, 0] = goals.is_ahead if met is None else goals.is_ahead > met
    return met


def _make(played: GoalEpisodes, batch: Batch, goals: NewGoals, generator: np.random.Generator) -> Batch:
    """The columns `[n, ...]` of the goals that `relabel_fn` makes. Unflags those that their own step does not meet."""
    maker, table, space = played.relabeller.maker, played.store.table, played.layout.env_spec.observation_space[DESIRED]
    assert maker
    achieved, desired = (take_rows(each, goals.slots) for each in played.goals_in(table))
    made = maker(achieved, take_rows(played.goals_in(batch)[1], np.s_[: len(goals.slots), 0]), generator)
    if (met := played.score(achieved, made, goals.slots, played.infos.twins(goals.slots)).met) is not None:
        goals.is_ahead[~met] = False
    columns = to_columns(space, made, DESIRED)
    for name, asked in to_columns(space, desired, DESIRED).items() if goals.asked is not None else ():
        columns[name][goals.asked] = asked[goals.asked]
    return columns


def _write(played: GoalEpisodes, windows: Windows, scores: Scores, chosen: slice | np.ndarray) -> None:
    """Give the chosen windows the rewards and endings of their scores."""
    batch, steps = windows.batch, (chosen, slice(1, None))
    batch["reward"][steps] = scores.rewards[chosen]
    terminal = batch["is_terminal"][steps]
    if terminal.any():
        terminal &= played.stay_terminal(windows.episodes[chosen])[:, None]
    if IS_CRASH in batch:
        batch[IS_CRASH][steps] &= terminal
    if scores.fails is not None and scores.fails[chosen].any():
        batch.setdefault(IS_CRASH, np.zeros(windows.slots.shape, bool))[steps] |= scores.fails[chosen]
    if scores.ends is not None:
        terminal |= np.logical_or.accumulate(scores.ends[chosen], axis=1)
        batch["is_last"][steps] |= terminal
    batch["is_terminal"][steps] = terminal


def _choose(
    played: GoalEpisodes, mix: StrategyMix, episodes: np.ndarray, steps: np.ndarray, generator: np.random.Generator
) -> NewGoals:
    store, first = played.store, episodes["first"]
    origins, lengths, steps = episodes["base"] + first, episodes["last"] - first, steps - first
    slots, asked, is_ahead = np.empty(len(steps), np.intp), None, np.zeros(len(steps), bool)
    for strategy, dealt in mix.deal(len(steps), generator) if len(steps) else ():
        own = steps[dealt]
        if callable(strategy):
            chosen = strategy(own, lengths[dealt], generator)
            slots[dealt], is_ahead[dealt] = store.index.take(origins[dealt] + chosen), chosen > own
        elif isinstance(strategy, Picker):
            offered, here = (
                store.arrivals(store.starts.draw(_ON_OFFER, generator)),
                store.index.take(origins[dealt] + own),
            )
            starts, goals = (read_goal(store.table, ACHIEVED, each) for each in (here, offered))
            slots[dealt] = offered[strategy.pick(starts, goals, generator)]
        else:
            slots[dealt] = store.arrivals(store.starts.draw(len(own), generator))
            asked = dealt if strategy == "desired" else asked
    return NewGoals(slots, asked, is_ahead)


def _score(played: GoalEpisodes, batch: Batch, arrivals: np.ndarray, goals: NewGoals | None) -> Scores:
    """The steps that arrive in these slots `[n, T - 1]`, under the batch's goals, of which the first are `goals`."""
    if goals and played.relabeller.reward is None:
        met = arrivals == goals.slots[:, None]
        if goals.asked is not None:
            met[goals.asked] = False
        return Scores(met - 1.0, met, met)
    achieved, desired = played.goals_in(batch)
    achieved = map_leaves(lambda leaf: leaf[:, 1:].reshape(-1, *leaf.shape[2:]), achieved)
    desired = map_leaves(lambda leaf: leaf[:, :-1].reshape(-1, *leaf.shape[2:]), desired)
    slots, twins = arrivals.ravel(), {}
    for name, reached, asked in played.infos.links() if goals and len(goals.slots) else ():
        new = goals.read(reached, asked).repeat(arrivals.shape[1], axis=0)  # type: ignore[union-attr]
        twins[name] = np.concatenate([new, asked[slots[len(new) :]]])
    scores = played.score(achieved, desired, slots, twins)
    return Scores._make(None if part is None else part.reshape(arrivals.shape) for part in scores)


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
