"""Leading an idle actor to where the achieved goal can be moved.

Random actions seldom touch an object, and a critic needs hundreds of touches to find it. Two small statistics need
only a few: which numbers of the observation are alike at a contact, when the goal starts to move, and how actions
shift those numbers. Where actions shift none of them directly, as under torque control, the actor is left alone.
"""

import math

import numpy as np

from goalrl import rows
from goalrl.exploration.actor import Explorer, Turn
from goalrl.goals.distances import goal_distance, goal_moved
from goalrl.goals.fields import ACHIEVED, DESIRED, has_float_goals, holds_floats
from goalrl.goals.vectors import flat_goal
from goalrl.networks.coding.actions import describe_actions
from goalrl.rows import Batch
from goalrl.settings import checked
from goalrl.spec import EnvSpec
from goalrl.stepwise import count
from goalrl.stored.migrations import restore_attributes

_FEWEST_CONTACTS, _MOST_CONTACTS = 3, 64
_LEAST_EXPLAINED = 0.45
"""A number can be steered if the action explains this share of its changes."""
_WIDEST = 0.3
"""A number matters if its variance at contacts is under this share of its usual one."""
_LOYALTY = 0.1
"""Weight on staying near the actor's own action, which thus decides the axes that do not matter."""
_NEVER_LED = 0.15
"""The share of episodes that are the actor's alone. If they do better, only this share is led."""
_RETENTION = 0.99
"""How much the earlier episodes of that comparison still count after each new one."""
_MOST_HEAD_STARTS = 0.6
"""The share of episodes that are led from their first step, for an actor that always idles."""
_IDLENESS_RATE = 0.1


