"""The stages that show a network its goal in the form in which it was trained."""

import dataclasses

import numpy as np

from goalrl.goals.equality import Equality
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.parts import Parts
from goalrl.goals.vectors import flat_goal, goal_columns
from goalrl.networks.chain import Memory, Stage, Stages
from goalrl.rows import Batch, State
from goalrl.traceable import per_env, pick

_PROGRESS = 0.1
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


class PartByPart(Stage, built_in=True):
    """Shows one part of the goal at a time, until it is met and comes no nearer, or is stuck for half its `steps`.

    Next is an unmet part: the agent's own place last, else one that was stuck least often, else that whose goal is
    least strange, else the nearest. So a part that was knocked away gets another turn, and one that is blocked waits.
    """

    def __init__(self, parts: Parts, steps: int) -> None:
        self.parts, self.steps = parts, steps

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

        doubt = parts.strangeness(desired) + 0.01 * distances
        ranks = 1e4 * parts.is_lively + stalls + doubt / (1 + doubt)
        is_free = is_first | is_stuck | ((distance < 1) & (waited > 1))
        begins = is_first | (is_free & (distances >= 1).any(axis=1))
        part = np.where(begins, np.where(distances >= 1, ranks, 1e6).argmin(axis=1), part)
        memory = {
            "part": part,
            "age": np.where(begins, 0, memory["age"]) + 1,
            "waited": np.where(begins, 0, waited),
            "least": np.where(begins | is_nearer, pick(distances, part), memory["least"]),
            "stalls": stalls,
        }
        return observation | parts.view(part, distances < 1, observation), memory

    def save(self) -> State:
        return {"parts": dataclasses.asdict(self.parts), "steps": self.steps}

    def load(self, state: State) -> None:
        self.parts, self.steps = Parts(**state["parts"]), state["steps"]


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
