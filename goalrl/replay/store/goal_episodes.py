"""Episodes of a goal env, with what hindsight needs to know about each step."""

import contextlib
import math
from collections.abc import Callable, Iterator
from operator import itemgetter

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.audit import Steps
from goalrl.goals.fields import ACHIEVED, DESIRED, SUCCESS_KEYS, Goal, Info, is_goal_space, take_rows
from goalrl.goals.functions import Question
from goalrl.goals.relabeller import Goals, RewardRelabeller, Scores
from goalrl.replay.paths import JudgedStep
from goalrl.replay.store.columns import SparseColumn
from goalrl.replay.store.episodes import Episodes
from goalrl.replay.store.infos import InfoColumns, Shapes, nest
from goalrl.replay.store.layout import TransitionLayout
from goalrl.replay.store.movement import Movement
from goalrl.replay.store.store import Records, Store
from goalrl.stepwise import Flags, Indices, Numbers, count, pick, size
from goalrl.trees import map_leaves

_STEPS_AUDITED, _MOST_ENVS_ALL_AUDITED = 1024, 32


class GoalEpisodes(Episodes):
    """If it `focuses`, the steps up to each movement of the achieved goal join the store's focus queue."""

    def __init__(
        self, layout: TransitionLayout, store: Store, relabeller: RewardRelabeller, focuses: bool = False
    ) -> None:
        super().__init__(layout, store)
        links = _goal_links(layout, are_made=relabeller.maker is not None)
        self.goals_in = _goal_reader(layout)
        self.relabeller, self.movement, self.focuses = relabeller, Movement(links), focuses
        self.infos, self.costs = InfoColumns(store), SparseColumn(store, np.float32)
        self._flags = SparseColumn(store, np.int8)
        """1 for a success, -1 for a failure and 0 for no flag. Another buffer needs them to infer the same endings."""
        self.sparse_columns |= {"costs": self.costs, "flags": self._flags}
        self._is_recording = False

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.infos.nbytes + self.costs.save().nbytes + self._flags.save().nbytes

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self._is_recording = True
        try:
            with super().recording(), self.relabeller.borrowing():
                yield
        finally:
            self._is_recording = False

    def score(self, achieved: Goal, desired: Goal, slots: np.ndarray, twins: rows.Row | None = None) -> Scores:
        """The steps that arrive in these slots `[n]`, under these goals. `twins` replace fields of their infos."""
        if not self.infos.values:
            return self.relabeller.score(achieved, desired, {})
        merged: dict[str, np.ndarray] = {}
        for group, info in self.infos.groups(slots, self.infos.gather(slots) | (twins or {})):
            for name, part in self.relabeller.score(*take_rows((achieved, desired), group), info)._asdict().items():
                if part is not None:
                    merged.setdefault(name, np.empty(len(slots), part.dtype))[group] = part
        return Scores(merged["rewards"], *map(merged.get, Scores._fields[1:]))

    def stay_terminal(self, episodes: np.ndarray) -> np.ndarray:
        """Which of these entries end in a crash, under any goal.

        People also mark as terminal where they stopped recording, so that counts only if the env has crashes too.
        """
        stays = self.relabeller.crashes(episodes["crashed"], episodes["miss"])
        if (stays & episodes["recorded"]).any():
            played = self.store.used_episodes[~self.store.used_episodes["recorded"]]
            if len(played) and not self.relabeller.crashes(played["crashed"], played["miss"]).any():
                return stays & ~episodes["recorded"]
        return stays

    def examples(self) -> list[Question]:
        """A few steps to try the functions on."""
        slots = self.store.arrivals(self.store.starts.newest(4))
        goals = self.goals_in(self.store.table[slots] if len(slots) else np.zeros(1, self.layout.dtype))
        infos = [nest(self.infos.read(slot)) for slot in slots] or [{}]
        return [(*take_rows(goals, row), info) for row, info in enumerate(infos)]

    def success_flags(self, slots: np.ndarray) -> np.ndarray | None:
        return self._flags.values[slots] if len(self._flags.values) else None

    def save(self) -> rows.State:
        parts = {"judge": self.relabeller.save(), "infos": self.infos.save(), "movement": self.movement.save()}
        return super().save() | {"hindsight": parts | {"costs": self.costs.save(), "flags": self._flags.save()}}

    def load(self, state: rows.State) -> None:
        super().load(state)
        for name, part in (("judge", self.relabeller), ("infos", self.infos), ("movement", self.movement)):
            part.load(state["hindsight"][name])
        self.costs.load(state["hindsight"]["costs"])
        self._flags.load(state["hindsight"]["flags"])

    def _assess(
        self, before: Records, after: Records, info: Info, reward: Numbers | None, terminal: Flags, shapes: Shapes
    ) -> JudgedStep:
        verdict = self.relabeller.assess(self.goals_in(before), self.goals_in(after), info, reward, terminal)
        return JudgedStep(verdict, self.infos.pick(info, verdict.read, shapes, isinstance(terminal, np.ndarray)))

    def _append(self, episodes: Indices, records: Records, judged: JudgedStep | None) -> Indices:
        assert judged
        store, (verdict, fields) = self.store, judged
        moved = self.focuses and self.movement.moved(store.newest(episodes), records)
        slots = super()._append(episodes, records, judged)
        if count(crashed := self.relabeller.learn(verdict)):
            store.episodes["crashed"][pick(episodes, crashed)] = True
        if verdict.read or self.infos.needed:
            self.infos.needed |= verdict.read
            self.infos.write(slots, fields)
        self.costs.write(slots, verdict.cost)
        self._flags.write(slots, 0 if verdict.flag is None else 2 * verdict.flag - 1)
        if count(moved):
            store.focus_so_far(pick(episodes, moved))
        return slots

    def _misses(self, shortfalls: np.ndarray) -> np.ndarray:
        return self.relabeller.evidence.misses(shortfalls)

    def _review(self, steps: list[JudgedStep | None]) -> None:
        relabeller, evidence = self.relabeller, self.relabeller.evidence
        verdicts = [step.verdict for step in steps if step]
        if self._is_recording or not verdicts or relabeller.reward is None:
            return
        if count(verdicts[-1].terminal) and evidence.endings_are_unclear and not self.store.timed_length():
            relabeller.refuse_unclear_endings()
        if evidence.steps_with_cost or evidence.reads_info or not evidence.largest_shortfall:
            sizes = [size(verdict.terminal) for verdict in verdicts]
            successes = sum(count(verdict.success) for verdict in verdicts)
            every = _STEPS_AUDITED * math.ceil(max(sizes) / _MOST_ENVS_ALL_AUDITED)
            if _is_due(evidence.steps, sum(sizes), every) or _is_due(evidence.successes, successes, every):
                self._audit()

    def _audit(self) -> None:
        """Show the relabeller the env's latest steps."""
        store = self.store
        starts = store.starts.newest(_STEPS_AUDITED)
        starts = starts[~store.locate(starts)[0]["recorded"]]
        if not len(starts):
            return
        batch, slots, episodes, _ = self.windows(starts)
        achieved, desired = self.goals_in(batch)
        before, after = take_rows(achieved, np.s_[:, 0]), take_rows(achieved, np.s_[:, 1])
        desired, slots = take_rows(desired, np.s_[:, 0]), slots[:, 1]
        scores = self.score(after, desired, slots)
        met = np.zeros(len(starts), bool) if scores.met is None else scores.met
        unit = self.relabeller.evidence.largest_shortfall
        assert self.relabeller.reward
        was_met, is_met = (self.relabeller.reward.reached(each, desired) for each in (before, after))
        steps = Steps.of(was_met, is_met, desired, met, episodes["serial"], unit)
        costs = self.costs.values[slots] if len(self.costs.values) else np.zeros(len(slots))
        best = self.score(after, is_met, slots, self.infos.twins(slots)).rewards
        furthest = int(steps.distances.argmax())
        example = *take_rows((after, desired), furthest), nest(self.infos.read(slots[furthest]))
        self.relabeller.audit(steps, costs, best, self.infos.needed, example)

    def _info(self, slot: int) -> Info:
        info = nest(self.infos.read(slot))
        if len(self._flags.values) and self._flags.values[slot] and info.keys().isdisjoint(SUCCESS_KEYS):
            info[SUCCESS_KEYS[0]] = bool(self._flags.values[slot] > 0)
        return info


