"""A policy as a chain: stages that change what its network sees, the network, and stages that change what it chose."""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import ClassVar

import gymnasium
import numpy as np

from goalrl import trees
from goalrl.errors import UsageError
from goalrl.networks.network import Network
from goalrl.rows import Batch, State
from goalrl.spec import EnvSpec
from goalrl.traceable import Traced

Memory = dict[str, Batch]
"""By the name of a stage, the arrays `[envs, ...]` that it keeps from one step to the next."""

_KINDS: dict[str, list[type["Stage"]]] = {}
"""The classes of each name, newest first."""


class Stage:
    """One link of a policy. It keeps nothing of an episode in itself, so one serves any number of envs.

    It is stored as its class's name and its attributes, which are JSON values, arrays or built-in networks.
    """

    after_network: ClassVar[bool] = False
    """If so, it gets and gives the column `action` too, scaled to [-1, 1] or one-hot."""
    in_training: ClassVar[bool] = True
    """Whether it also runs while experience is collected."""
    reads_the_env: ClassVar[bool] = False
    """If so, it runs before all others, since they expect what it gives."""
    is_built_in: ClassVar[bool] = False

    def __init_subclass__(cls, *, built_in: bool = False) -> None:
        namesakes = _KINDS.setdefault(cls.__name__, [])
        if any(kind.is_built_in for kind in namesakes):
            raise UsageError(f"Stages are stored by name, and goalrl has a {cls.__name__}. Rename your class.")
        cls.is_built_in = built_in
        namesakes.insert(0, cls)

    def step(self, observation: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        """Give the columns for the next link, and the memory for the next step. Write to neither argument.

        `memory` is empty at first, and an env's rows are zeros when its episode begins. Without a generator, act
        deterministically.
        """
        raise UsageError(f"{type(self).__name__} has no method step(observation, memory, generator).")

    def asks_for(self, space: gymnasium.Space) -> gymnasium.Space:
        """The observation space that it needs, if the next link needs this one."""
        return space

    def save(self) -> State:
        return {
            name: part.save() if hasattr(part, "save") else copy.deepcopy(part) for name, part in vars(self).items()
        }

    def load(self, state: State) -> None:
        for name, value in state.items():
            if hasattr(part := vars(self).get(name), "load"):
                part.load(value)  # type: ignore[union-attr]
            else:
                vars(self)[name] = copy.deepcopy(value)


class Stages:
    """Those of one policy, at most one of each class, in the order in which they run on either side of the network."""

    def __init__(self) -> None:
        self._stages: dict[str, Stage] = {}
        self.memory: Memory = {}
        """That of the policy's own `get_action`. Drivers bring theirs."""

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._stages.values())

    def __len__(self) -> int:
        return len(self._stages)

    def __getitem__(self, name: str) -> Stage:
        return self._stages[name]

    @property
    def names(self) -> list[str]:
        return list(self._stages)

    def put(self, stage: Stage, *, first: bool = False) -> None:
        """In the place of one of its class, if there is one."""
        entry = {type(stage).__name__: stage}
        stages = (entry if first else {}) | self._stages | entry
        self._stages = dict(sorted(stages.items(), key=lambda item: not item[1].reads_the_env))

    def drop(self, kind: type[Stage]) -> None:
        self._stages.pop(kind.__name__, None)

    def run(
        self, columns: Batch, memory: Memory, generator: np.random.Generator | None, *, after: bool, training: bool
    ) -> tuple[Batch, Memory]:
        """One step of the stages on one side of the network."""
        for name, stage in self._stages.items():
            if stage.after_network == after and (stage.in_training or not training):
                result = stage.step(columns, memory.get(name, {}), generator)
                _check_result(name, result, columns)
                columns, memory = result[0], memory | {name: result[1]}
        return columns, memory

    def save(self) -> State:
        return {name: {"networks": _networks_of(stage), "state": stage.save()} for name, stage in self._stages.items()}

    def load(self, state: State, env_spec: EnvSpec, backend: str) -> None:
        """A stage that is here already is loaded in place, since a learner may hold its networks."""
        stages = {name: self._stages.get(name) or _blank(name, part, env_spec, backend) for name, part in state.items()}
        for name, stage in stages.items():
            stage.load(state[name]["state"])
        self._stages = stages


def cleared(memory: Memory, envs: np.ndarray) -> Memory:
    """With zeros in the rows where `envs` is true."""
    if not memory or not envs.any():
        return memory
    memory = trees.map_leaves(np.array, memory)
    for array in trees.leaves(memory):
        array[envs] = 0
    return memory


def fitted(memory: Memory, envs: int) -> Memory:
    """The memory, or none if it is of another number of envs."""
    return memory if memory and all(len(array) == envs for array in trees.leaves(memory)) else {}


def check_storable(stage: object) -> None:
    if not isinstance(stage, Stage):
        raise UsageError(f"A stage must be a goalrl.agents.Stage object, not {stage!r:.80}.")
    networks = _networks_of(stage)
    for name, value in vars(stage).items():
        if networks[name]["arguments"] is None if name in networks else not _is_data(value):
            raise UsageError(
                f"A stage is stored with all its attributes, and {type(stage).__name__}.{name} is {value!r:.80}. "
                "Keep to JSON values, arrays and the back end's own networks."
            )


def _is_data(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    return True


def _check_result(name: str, result: object, given: Batch) -> None:
    if not (isinstance(result, tuple) and len(result) == 2 and all(isinstance(part, Mapping) for part in result)):
        raise UsageError(f"{name}.step must give two dicts, the columns and the memory, not {result!r:.80}.")
    if lacking := given.keys() - result[0].keys():
        raise UsageError(f"{name}.step must pass on every column, and left out {sorted(lacking)}.")
    envs = next(iter(given.values())).shape[0]
    for key, array in (*result[0].items(), *result[1].items()):
        if not isinstance(array, np.ndarray | Traced) or array.shape[:1] != (envs,):
            raise UsageError(f"{name}.step must give {key!r} as an array with {envs} rows, not {array!r:.80}.")


def _networks_of(stage: Stage) -> State:
    from goalrl.networks.description import describe  # Descriptions know policies, which know this module.

    return {name: describe(part) for name, part in vars(stage).items() if isinstance(part, Network)}


def _has_body(kind: type[Stage]) -> bool:
    """Opening a pickle of a script's class that is defined already leaves an empty namesake behind."""
    return any(not name.startswith("__") and name != "is_built_in" for name in vars(kind))


def _blank(name: str, stored: State, env_spec: EnvSpec, backend: str) -> Stage:
    """The stage with untrained networks, and no other attribute yet."""
    from goalrl.networks.description import rebuild

    if name not in _KINDS:
        raise UsageError(
            f"This policy has the stage {name!r:.80}, and checkpoints hold no code. "
            "Import the module that defines that class, and load it again."
        )
    stage = object.__new__(next(filter(_has_body, _KINDS[name]), _KINDS[name][0]))
    vars(stage).update({key: rebuild(network, env_spec, backend) for key, network in stored["networks"].items()})
    return stage
