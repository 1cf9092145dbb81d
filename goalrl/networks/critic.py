"""What Q-functions and value functions have in common."""

from typing import Any

import numpy as np

from goalrl.errors import UsageError
from goalrl.networks.arguments import as_columns
from goalrl.networks.network import Network
from goalrl.rows import ACTION


class Critic(Network):
    """Gives `[..., output_dim]`. If it `takes_action`, the encoded action is the last argument of a call."""

    output_dim: int
    takes_action = False


class QFunction(Critic):
    """Continuous ones take the action; discrete ones give a value for every action."""

    def get_qval(self, observations: Any, actions: Any = None) -> np.ndarray:
        """Values `(n, 1)` of actions in the env's own units. Without `actions`, those of all discrete ones."""
        columns = as_columns(self.env_spec.observation_space, observations)
        leading = self.inputs.leading_shape(columns)
        if actions is None:
            if self.takes_action:
                raise UsageError(f"{type(self).__name__}.get_qval needs the actions to value.")
            return self.run(self.outputs, *self.feed(columns))
        columns |= as_columns(self.env_spec.action_space, actions, ACTION)
        encoded = self.actions.encode(columns)
        if encoded.shape[:-1] != leading:
            raise UsageError(f"There are {leading} observations and {encoded.shape[:-1]} actions.")
        if not self.takes_action:
            values = self.run(self.outputs, *self.feed(columns))
            return (values * encoded).sum(axis=-1, keepdims=True) / len(self.actions.sizes)
        if self.state_size and len(leading) == 1:
            columns, encoded = {key: column[:, None] for key, column in columns.items()}, encoded[:, None]
        return self.run(self.outputs, *self.feed(columns), encoded).mean(axis=-1).reshape(*leading, 1)