class Approach(Explorer):
    """Leads from step `patience` of an episode, or from its first if the actor often idles.

    It stops for good when the goal moves, or after twice `patience` steps.
    """

    saved = ("steps", "idleness", "contacts", "sums", "trials")
    __setstate__ = restore_attributes
    _follows_parts = True

    def __init__(self, env_spec: EnvSpec, patience: int) -> None:
        space, actions = env_spec.observation_space, describe_actions(env_spec.action_space, "Approach")
        applies = checked("patience", patience, int) and has_float_goals(space) and not actions.discrete
        leaves = rows.leaf_spaces(space, rows.observation_name(space)) if applies else {}
        self.columns = [name for name, leaf in leaves.items() if holds_floats(leaf)]
        size = sum(math.prod(leaves[name].shape or ()) for name in self.columns)
        self.patience, self.steps, self.idleness = patience, 0, 0.0
        self.contacts = np.zeros((0, size))
        self.trials = np.zeros((2, 2))
        """The episodes that were left alone, then the others: their count, and how many moved the goal."""
        self.sums = {name: np.zeros(size) for name in ("origin", "numbers", "squares", "squared_changes")}
        self.sums |= {
            "actions": np.eye(actions.size),
            "effects": np.zeros((actions.size, size)),
            "distance": np.zeros(1),
        }

    @property
    def does_harm(self) -> bool:
        """Whether the actor moves the goal more often when it is left alone, by two standard errors."""
        episodes, moves = self.trials.T
        if episodes.min() < 1:
            return False
        (alone, led), both = moves / episodes, moves.sum() / episodes.sum()
        return bool(alone - led > 2 * math.sqrt(both * (1 - both) * (1 / episodes).sum()))

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        """The memory holds each env's last `numbers` and `achieved` goal; the steps for which that goal has `waited`
        since the episode began, or NaN once it has moved; the wait at which leading is to `start`; and whether the
        episode `is_trial`, which it is if there were enough contacts to lead by."""
        memory, is_first = turn.memory, turn.observation["is_first"]
        if not self.columns or (memory and not count(is_first | (memory["waited"] >= 0))):
            return action
        memory |= self._follow(turn, memory)
        if len(self.contacts) < _FEWEST_CONTACTS:
            return action
        is_led = (memory["start"] <= memory["waited"]) & (memory["waited"] < memory["start"] + 2 * self.patience)
        return np.where(is_led[:, None], self._steer(memory["numbers"], action), action) if count(is_led) else action

    def _follow(self, turn: Turn, trail: Batch) -> Batch:
        """Learn from the step that led here from `trail`, and give the new trail."""
        obs, action = turn.observation, turn.previous_action
        numbers, achieved, is_first = _flat(obs, self.columns), flat_goal(obs, ACHIEVED), obs["is_first"]
        if not trail:
            trail = {"waited": np.full(len(numbers), np.nan), "start": np.full(len(numbers), np.inf)}
            trail["is_trial"] = np.zeros(len(numbers), bool)
        waited, start, is_trial = trail["waited"] + 1, trail["start"], trail["is_trial"]
        if firsts := count(is_first):
            self._count_trials(trail, is_first & is_trial)
            waited[is_first], start = 0, start.copy()
            start[is_first] = self._draw_starts(turn.generator, firsts)
        if waiters := count(waiting := waited > 0):
            steps = numbers, numbers - trail["numbers"], action, goal_distance(flat_goal(obs, DESIRED), achieved)
            self._add(*(steps if waiters == len(waiting) else (part.compress(waiting, axis=0) for part in steps)))
            moved = waiting & goal_moved(trail["achieved"], achieved, self.sums["distance"] / self.steps)
            if count(decided := moved | (waited == self.patience)):
                self._count_idleness(~moved[decided & (start > 0) & (waited <= self.patience)])
                # A goal that moves in the very first step needed no contact.
                self.contacts = np.concatenate([self.contacts, numbers[moved & (waited > 1)]])[-_MOST_CONTACTS:]
                waited[moved] = np.nan
        if firsts:
            is_trial = np.where(is_first, len(self.contacts) >= _FEWEST_CONTACTS, is_trial)
        return {"numbers": numbers, "achieved": achieved, "waited": waited, "start": start, "is_trial": is_trial}

    def _count_idleness(self, were_idle: np.ndarray) -> None:
        if len(were_idle):
            self.idleness += min(_IDLENESS_RATE * len(were_idle), 1) * (float(were_idle.mean()) - self.idleness)

    def _count_trials(self, trail: Batch, ended: np.ndarray) -> None:
        was_led, has_moved = trail["start"][ended] < np.inf, np.isnan(trail["waited"][ended])
        self.trials *= _RETENTION ** len(was_led)
        self.trials += np.transpose([np.bincount(was_led, minlength=2), np.bincount(was_led, has_moved, minlength=2)])

    def _draw_starts(self, generator: np.random.Generator, episodes: int) -> np.ndarray:
        draws = generator.random(episodes) - (1 - _NEVER_LED if self.does_harm else _NEVER_LED)
        return np.where(draws < 0, np.inf, np.where(draws < _MOST_HEAD_STARTS * self.idleness, 0, self.patience))

    def _add(self, numbers: np.ndarray, changes: np.ndarray, actions: np.ndarray, distances: np.ndarray) -> None:
        sums, actions, total = self.sums, np.minimum(np.maximum(actions, -1), 1), np.add.reduce
        if not self.steps:  # Squares of numbers far from zero would lose their spread.
            sums["origin"] = numbers[0].copy()
        self.steps, numbers = self.steps + len(numbers), numbers - sums["origin"]
        sums["numbers"] += total(numbers)
        sums["squares"] += total(numbers * numbers)
        sums["squared_changes"] += total(changes * changes)
        sums["actions"] += actions.T @ actions
        sums["effects"] += actions.T @ changes
        sums["distance"] += total(distances)

    def _steer(self, numbers: np.ndarray, action: np.ndarray) -> np.ndarray:
        """By least squares, the actions that bring the numbers that matter nearest to their mean at contacts."""
        sums, tiny = self.sums, np.finfo(np.float32).tiny
        effects = np.linalg.solve(sums["actions"], sums["effects"])
        explained = (effects * sums["effects"]).sum(axis=0) / (sums["squared_changes"] + tiny)
        usual = np.maximum(sums["squares"] / self.steps - (sums["numbers"] / self.steps) ** 2, tiny)
        # A few contacts may agree by chance, and steering would then keep it so.
        spread = self.contacts.var(axis=0, ddof=1) + usual / (2 * len(self.contacts))
        pull = effects * ((explained > _LEAST_EXPLAINED) & (spread < _WIDEST * usual)) / spread
        wishes = (self.contacts.mean(axis=0) - numbers) @ pull.T + _LOYALTY * action
        steered = np.linalg.solve(pull @ effects.T + _LOYALTY * np.eye(len(effects)), wishes.T).T
        return (steered / np.abs(steered).max(axis=1, keepdims=True).clip(min=1)).astype(np.float32)


def _flat(obs: Batch, names: list[str]) -> np.ndarray:
    return np.concatenate([obs[name].reshape(len(obs[name]), -1) for name in names], axis=1, dtype=np.float64)
