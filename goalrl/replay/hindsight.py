"""The one relabelling routine (Andrychowicz et al., 2017), and what it records about each step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, is_goal_space, linked_keys, map_leaves, take_rows
from goalrl.goals.functions import GoalCallable
from goalrl.goals.judge import Goals, Judge, Scores, StepJudge, Verdict
from goalrl.goals.strategies import Strategy, StrategyMix
from goalrl.replay.infos import InfoColumns
from goalrl.replay.layout import TransitionLayout
from goalrl.replay.movement import Movement
from goalrl.replay.store import Store, with_room
from goalrl.replay.windows import Windows


class Note(NamedTuple):
    """What is to be recorded about a step."""

    verdict: Verdict
    fields: dict[str, np.ndarray]


class Choice(NamedTuple):
    """New goals `[n]`."""

    slots: np.ndarray
    """The rows that they come from."""
    asked: np.ndarray | None
    """The index of those that are a row's desired goal, and not its achieved one."""
    is_ahead: np.ndarray
    """Whether each was reached later in its window's own episode."""


class Hindsight:
    """Gives windows of one store new goals, with the rewards and endings that follow from them."""

    def __init__(
        self,
        layout: TransitionLayout,
        store: Store,
        *,
        reward_fn: GoalCallable | None,
        terminal_fn: GoalCallable | None,
        strategy: Strategy,
        focus: float = 0.0,
        rarity_limit: float = 1.0,
    ) -> None:
        self._store = store
        self._links = _links(layout)
        space = layout.env_spec.observation_space
        # The structure of each goal, with the names of its columns for leaves.
        names = {name: name for name in layout.observations}
        self._achieved, self._desired = (rows.from_columns(space[key], names, key) for key in (ACHIEVED, DESIRED))
        self._goal_columns = list(rows.leaf_spaces(space[ACHIEVED], ACHIEVED))
        self._scored_columns = self._goal_columns + [self._links[name] for name in self._goal_columns]
        if reward_fn is None and terminal_fn is not None:
            raise UsageError("terminal_fn needs a reward_fn beside it. Pass both, or neither.")
        self.judge = StepJudge() if reward_fn is None else Judge(reward_fn, terminal_fn)
        self._strategy = StrategyMix(strategy)
        self._tracks_movement, self._rarity_limit = focus > 0, rarity_limit
        self._movement = Movement({name: self._links[name] for name in self._goal_columns})
        self._infos = InfoColumns(len(store.table))
        self._costs = np.zeros(0, np.float32)
        self._relabelled = self._met = 0

    @property
    def nbytes(self) -> int:
        return self._infos.nbytes(self._store.slots_used) + self._costs[: self._store.slots_used].nbytes

    def assess(
        self,
        before: np.void,
        after: np.void,
        info: Mapping[str, Any],
        reward: Any,
        terminal: bool,
        shapes: dict,
    ) -> Note:
        """Judge a step between two records, and change nothing."""
        verdict = self.judge.assess(self._goals_in(before), self._goals_in(after), info, reward, terminal)
        return Note(verdict, self._infos.pick(info, verdict.read, shapes))

    def record(self, worker: int, slot: int, before: np.void, note: Note) -> None:
        """Take note of the step that has just arrived in `slot`."""
        store, verdict = self._store, note.verdict
        store.table["reward"][slot] = verdict.reward
        if self.judge.learn(verdict):
            store.episodes["crashed"][store.open[worker]] = True
        self._infos.write(slot, note.fields, verdict.read)
        if self.judge.evidence.steps_with_cost:
            self._costs = with_room(self._costs, len(store.table))
            self._costs[slot] = verdict.cost
        if self._tracks_movement and self._movement.moved(before, store.table[slot]):
            rarity = self._movement.rarity(store.oldest(worker), store.table[slot]) if self._rarity_limit > 1 else 1.0
            store.focus_so_far(worker, min(rarity, self._rarity_limit))

    def relabel(self, windows: Windows, count: int, generator: np.random.Generator) -> None:
        """Give each of the first `count` windows one new goal, in place."""
        met = self._relabel(windows, windows.batch, self._strategy, count, generator)
        if met is not None:
            self._relabelled += count
            self._met += int(np.count_nonzero(met))

    def overlay(self, windows: Windows, strategy: StrategyMix, generator: np.random.Generator) -> rows.Batch:
        """The columns that change when every window gets a new goal."""
        changing = (*self._links.values(), "reward", "is_terminal", "is_last", "leads_to_goal", "is_demo")
        columns = {name: windows.batch[name].copy() for name in changing if name in windows.batch}
        self._relabel(windows, windows.batch | columns, strategy, len(windows.slots), generator)
        return columns

    def _relabel(
        self, windows: Windows, batch: rows.Batch, strategy: StrategyMix, count: int, generator: np.random.Generator
    ) -> np.ndarray | None:
        table = self._store.table
        episodes, arrivals = windows.episodes[:count], windows.slots[:count, 1:]
        choice = self._choose(strategy, episodes, windows.steps[:count], generator)
        for achieved, desired in self._links.items():
            _spread(_goals(table[achieved], table[desired], choice), batch[desired][:count])
        steps = {name: _arrivals(batch[name], count) for name in self._scored_columns}
        scores = self._score(*self._goals_in(steps), arrivals, choice)

        batch["reward"][:count, 1:] = scores.rewards.reshape(arrivals.shape)
        if self.judge.keeps_costs:
            batch["reward"][:count, 1:] += self._costs[arrivals]
        terminal = batch["is_terminal"][:count, 1:]
        terminal &= episodes["crashed"][:, None]
        if scores.ends is not None:
            terminal |= np.logical_or.accumulate(scores.ends.reshape(arrivals.shape), axis=1)
            batch["is_last"][:count, 1:] |= terminal
        if "is_demo" in batch:
            batch["is_demo"][:count] &= self._precedes_goal(windows.slots[:count], choice)
        leads = batch["leads_to_goal"][:count, 0]
        leads[:] = choice.is_ahead
        if scores.met is not None:
            met = scores.met[:: arrivals.shape[1]]
            leads &= ~met
            return met
        return None

    def metrics(self) -> dict[str, float]:
        figures = {"relabelled_success": self._met / self._relabelled} if self._relabelled else {}
        self._relabelled = self._met = 0
        return figures

    def examples(self) -> list[tuple[Any, Any, Any]]:
        """A few `(achieved, desired, info)` to try the functions on."""
        slots = self._store.arrivals(self._store.starts.newest(4))
        records = self._store.table[slots] if len(slots) else np.zeros(1, self._store.table.dtype)
        goals = self._goals_in(records)
        if not self._infos:
            return [(*take_rows(goals, row), {}) for row in range(len(records))]
        groups = self._infos.groups(slots, self._infos.gather(slots))
        steps = [((*take_rows(goals, group), info), group.sum()) for group, info in groups]
        return [take_rows(group, row) for group, count in steps for row in range(count)]

    def save(self) -> rows.State:
        return {
            "judge": self.judge.save(),
            "infos": self._infos.save(self._store.slots_used),
            "costs": self._costs[: self._store.slots_used],
            "movement": self._movement.save(),
        }

    def load(self, state: rows.State) -> None:
        """Fill a new one, after its store."""
        self.judge.load(state["judge"])
        self._infos = InfoColumns(len(self._store.table))
        self._infos.load(state["infos"])
        if len(state["costs"]):
            self._costs = with_room(np.array(state["costs"]), len(self._store.table))
        self._movement.load(state["movement"])

    def _goals_in(self, columns: Any) -> Goals:
        return Goals(_pick(self._achieved, columns), _pick(self._desired, columns))

    def _choose(
        self, mix: StrategyMix, episodes: np.ndarray, steps: np.ndarray, generator: np.random.Generator
    ) -> Choice:
        store, first = self._store, episodes["first"]
        origins, lengths, steps = episodes["base"] + first, episodes["last"] - first, steps - first
        slots, asked = np.empty(len(steps), np.intp), None
        is_ahead = np.zeros(len(steps), bool)
        for strategy, dealt in mix.deal(len(steps), generator):
            if callable(strategy):
                chosen = strategy(steps[dealt], lengths[dealt], generator)
                slots[dealt], is_ahead[dealt] = store.index.take(origins[dealt] + chosen), chosen > steps[dealt]
            else:
                slots[dealt] = store.arrivals(store.starts.draw(len(steps[dealt]), generator))
                asked = dealt if strategy == "desired" else asked
        return Choice(slots, asked, is_ahead)

    def _score(self, achieved: Any, desired: Any, arrivals: np.ndarray, choice: Choice) -> Scores:
        if isinstance(self.judge, StepJudge):
            met = arrivals == choice.slots[:, None]
            if choice.asked is not None:
                met[choice.asked] = False
            return Scores(met.ravel() - 1.0, met.ravel(), met.ravel())
        if not self._infos:
            return self.judge.score(achieved, desired, {})
        slots = arrivals.ravel()
        fields = self._infos.gather(slots)
        for name, *twins in self._infos.links():
            fields[name] = _goals(twins[0], twins[1], choice).repeat(arrivals.shape[1], axis=0)
        merged: list[Any] = [None] * len(Scores._fields)
        for group, info in self._infos.groups(slots, fields):
            scores = self.judge.score(take_rows(achieved, group), take_rows(desired, group), info)
            for number, part in enumerate(scores):
                if part is not None:
                    merged[number] = np.empty(len(slots), part.dtype) if merged[number] is None else merged[number]
                    merged[number][group] = part
        return Scores(*merged)

    def _precedes_goal(self, slots: np.ndarray, choice: Choice) -> np.ndarray:
        """Whether each row `[n, T]` comes before its new goal was reached, in the same episode."""
        own, goal = self._store.places[slots], self._store.places[choice.slots, None]
        leads = (own[..., 0] == goal[..., 0]) & (own[..., 1] < goal[..., 1])
        if choice.asked is not None:
            leads[choice.asked] = False
        return leads


