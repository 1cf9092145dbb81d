"""The stages that show a network its goal in the form in which it was trained."""

import dataclasses

import numpy as np

from goalrl.goals.equality import Equality
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.parts import CARRIED, Parts
from goalrl.goals.vectors import flat_goal, goal_columns
from goalrl.networks.chain import Memory, Stage, Stages
from goalrl.rows import Batch, State
from goalrl.traceable import lookup, per_env, pick

_PROGRESS, _STIR = 0.1, 0.5
"""In tolerances."""
_LEAST_PATIENCE = 15


class EqualGoals(Stage, built_in=True):
    """Shows, of the goals that equal the desired one, that which is nearest to the achieved one."""

    def __init__(self, equality: Equality) -> None:
        self.equality = equality

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        nearest = self.equality.nearest(flat_goal(observation, ACHIEVED), flat_goal(observation, DESIRED))
        return observation | goal_columns(observation, DESIRED, nearest), {}

    def save(self) -> State:
        return dataclasses.asdict(self.equality)

    def load(self, state: State) -> None:
        self.equality = Equality(**state)


class _InTurns(Stage, built_in=True):
    """Shows one of the goal's `parts` at a time. A turn usually takes so many `steps`."""

    def __init__(self, parts: Parts, steps: int) -> None:
        self.parts, self.steps = parts, steps

    def save(self) -> State:
        return {"parts": dataclasses.asdict(self.parts), "steps": self.steps}

    def load(self, state: State) -> None:
        self.parts, self.steps = Parts(**state["parts"]), state["steps"]


class PartByPart(_InTurns, built_in=True):
    """A turn lasts until its part is met and comes no nearer, or is stuck for half the `steps`.

    Next is an unmet part that was stuck least often. So one that was knocked away gets another turn, and one that is
    blocked waits.
    """

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        """The memory: the `part` in hand, its `age`, its `least` distance, the steps `waited` since, and `stalls`."""
        parts, desired = self.parts, flat_goal(observation, DESIRED)
        distances = parts.distances(flat_goal(observation, ACHIEVED), desired)
        if not memory or memory["stalls"].shape[1] != distances.shape[1]:  # Training may find another part.
            memory = {key: per_env(desired, np.zeros((), int)) for key in ("part", "age", "waited")}
            memory |= {"least": np.zeros_like(distances[:, 0]), "stalls": np.zeros_like(distances)}
        part, is_first = memory["part"], memory["age"] == 0
        distance = pick(distances, part)
        is_nearer = distance < memory["least"] - _PROGRESS
        waited = np.where(is_nearer, 0, memory["waited"] + 1)
        is_stuck = (distance >= 1) & (waited >= max(self.steps // 2, _LEAST_PATIENCE))
        stalls = memory["stalls"] + (is_stuck[:, None] & (part[:, None] == np.arange(len(parts.members))))

        is_free = is_first | is_stuck | ((distance < 1) & (waited > 1))
        begins = is_first | (is_free & (distances >= 1).any(axis=1))
        part = np.where(begins, parts.next_part(distances, desired, stalls), part)
        memory = {
            "part": part,
            "age": np.where(begins, 0, memory["age"]) + 1,
            "waited": np.where(begins, 0, waited),
            "least": np.where(begins | is_nearer, pick(distances, part), memory["least"]),
            "stalls": stalls,
        }
        return observation | parts.view(part, distances < 1, observation), memory


class MoveByMove(_InTurns, built_in=True):
    """For a policy that cloned play: a turn lasts until its object has been moved, and lies still again.

    Next is an unmet part that has had the fewest turns. So every object is put down once before any is improved on,
    and a number that no move can meet holds up no other object.
    """

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        """The memory: the `part` in hand, its `age`, the `turns` of each, the achieved goal at the turn's `start`,
        whether it `was_carried` from there, and the goal at its latest `stir`, with the steps `rested` since."""
        parts, achieved, desired = self.parts, flat_goal(observation, ACHIEVED), flat_goal(observation, DESIRED)
        distances = parts.distances(achieved, desired)
        if not memory:
            memory = {key: per_env(desired, np.zeros((), int)) for key in ("part", "age", "rested")}
            memory |= {"start": achieved, "stir": achieved, "turns": np.zeros_like(distances)}
            memory["was_carried"] = memory["age"] > 0
        part, is_first = memory["part"], memory["age"] == 0
        stirs = is_first | (pick(parts.distances(memory["stir"], achieved), part) > _STIR)
        rested = np.where(stirs, 0, memory["rested"] + 1)
        was_carried = memory["was_carried"] | (pick(parts.distances(memory["start"], achieved), part) > CARRIED)
        is_done = was_carried | (pick(distances, part) < 1)
        is_over = rested >= np.where(is_done, max(self.steps // 4, 2), 3 * self.steps)
        is_free = is_first | is_over | lookup(parts.is_lively, part)
        has_choice = (distances >= 1).any(axis=1)
        turns = memory["turns"] + ((is_over & has_choice)[:, None] & (part[:, None] == np.arange(len(parts.members))))
        begins = is_first | (is_free & has_choice)
        last = len(parts.members) - 1  # With nothing left to do, the agent holds its own place.
        part = np.where(is_free, np.where(has_choice, parts.next_part(distances, desired, turns), last), part)
        memory = {
            "part": part,
            "age": np.where(begins, 0, memory["age"]) + 1,
            "rested": np.where(begins, 0, rested),
            "start": np.where(begins[:, None], achieved, memory["start"]),
            "stir": np.where((begins | stirs)[:, None], achieved, memory["stir"]),
            "turns": turns,
            "was_carried": was_carried & ~begins,
        }
        return observation | self.view(part, observation), memory

    def view(self, part: np.ndarray, observation: Batch) -> Batch:
        """The columns that change for a `part` `[n]`. The other objects stay in sight, as the player saw them."""
        return self.parts.view(part, per_env(part, np.ones(len(self.parts.members), bool)), observation)


def as_first_shown(stages: Stages, columns: Batch, leading: tuple[int, ...]) -> Batch:
    """Columns with these leading axes, as the two stages here would show them at an episode's start."""
    for stage in stages:
        if isinstance(stage, EqualGoals | PartByPart):
            flat = {name: column.reshape(-1, *column.shape[len(leading) :]) for name, column in columns.items()}
            columns = {
                name: column.reshape(columns[name].shape) for name, column in stage.step(flat, {}, None)[0].items()
            }
    return columns


def part_in_hand(stages: Stages, observation: Batch, memory: Memory) -> Batch:
    """After a step of the stages: the observation as if one part were the whole goal, and its turn an episode."""
    for stage in stages:
        if isinstance(stage, PartByPart):
            own = memory[PartByPart.__name__]
            return stage.parts.alone(own["part"], observation) | {"is_first": own["age"] == 1}
    return observation