def _is_due(total: int, added: int, every: int) -> bool:
    """Whether a total has just passed a power of two, or a multiple of `every`."""
    before = max(total - added, 0)
    return total.bit_length() > before.bit_length() or total // every > before // every


def _goal_links(layout: TransitionLayout, *, are_made: bool) -> dict[str, str]:
    """The columns of the achieved goal, and those of the desired one. Where goals `are_made`, some have no twin."""
    space = layout.env_spec.observation_space
    if not is_goal_space(space):
        raise UsageError(
            f"Hindsight needs Dict observations with the keys {ACHIEVED!r} and {DESIRED!r}, not {space}. "
            "For an env without goals, use ReplayBuffer."
        )
    achieved, desired = (rows.leaf_spaces(space[key], key) for key in (ACHIEVED, DESIRED))
    links = {name: layout.goal_links.get(name, name) for name in achieved}
    if not are_made and set(links.values()) != set(desired):
        raise UsageError(
            f"An achieved goal must be able to stand in for a desired one, but {ACHIEVED!r} is "
            f"{space[ACHIEVED]} and {DESIRED!r} is {space[DESIRED]}. Give them one structure and shape, "
            "or pass relabel_fn."
        )
    return links


def _goal_reader(layout: TransitionLayout) -> Callable[[rows.Batch | np.ndarray | np.void], Goals]:
    """A function from columns, or records, to the two goals in their own structure."""
    if ACHIEVED in layout.observations and DESIRED in layout.observations:
        return itemgetter(ACHIEVED, DESIRED)
    names, space = {name: name for name in layout.observations}, layout.env_spec.observation_space
    structure = tuple(rows.from_columns(space[key], names, key) for key in (ACHIEVED, DESIRED))
    return lambda columns: map_leaves(columns.__getitem__, structure)
