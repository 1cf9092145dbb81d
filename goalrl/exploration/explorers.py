"""Exploring by chance, and the form in which an agent's pickle holds its explorers."""

import inspect
import pickle
from collections.abc import Callable

import cloudpickle
import numpy as np

from goalrl.exploration.actor import Explorer, Turn
from goalrl.exploration.approach import Approach
from goalrl.exploration.planner import Planner
from goalrl.rows import State
from goalrl.settings import checked
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import restore_attributes


class ActionNoise(Explorer):
    """Adds Gaussian noise to continuous actions, which are scaled to [-1, 1]."""

    def __init__(self, deviation: float) -> None:
        self.deviation = checked("deviation", deviation, float)

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        return action + self.deviation * turn.generator.standard_normal(action.shape, np.float32)


class RandomActions(Explorer):
    """Takes a random action in a `share` of the steps, and in all of the warm-up.

    Each is repeated with `hold_probability`, which carries an arm further than jitter does. The share stays as set.
    """

    def __init__(self, share: float, *, hold_probability: float = 0.0) -> None:
        self.share = checked("share", share, float, high=1)
        self.hold_probability = checked("hold_probability", hold_probability, float, high=0.99)

    def share_at(self, turn: Turn) -> float:
        return self.share

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        share, hold = 1.0 if turn.warming_up else self.share_at(turn), self.hold_probability
        draws = turn.generator.random((2, len(action)))
        held = (draws[0] < hold) & turn.memory.get("was_random", False) & ~turn.observation["is_first"]
        is_random = turn.memory["was_random"] = held | (draws[1] < share * (1 - hold) / (1 - share * hold))
        if not np.count_nonzero(is_random):
            return action
        random = np.where(held[:, None], turn.previous_action, turn.actions.random(len(action), turn.generator))
        return np.where(is_random[:, None], random, action)


class FallingEpsilon(RandomActions):
    """Its share falls from `start` over `steps` steps, or `by_worker` is fixed for each worker."""

    __setstate__ = restore_attributes

    def __init__(self, start: float, share: float, steps: int, *, by_worker: bool, hold_probability: float) -> None:
        super().__init__(share, hold_probability=hold_probability)
        self.start, self.steps, self.by_worker = start, steps, by_worker

    def share_at(self, turn: Turn) -> float:
        if self.by_worker and turn.worker:  # Horgan et al., 2018
            worker, workers = turn.worker
            return 0.4 ** (1 + 7 * worker / max(workers - 1, 1))
        progress = 1 if turn.is_warm else min(max(turn.step - turn.warmup_steps, 0) / self.steps, 1)
        return self.start + progress * (self.share - self.start)


_BUILT_IN: dict[str, Callable[..., Explorer]] = {
    kind.__name__: kind for kind in (ActionNoise, RandomActions, FallingEpsilon, Approach, Planner)
}
"""Each keeps its constructor's arguments as attributes, but for `env_spec`, which is the agent's."""


def describe_explorer(explorer: Explorer) -> State:
    """A built-in one's class and arguments; what it has gathered is in the agent's state. A user's own is pickled."""
    kind = type(explorer)
    if kind not in _BUILT_IN.values():
        return {"class": None, "pickle": cloudpickle.dumps(explorer)}
    names = inspect.signature(kind).parameters.keys() - {"env_spec"}
    return {"class": kind.__name__, "arguments": {name: getattr(explorer, name) for name in sorted(names)}}


def rebuild_explorer(description: State, env_spec: EnvSpec) -> Explorer:
    if description["class"] is None:
        return pickle.loads(description["pickle"])
    kind = _BUILT_IN[description["class"]]
    spec = {"env_spec": env_spec} if "env_spec" in inspect.signature(kind).parameters else {}
    return kind(**description["arguments"], **spec)
