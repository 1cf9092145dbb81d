"""Exploring by chance, and the form in which an agent's pickle holds its explorers."""

import inspect
import pickle
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from goalrl.agents.actor import Explorer, Turn
from goalrl.agents.approach import Approach
from goalrl.agents.planner import Planner
from goalrl.rows import State
from goalrl.settings import Settings, checked
from goalrl.spec import EnvSpec

if TYPE_CHECKING:
    from goalrl.agents.dqn import DQNSettings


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
    def __init__(self, settings: "DQNSettings") -> None:
        super().__init__(settings.epsilon_end, hold_probability=settings.hold_probability)
        self._start, self._steps, self._by_worker = (
            settings.epsilon_start,
            settings.epsilon_steps,
            settings.worker_epsilons,
        )

    def share_at(self, turn: Turn) -> float:
        if self._by_worker and turn.worker:  # Horgan et al., 2018
            worker, workers = turn.worker
            return 0.4 ** (1 + 7 * worker / max(workers - 1, 1))
        progress = 1 if turn.is_warm else min(max(turn.step - turn.warmup_steps, 0) / self._steps, 1)
        return self._start + progress * (self.share - self._start)


_BUILT_IN = {kind.__name__: kind for kind in (ActionNoise, RandomActions, FallingEpsilon, Approach, Planner)}
"""Each keeps its constructor's arguments as attributes, but for `env_spec` and `settings`, which are the agent's."""


def describe_explorer(explorer: Explorer) -> State:
    """A built-in one's class and arguments; what it has gathered is in the agent's state. A user's own is pickled."""
    kind = type(explorer)
    if kind not in _BUILT_IN.values():
        return {"class": None, "pickle": cloudpickle.dumps(explorer)}
    names = inspect.signature(kind).parameters.keys() - {"env_spec", "settings"}
    return {"class": kind.__name__, "arguments": {name: getattr(explorer, name) for name in sorted(names)}}


def rebuild_explorer(description: State, env_spec: EnvSpec, settings: Settings) -> Explorer:
    if description["class"] is None:
        return pickle.loads(description["pickle"])
    kind, known = _BUILT_IN[description["class"]], {"env_spec": env_spec, "settings": settings}
    lent = {name: known[name] for name in known.keys() & inspect.signature(kind).parameters}
    return kind(**description["arguments"], **lent)
