"""Episodes of a goal env, with what hindsight needs to know about each step."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, SUCCESS_KEYS, Info, is_goal_space, take_rows
from goalrl.goals.functions import Question
from goalrl.goals.judge import Goals, Judge
from goalrl.replay.columns import SparseColumn
from goalrl.replay.episodes import Episodes
from goalrl.replay.infos import InfoColumns, Shapes, nest
from goalrl.replay.layout import TransitionLayout
from goalrl.replay.movement import Movement
from goalrl.replay.paths import JudgedStep
from goalrl.replay.store import Store
from goalrl.trees import map_leaves


class GoalEpisodes(Episodes):
    """With a `rarity_limit`, the steps up to each movement of the achieved goal join the store's focus queue."""

    def __init__(self, layout: TransitionLayout, store: Store, judge: Judge, rarity_limit: float | None = None) -> None:
        super().__init__(layout, store)
        links = _goal_links(layout)
        self.goal_columns = [*links, *links.values()]
        self.goals_in = _goal_reader(layout)
        self.judge, self.movement, self.rarity_limit = judge, Movement(links), rarity_limit
        self.infos, self.costs = InfoColumns(store), SparseColumn(store, np.float32)
        self._flags = SparseColumn(store, np.int8)
        """1 for a success, -1 for a failure and 0 for no flag. Another buffer needs them to infer the same endings."""
        self.sparse_columns |= {"costs": self.costs, "flags": self._flags}

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.infos.nbytes + self.costs.save().nbytes + self._flags.save().nbytes

    def examples(self) -> list[Question]:
        """A few steps to try the functions on."""
        slots = self.store.arrivals(self.store.starts.newest(4))
        goals = self.goals_in(self.store.table[slots] if len(slots) else np.zeros(1, self.layout.dtype))
        infos = [nest(self.infos.read(slot)) for slot in slots] or [{}]
        return [(*take_rows(goals, row), info) for row, info in enumerate(infos)]

    def success_flags(self, slots: np.ndarray) -> np.ndarray | None:
        return self._flags.values[slots] if len(self._flags.values) else None

    def save(self) -> rows.State:
        parts = {"judge": self.judge.save(), "infos": self.infos.save(), "movement": self.movement.save()}
        return super().save() | {"hindsight": parts | {"costs": self.costs.save(), "flags": self._flags.save()}}

    def load(self, state: rows.State) -> None:
        super().load(state)
        for name, part in (("judge", self.judge), ("infos", self.infos), ("movement", self.movement)):
            part.load(state["hindsight"][name])
        self.costs.load(state["hindsight"]["costs"])
        self._flags.load(state["hindsight"]["flags"])

    def _assess(
        self, before: np.void, after: np.void, info: Info, reward: float | None, terminal: bool, shapes: Shapes
    ) -> JudgedStep:
        verdict = self.judge.assess(self.goals_in(before), self.goals_in(after), info, reward, terminal)
        return JudgedStep(verdict, self.infos.pick(info, verdict.read, shapes))

    def _append(self, env: int, record: np.void, judged: JudgedStep | None) -> int:
        assert judged
        store, (verdict, fields) = self.store, judged
        moved = self.rarity_limit and self.movement.moved(store.newest(env), record)
        slot = super()._append(env, record, judged)
        if self.judge.learn(verdict):
            store.episodes["crashed"][store.open[env]] = True
        if verdict.read or self.infos.needed:
            self.infos.needed |= verdict.read
            self.infos.write(slot, fields)
        self.costs.write(slot, verdict.cost)
        self._flags.write(slot, 0 if verdict.flag is None else 2 * verdict.flag - 1)
        if moved and (limit := self.rarity_limit):
            store.focus_so_far(env, min(self.movement.rarity(store.oldest(env), record), limit) if limit > 1 else 1.0)
        return slot

    def _misses(self, shortfalls: np.ndarray) -> np.ndarray:
        return self.judge.evidence.misses(shortfalls)

    def _warn(self, judged: JudgedStep | None) -> None:
        if judged:
            if judged.verdict.terminal and self.judge.evidence.endings_are_unclear and not self.store.timed_length():
                self.judge.refuse_unclear_endings()
            self.judge.warn(judged.verdict)

    def _info(self, slot: int) -> Info:
        info = nest(self.infos.read(slot))
        if len(self._flags.values) and self._flags.values[slot] and info.keys().isdisjoint(SUCCESS_KEYS):
            info[SUCCESS_KEYS[0]] = bool(self._flags.values[slot] > 0)
        return info


def _goal_links(layout: TransitionLayout) -> dict[str, str]:
    """The columns of the achieved goal, and those of the desired one."""
    space = layout.env_spec.observation_space
    if not is_goal_space(space):
        raise UsageError(
            f"Hindsight needs Dict observations with the keys {ACHIEVED!r} and {DESIRED!r}, not {space}. "
            "For an env without goals, use ReplayBuffer."
        )
    achieved, desired = (rows.leaf_spaces(space[key], key) for key in (ACHIEVED, DESIRED))
    links = {name: layout.goal_links.get(name, "") for name in achieved}
    if set(links.values()) != set(desired):
        raise UsageError(
            f"An achieved goal must be able to stand in for a desired one, but {ACHIEVED!r} is "
            f"{space[ACHIEVED]} and {DESIRED!r} is {space[DESIRED]}. Give them one structure and shape."
        )
    return links


def _goal_reader(layout: TransitionLayout) -> Callable[[rows.Batch | np.ndarray | np.void], Goals]:
    """A function from columns, or records, to the two goals in their own structure."""
    if ACHIEVED in layout.observations:
        return itemgetter(ACHIEVED, DESIRED)
    names, space = {name: name for name in layout.observations}, layout.env_spec.observation_space
    structure = tuple(rows.from_columns(space[key], names, key) for key in (ACHIEVED, DESIRED))
    return lambda columns: map_leaves(columns.__getitem__, structure)
