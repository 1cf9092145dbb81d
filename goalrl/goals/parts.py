"""A goal of several parts, such as objects, and the view in which a network works on one of them."""

import functools
from dataclasses import dataclass

import numpy as np

from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.vectors import flat_goal, goal_columns, side_by_side, spread_over
from goalrl.rows import Batch
from goalrl.traceable import lookup

CARRIED = 3.0
"""In tolerances: an object that has gone further was not merely nudged."""


@dataclass(frozen=True, eq=False)
class Parts:
    """`P` parts of a goal of `G` numbers. Goals are flat here, and a `part` is an index `[n]`."""

    members: np.ndarray
    """`[P, G]` flags."""
    precision: np.ndarray
    """`[G]`: one over each number's tolerance, or 0 if the reward ignores it."""
    stretch: float
    """How much nearer a part must be if all are off, than if it alone is."""
    columns: list[str]
    """The observation's columns of floats, with `C` numbers in all: the achieved goal first, and no desired one."""
    twins: np.ndarray
    """`[C]`: for each of those numbers, the one that says the same of the first part like its own; or else itself."""
    holders: np.ndarray
    """`[C]`: the part that it tells of, if it has such a twin; or else -1."""
    resting: np.ndarray
    """`[2, G]`: the middle and the spread of where each number lies still."""
    is_lively: np.ndarray
    """`[P]`: whether it moves all the time, as the agent itself does."""
    is_settled: bool
    """Whether more steps are unlikely to tell more."""

    def distances(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """`[n, P]`, in tolerances."""
        return self._lengths((desired - achieved) * self.precision)

    def strangeness(self, desired: np.ndarray) -> np.ndarray:
        """`[n, P]`: how far each part's goal is from where it lies by itself. So a tower's top outranks its base."""
        return self._lengths(np.maximum(np.abs(desired - self.resting[0]) / self.resting[1] - 3, 0))

    def next_part(self, distances: np.ndarray, desired: np.ndarray, setbacks: np.ndarray) -> np.ndarray:
        """`[n]`: an unmet part. The agent's own place is last. Else it is one with the fewest `setbacks` `[n, P]`,
        else that whose goal is least strange, else the nearest."""
        doubt = self.strangeness(desired) + 0.01 * distances
        ranks = 1e4 * self.is_lively + setbacks + doubt / (1 + doubt)
        return np.where(distances >= 1, ranks, 1e6).argmin(axis=1)

    def asking(self, part: np.ndarray, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """A goal that the reward takes as met once this part is near enough, wherever the others are."""
        beyond = desired + (self.stretch - 1) * (desired - achieved)
        return np.where(lookup(self.members, part), beyond, achieved)

    def view(self, part: np.ndarray, is_placed: np.ndarray, observation: Batch) -> Batch:
        """The columns that change when a network is to work on this part, while some are in place `[n, P]`.

        It takes the first slot of its kind, so that one skill serves all alike. Those like it show only once they
        are in place: until then their slots repeat the first. The others' goals are where they are, but that of the
        slot it came from is one tolerance off. So the network knows whose turn it is, and parts may behave differently.
        """
        size, order = self.members.shape[1], lookup(self._orders, part)
        is_hidden = (~is_placed).astype(np.float64)[:, None] @ lookup(self._tenants, part)
        numbers = np.take_along_axis(side_by_side([observation[name] for name in self.columns]), order, 1)
        numbers = np.where(is_hidden[:, 0] > 0, numbers[:, self.twins.tolist()], numbers)
        desired = np.take_along_axis(flat_goal(observation, DESIRED), order[:, :size], 1)
        marks = (self.members & (self.holders[:size] >= 0)) / np.where(self.precision > 0, self.precision, np.inf)
        desired = np.where(lookup(self._asked, part), desired, numbers[:, :size] + lookup(marks, part))
        return spread_over(observation, self.columns, numbers) | goal_columns(observation, DESIRED, desired)

    def alone(self, part: np.ndarray, observation: Batch) -> Batch:
        """`view`, with none in place, and zeros for the other parts in both goals."""
        shown = observation | self.view(part, np.zeros((len(part), len(self.members)), bool), observation)
        for key in (ACHIEVED, DESIRED):
            shown |= goal_columns(shown, key, flat_goal(shown, key) * self._asked[part])
        return shown

    @functools.cached_property
    def _orders(self) -> np.ndarray:
        """`[P, C]`: the numbers as each part's view has them."""
        orders = np.tile(np.arange(len(self.twins)), (len(self.members), 1))
        (held,) = (self.holders >= 0).nonzero()
        orders[self.holders[held], held], orders[self.holders[held], self.twins[held]] = self.twins[held], held
        return orders

    @functools.cached_property
    def _asked(self) -> np.ndarray:
        """`members`, each in its own view."""
        return np.take_along_axis(self.members, self._orders[:, : self.members.shape[1]], 1)

    @functools.cached_property
    def _tenants(self) -> np.ndarray:
        """`[P, P, C]`: 1 where, in a part's view, another part like it fills a later slot."""
        count, holds = len(self.members), self.holders == np.arange(len(self.members))[:, None]
        firsts = (self._asked[:, None] == self.members).all(axis=-1).argmax(axis=1)
        tenants = np.zeros((count, *holds.shape))
        for part, slot in zip(*(firsts[:, None] == firsts).nonzero(), strict=True):
            tenants[part, firsts[part] if slot == part else slot] += holds[slot]
        return tenants

    def _lengths(self, gaps: np.ndarray) -> np.ndarray:
        return np.sqrt((gaps * gaps) @ self.members.T.astype(np.float64))