def _links(layout: TransitionLayout) -> dict[str, str]:
    """The observation's achieved columns and their desired twins."""
    space, leaves = layout.env_spec.observation_space, layout.observations
    if not is_goal_space(space):
        raise UsageError(
            f"Hindsight needs Dict observations with the keys {ACHIEVED!r} and {DESIRED!r}, not {space}. "
            "For an env without goals, use ReplayBuffer."
        )
    achieved, desired = (rows.leaf_spaces(space[key], key) for key in (ACHIEVED, DESIRED))
    goals = {name: DESIRED + name.removeprefix(ACHIEVED) for name in achieved}
    if {goals[name]: leaf.shape for name, leaf in achieved.items()} != {k: v.shape for k, v in desired.items()}:
        raise UsageError(
            f"An achieved goal must be able to stand in for a desired one, but {ACHIEVED!r} is "
            f"{space[ACHIEVED]} and {DESIRED!r} is {space[DESIRED]}. Give them one structure and shape."
        )
    twins = {name: twin for name, twin in linked_keys(leaves).items() if leaves[name].shape == leaves[twin].shape}
    return twins | goals


def _pick(names: Any, columns: Any) -> Any:
    return columns[names] if isinstance(names, str) else map_leaves(columns.__getitem__, names)


def _goals(achieved: np.ndarray, desired: np.ndarray, choice: Choice) -> np.ndarray:
    goals = _gather(achieved, choice.slots).astype(desired.dtype, copy=False)
    if choice.asked is not None:
        goals[choice.asked] = _gather(desired, choice.slots[choice.asked])
    return goals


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
    return vectors.view(f"V{vectors.itemsize * vectors.shape[-1]}")[..., 0]


def _arrivals(column: np.ndarray, count: int) -> np.ndarray:
    """The rows after the first of `count` windows, on one axis."""
    return column[:count, 1:].reshape(-1, *column.shape[2:])
