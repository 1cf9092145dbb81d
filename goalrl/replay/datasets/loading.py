"""A recording's way into a store, a block at a time.

Rows are first *staged*: written to the table's unused end, and assessed. Only when all have passed do they count, so
a fault changes nothing and no second copy is needed.
"""

from typing import NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import SUCCESS_KEYS, take_rows
from goalrl.goals.relabeller import RewardRelabeller
from goalrl.replay.datasets.recording import Block, NeedsSingleSteps, Recording, fill
from goalrl.replay.datasets.survey import Survey
from goalrl.replay.store.episodes import Episodes
from goalrl.replay.store.frames import FrameStore
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.replay.store.index import EPISODE
from goalrl.stateful import Stateful

STEPS_JUDGED_SINGLY = 2000
"""About this many, with every ending, show how the rewards, successes and endings go together."""


class _Staged(NamedTuple):
    entries: np.ndarray
    """Of the store's episode table."""
    sparse: dict[str, np.ndarray]
    """For the columns beside the table, by name."""


def load(played: Episodes, recording: Recording, *, demo: bool, strict: bool) -> None:
    """Store all the episodes, or none. There must be room for them without evicting any."""
    store, is_judged = played.store, isinstance(played, GoalEpisodes)
    if (
        played.extras.values
        or isinstance(store, FrameStore)
        or (isinstance(played, GoalEpisodes) and played.infos.needed)
    ):
        raise NeedsSingleSteps
    learners: list[RewardRelabeller | Stateful] = []
    if isinstance(played, GoalEpisodes):
        learners = [played.relabeller, played.movement]
    before = [learner.save() for learner in learners]
    staged: list[_Staged] = []
    rows = steps = 0
    try:
        for block in Survey.of(recording, played.layout).screened(recording.blocks(played.layout)):
            count = int(block.lengths.sum())
            records = store.spare_rows(rows + count)[rows:]
            has_rewards = fill(records, played.layout, block, strict=strict)
            staged.append(part := _Staged(_entries(block, demo), {}))
            if isinstance(played, GoalEpisodes):
                paid, due = records["reward"][arrivals := block.arrivals], _score(played, records, arrivals)
                records["reward"][arrivals] = due
                recording.is_mended |= has_rewards and bool((paid != due).any())
                if has_rewards and (penalties := _penalties(paid, due)).any():
                    part.sparse["costs"] = np.zeros(count, np.float32)
                    part.sparse["costs"][arrivals] = penalties
                _assess(played, records, block, max(recording.steps // STEPS_JUDGED_SINGLY, 1), part)
            rows, steps = rows + count, steps + count - len(block.lengths)
            if not (has_rewards or is_judged) or store.starts.size + steps > store.capacity:
                raise NeedsSingleSteps
    except BaseException:
        for learner, state in zip(learners, before, strict=True):
            learner.load(state)
        raise
    store.reserve_index(rows)
    for part in staged:
        slots = store.add_staged(part.entries)
        for name, column in played.sparse_columns.items():
            column.write_all(slots, part.sparse.get(name))
    played.has_demonstrations |= demo


def _entries(block: Block, demo: bool) -> np.ndarray:
    entries = np.zeros(len(block.lengths), EPISODE)
    entries["last"], entries["terminal"], entries["demo"] = block.lengths - 1, block.terminal, demo
    entries["joined"][1:] = block.numbers[1:] == block.numbers[:-1]
    return entries


def _assess(played: GoalEpisodes, records: np.ndarray, block: Block, stride: int, part: _Staged) -> None:
    relabeller, arrivals, lasts = played.relabeller, block.arrivals, block.lasts
    flags = np.zeros(len(records), np.int8) if block.flags is None else block.flags
    if block.flags is not None:
        part.sparse["flags"] = flags
    endings = dict(zip(lasts[block.terminal].tolist(), np.flatnonzero(block.terminal).tolist(), strict=True))
    chosen = {*endings, *arrivals[::stride].tolist()}
    steps = relabeller.evidence.steps
    try:
        for flag, extreme in ((1, np.argmin), (-1, np.argmax)):  # These mark the border of success.
            if len(flagged := arrivals[flags[arrivals] == flag]):
                chosen.add(int(flagged[extreme(records["reward"][flagged])]))
        for row in sorted(chosen):
            info = {SUCCESS_KEYS[0]: bool(flags[row] > 0)} if flags[row] else {}
            reward = records["reward"][row] if relabeller.reward is None else None
            goals = played.goals_in(records[row - 1]), played.goals_in(records[row])
            verdict = relabeller.assess(*goals, info, reward, row in endings)
            if verdict.read:
                raise NeedsSingleSteps
            if relabeller.learn(verdict):
                part.entries["crashed"][endings[row]] = True
            if verdict.terminal:
                part.entries["miss"][endings[row]] = verdict.miss
        relabeller.evidence.steps = steps + len(arrivals)
    except UsageError:  # The function may need an info. If it is at fault, single steps will say where.
        raise NeedsSingleSteps from None
    if played.focuses:
        part.entries["focus_end"] = played.movement.follow(records, block.lengths)


def _score(played: GoalEpisodes, records: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """What the function pays. A recorded reward stays only where it is the same but for rounding."""
    paid = records["reward"][arrivals]
    if played.relabeller.reward is None:
        return paid
    achieved, desired = played.goals_in(records)
    try:
        due = played.relabeller.reward(take_rows(achieved, arrivals), take_rows(desired, arrivals - 1))
    except UsageError:
        raise NeedsSingleSteps from None
    return np.where(np.isclose(paid, due, rtol=1e-5, atol=0), paid, due)


def _penalties(paid: np.ndarray, due: np.ndarray) -> np.ndarray:
    """What a minority of steps lost beside the function, as in a collision.

    Rewards on another scale differ on most steps, and those that come a row late differ both ways.
    """
    gaps = np.where(np.isclose(paid, due.min()) | (np.abs(paid - due) < 1e-3 * np.ptp(due)), 0, paid - due)
    failures = gaps[due < due.max()] if np.ptp(due) else gaps
    return np.minimum(gaps, 0) * (4 * np.mean(failures > 0) < np.mean(failures < 0) < 0.5)
