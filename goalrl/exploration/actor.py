"""Collecting: a policy and its explorers. This is all that a worker runs, and it knows nothing of critics."""

import copy
import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cloudpickle
import numpy as np

from goalrl.errors import UsageError
from goalrl.networks.chain import Memory
from goalrl.networks.coding.actions import Actions
from goalrl.networks.custom import Custom, adopt_policy
from goalrl.networks.goal_stages import part_in_hand
from goalrl.networks.pickling import portable
from goalrl.networks.policy import Policy
from goalrl.rows import ACTION, Batch, Row, State
from goalrl.seeding import make_generator
from goalrl.stateful import Stateful

_RECORDED = {ACTION: "policy/sample", "raw": "policy/raw", "memory": "policy/memory"}
"""The sample is kept as drawn: the action that the env gets is clipped, and has another density."""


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

    _follows_parts = False
    """Whether `adjust` is to see only the part of the goal that the policy works on."""

    def show(self, turn: Turn, observation: Batch) -> Batch:
        """What the policy is to see. The episode is stored as the env gave it."""
        return observation

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        """The encoded actions `[envs, size]` to take in place of these."""
        return action

    def learn(self, batch: Batch) -> None:
        """See some of the batches that are trained on. If you override this, workers get the learner's state."""

    @property
    def is_taught(self) -> bool:
        return type(self).learn is not Explorer.learn


class Carry(NamedTuple):
    memory: Memory
    """The policy's."""
    action: np.ndarray
    explorers: dict[int, dict[str, np.ndarray]]


class Actor:
    """The acting half of the loop's protocol for agents. A learner has one, and a worker has nothing else.

    If it `records`, each row also gets what an on-policy update needs of the choice.
    """

    generator: np.random.Generator
    """A worker's. The learner's actor is handed the learner's."""

    def __init__(
        self, network: Policy, explorers: Sequence[Explorer] = (), *, warmup_steps: int = 0, records: bool = False
    ) -> None:
        if not isinstance(explorers, Sequence) or not all(isinstance(each, Explorer) for each in explorers):
            raise UsageError(f"explorers must be a list of goalrl.agents.Explorer objects, not {explorers!r}.")
        for explorer in explorers:
            if isinstance(explorer.saved, str) or not all(hasattr(explorer, name) for name in explorer.saved):
                raise UsageError(
                    f"{type(explorer).__name__}.saved must be a tuple of attributes that its constructor sets, "
                    f"not {explorer.saved!r}."
                )
        self.network, self.explorers, self.records = network, list(explorers), records
        self.step, self.warmup_steps = 0, warmup_steps
        self.is_warm = False
        """Whether the policy came from another run, and so has no use for a random start."""
        self.worker: tuple[int, int] | None = None

    def init_policy(self, batch_size: int) -> Carry:
        return Carry({}, np.zeros((batch_size, self.network.actions.size), np.float32), {})

    def set_step(self, step: int) -> None:
        self.step = step

    def act(self, carry: Carry, obs: Batch, generator: np.random.Generator) -> tuple[Carry, Batch, Batch]:
        """One step of collecting: gives the carry, the actions, and the extras for the rows."""
        network, seen = self.network, obs
        shared = generator, self.step, self.warmup_steps, network.actions, self.worker, self.is_warm
        turns = [Turn(obs, carry.action, dict(carry.explorers.get(id(each), ())), *shared) for each in self.explorers]
        for explorer, turn in zip(self.explorers, turns, strict=True):
            if not isinstance(seen := explorer.show(turn, seen), dict):
                raise UsageError(f"{type(explorer).__name__}.show must give the observation, a dict, not {seen!r:.80}.")
        choice, memory = network.act(seen, carry.memory, generator, training=True)
        action = choice[ACTION]
        for explorer, turn in zip(self.explorers, turns, strict=True):
            if explorer._follows_parts:
                turn.observation = part_in_hand(network.stages, obs, memory)
            action = explorer.adjust(turn, action)
            if getattr(action, "shape", None) != carry.action.shape:
                raise UsageError(
                    f"{type(explorer).__name__}.adjust must give an array {carry.action.shape}, not {action!r:.80}."
                )
        memories = {id(explorer): turn.memory for explorer, turn in zip(self.explorers, turns, strict=True)}
        extras = {name: choice[key] for key, name in _RECORDED.items() if key in choice} if self.records else {}
        return Carry(network.remember(memory, action), action, memories), network.actions.decode(action), extras

    def correct(self, carry: Carry, env: int, action: Row) -> Carry:
        """The carry after this action was taken in one env, in place of the chosen one.

        An on-policy agent, which `records`, learns from its own choice, and so takes the other for the env's doing.
        """
        if self.records:
            return carry
        taken = carry.action.copy()
        taken[env] = self.network.actions.encode({name: value[None] for name, value in action.items()})[0]
        return carry._replace(memory=self.network.remember(carry.memory, taken), action=taken)

    # In a worker

    def recipe(self, *, fused: bool) -> Callable[[], "Actor"]:
        """A function that can be pickled, and builds an actor like this on a CPU. Its state comes by `load_actor`."""
        network, bare = self.network, copy.copy(self)
        del bare.network
        # With their classes, the worker can build the user's own stages, which a state only names.
        rest = cloudpickle.dumps((bare, network.env_spec, network.family, list(map(type, network.stages))))
        if isinstance(network, Custom):
            policy = portable(network.source)
        else:
            policy = functools.partial(pickle.loads, cloudpickle.dumps(network))
        return functools.partial(_in_worker, rest, policy=policy, device="cpu", fused=fused)

    def assign(self, worker: int, workers: int, seed: int) -> None:
        self.generator, self.worker = np.random.default_rng([seed, worker]), (worker, workers)

    def policy(self, carry: Carry, obs: Batch, mode: str = "train") -> tuple[Carry, Batch, Batch]:
        return self.act(carry, obs, self.generator)

    def save_actor(self) -> State:
        return {"actor": self.network.save(), "is_warm": self.is_warm} | self.save_explorers(taught=True)

    def load_actor(self, state: State) -> None:
        self.network.load(state["actor"])
        self.is_warm = state["is_warm"]
        self.load_exploration(state)

    def save_exploration(self) -> State:
        return self.save_explorers(taught=False)

    # The explorers' state

    def save_explorers(self, *, taught: bool | None = None) -> State:
        """All of it, or that of those which learn from batches, or of those which do not."""
        return {key: each.save() for key, each in self._keyed() if taught in (None, each.is_taught)}

    def load_exploration(self, state: State) -> None:
        """An explorer that the state does not know starts afresh."""
        for key, explorer in self._keyed():
            if key in state:
                explorer.load(state[key])

    def _keyed(self) -> Iterator[tuple[str, Explorer]]:
        names = [type(explorer).__name__ for explorer in self.explorers]
        for place, (name, explorer) in enumerate(zip(names, self.explorers, strict=True)):
            yield f"explorer/{name}/{names[:place].count(name)}", explorer


def _in_worker(rest: bytes, *, policy: object, device: str, fused: bool) -> Actor:
    """`policy` is a user's module, or a function that builds the network."""
    actor, env_spec, family, _ = pickle.loads(rest)
    source = policy() if isinstance(policy, functools.partial) else policy
    actor.network, actor.generator = adopt_policy(env_spec, source, "A worker", [family]), make_generator()
    actor.network.place((device,), fused)
    return actor
