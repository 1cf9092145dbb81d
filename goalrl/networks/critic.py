"""What Q-functions and value functions have in common."""

import numpy as np

from goalrl.errors import UsageError
from goalrl.networks.network import Network


class Critic(Network):
    """Gives `[..., output_dim]`. If it `takes_action`, the encoded action is the last argument of a call."""

    output_dim: int
    takes_action = False


class QFunction(Critic):
    """Continuous ones take the action; discrete ones give a value for every action."""

    def get_qval(self, observations: object, actions: object = None) -> np.ndarray:
        """Values `(n, 1)` of actions in the env's own units. Without `actions`, those of all discrete ones."""
        if actions is None and self.takes_action:
            raise UsageError(f"{type(self).__name__}.get_qval needs the actions to value.")
        columns, leading = self.read(observations, actions)
        if self.takes_action:
            quantiles = self.run(self.outputs, *self.feed(columns), self.actions.encode(columns))
            return quantiles.mean(axis=-1).reshape(*leading, 1)
        values = self.run(self.outputs, *self.feed(columns))
        if actions is not None:
            values = (values * self.actions.encode(columns)).sum(axis=-1) / len(self.actions.sizes)
        return values.reshape(*leading, -1)
