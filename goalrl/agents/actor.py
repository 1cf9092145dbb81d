"""Collecting: a policy and its explorers. This is all that a worker runs, and it knows nothing of critics."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from goalrl.errors import UsageError
from goalrl.networks.actions import Actions
from goalrl.networks.policy import Policy
from goalrl.rows import Batch, State
from goalrl.stateful import Stateful


@dataclasses.dataclass(slots=True)
class Turn:
    """What an explorer is told at each step. Arrays have a row for each env."""

    observation: Batch
    """As the envs gave it, with `is_first`."""
    previous_action: np.ndarray
    """Encoded: scaled to [-1, 1], or one-hot."""
    memory: dict[str, np.ndarray]
    """The explorer's own, from one step to the next. It is not saved, since a resumed run begins new episodes."""
    generator: np.random.Generator
    """Draw from this alone, and the run repeats under its seed."""
    step: int
    warmup_steps: int
    actions: Actions
    """Their `size`, whether they are `discrete`, and `random(count, generator)`."""
    worker: tuple[int, int] | None = None
    """This worker's number and the count of them, if there are workers."""
    is_warm: bool = False
    """Whether the agent was trained before this run."""

    @property
    def warming_up(self) -> bool:
        return self.step < self.warmup_steps and not self.is_warm


class Explorer(Stateful):
    """Changes what the policy is shown, or the action that it chose, while experience is collected.

    The attributes named in `saved` go into checkpoints. Override any of the three methods.
    """

    def show(self, turn: Turn, observation: Batch) -> Batch:
        """What the policy is to see. The episode is stored as the env gave it."""
        return observation

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        """The encoded actions `[envs, size]` to take in place of these."""
        return action

    def learn(self, batch: Batch) -> None:
        """See some of the batches that are trained on. If you override this, workers get the learner's state."""


class Carry(NamedTuple):
    memory: np.ndarray
    """The policy's."""
    action: np.ndarray
    explorers: dict[int, dict[str, np.ndarray]]


class Actor:
    def __init__(self, policy: Policy, explorers: Sequence[Explorer]) -> None:
        if not isinstance(explorers, Sequence) or not all(isinstance(each, Explorer) for each in explorers):
            raise UsageError(f"explorers must be a list of goalrl.agents.Explorer objects, not {explorers!r}.")
        for explorer in explorers:
            if isinstance(explorer.saved, str) or not all(hasattr(explorer, name) for name in explorer.saved):
                raise UsageError(
                    f"{type(explorer).__name__}.saved must be a tuple of attributes that its constructor sets, "
                    f"not {explorer.saved!r}."
                )
        self.policy, self.explorers = policy, list(explorers)
        self.worker: tuple[int, int] | None = None

    def begin(self, envs: int) -> Carry:
        sizes = self.policy.memory_size, self.policy.actions.size
        return Carry(*(np.zeros((envs, size), np.float32) for size in sizes), {})  # type: ignore[call-arg,arg-type]

    def act(
        self, carry: Carry, obs: Batch, generator: np.random.Generator, step: int, warmup: int, is_warm: bool
    ) -> Carry:
        """The carry holds the encoded actions to take."""
        policy, seen = self.policy, obs
        shared = generator, step, warmup, policy.actions, self.worker, is_warm
        turns = [Turn(obs, carry.action, dict(carry.explorers.get(id(each), ())), *shared) for each in self.explorers]
        for explorer, turn in zip(self.explorers, turns, strict=True):
            if not isinstance(seen := explorer.show(turn, seen), dict):
                raise UsageError(f"{type(explorer).__name__}.show must give the observation, a dict, not {seen!r:.80}.")
        choice = policy.step(seen, carry.memory, generator)
        action = choice["action"]
        for explorer, turn in zip(self.explorers, turns, strict=True):
            action = explorer.adjust(turn, action)
            if getattr(action, "shape", None) != carry.action.shape:
                raise UsageError(
                    f"{type(explorer).__name__}.adjust must give an array {carry.action.shape}, not {action!r:.80}."
                )
        memories = {id(explorer): turn.memory for explorer, turn in zip(self.explorers, turns, strict=True)}
        return Carry(policy.remember(choice, action), action, memories)

    def save(self, *, taught: bool | None = None) -> State:
        """The explorers' state: all of it, or that of those which learn from batches, or of those which do not."""
        return {
            key: each.save() for key, each in self._keyed() if taught in (None, type(each).learn is not Explorer.learn)
        }

    def load(self, state: State) -> None:
        """An explorer that the state does not know starts afresh."""
        for key, explorer in self._keyed():
            if key in state:
                explorer.load(state[key])

    def _keyed(self) -> Iterator[tuple[str, Explorer]]:
        names = [type(explorer).__name__ for explorer in self.explorers]
        for place, (name, explorer) in enumerate(zip(names, self.explorers, strict=True)):
            yield f"explorer/{name}/{names[:place].count(name)}", explorer
