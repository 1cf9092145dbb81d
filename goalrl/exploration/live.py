"""Acting on one thread with the weights that another is training."""

import collections
import contextlib
import copy
import time
from collections.abc import Callable
from typing import NamedTuple

import cloudpickle
import numpy as np

from goalrl import rows
from goalrl.exploration.actor import Actor, Carry, Explorer
from goalrl.networks.policy import Policy
from goalrl.rows import Batch, Row, State


class _Offer(NamedTuple):
    network: Policy
    explorers: dict[int, Explorer]
    """Copies of those that the learner teaches, by their place."""
    time: float


class LiveActor:
    """A copy of the learner's actor, with two networks. While one acts, the learner's thread fills the other.

    So the acting thread never copies weights, compiles or takes a lock. A deque's operations are atomic.
    """

    def __init__(self, source: Actor, build: Callable[[], Actor]) -> None:
        recipe = cloudpickle.dumps(build)  # A user's own module is thus copied too.
        self._source, self._actor = source, cloudpickle.loads(recipe)()
        self._actor.is_warm = source.is_warm
        self._spare = collections.deque([cloudpickle.loads(recipe)().network])
        self._offered = collections.deque[_Offer]()
        self._example, self._generator = _example(source.network), np.random.default_rng(0)
        self.weights_time = time.perf_counter()

    # On the learner's thread

    def offer_weights(self) -> None:
        """Have the next step use the learner's weights as they are now."""
        with contextlib.suppress(IndexError):
            self._spare.append(self._offered.pop().network)
        if not self._spare:  # The two are being swapped.
            return
        network, source, now = self._spare.pop(), self._source, time.perf_counter()
        network.load(source.network.save())
        # Compiles whatever needs it. With a generator, a stage may draw lots for whether to run its network.
        for generator in (None, self._generator):
            network.act(self._example, {}, generator, training=True)
        taught = {place: copy.deepcopy(each) for place, each in enumerate(source.explorers) if each.is_taught}
        self._offered.append(_Offer(network, taught, now))

    # On the acting thread

    def init_policy(self, batch_size: int) -> Carry:
        return self._actor.init_policy(batch_size)

    def set_step(self, step: int) -> None:
        self._actor.set_step(step)

    def policy(self, carry: Carry, obs: Batch, mode: str = "train") -> tuple[Carry, Batch, Batch]:
        actor = self._actor
        try:
            offer = self._offered.pop()
        except IndexError:
            return actor.policy(carry, obs)
        self._spare.append(actor.network)
        actor.network, self.weights_time = offer.network, offer.time
        for place, explorer in offer.explorers.items():
            carry.explorers[id(explorer)] = carry.explorers.pop(id(actor.explorers[place]), {})
            actor.explorers[place] = explorer
        return actor.policy(carry, obs)

    def correct(self, carry: Carry, env: int, action: Row) -> Carry:
        return self._actor.correct(carry, env, action)

    def save_exploration(self) -> State:
        return self._actor.save_exploration()


def _example(network: Policy) -> Batch:
    """The first row of an episode, but for its action."""
    space = copy.deepcopy(network.env_spec.observation_space)
    space.seed(0)
    row = rows.to_columns(space, space.sample(), rows.observation_name(space))
    row |= {"reward": np.zeros((), np.float32)} | {flag: np.array(flag == "is_first") for flag in rows.FLAGS}
    return {key: value[None] for key, value in row.items()}
