"""An agent's networks by name, and their weights as users read and write them."""

from collections.abc import Mapping

from goalrl.errors import UsageError
from goalrl.networks.compute.backends import Backend, Variable
from goalrl.networks.network import Network
from goalrl.networks.policy import Policy
from goalrl.networks.stored import Weights


class Parts:
    name: str
    backend: Backend
    networks: dict[str, Network]
    auxiliaries: list[str]
    """Networks that only help the critics to learn. A stored state may have them or not."""
    policy_network: Policy
    """The policy to evaluate, store and ship."""

    @property
    def critic_names(self) -> list[str]:
        """Those that hold the `value_function_weights`: all but the policies, auxiliaries and targets."""
        others = ("policy", "actor", *self.auxiliaries)
        return [name for name in self.networks if name not in others and not name.startswith("target_")]

    def variables_of(self, *names: str) -> dict[str, Variable]:
        return {
            f"{name}/{key}": value for name in names for key, value in self.networks[name].named_variables().items()
        }

    def get_weights(self) -> dict[str, Weights]:
        """`policy_weights`, and `value_function_weights` where there are critics: dicts of arrays by name.

        The normaliser is not among them. To copy a trained agent whole, use `other.load(agent.save())`.
        """
        weights = {"policy_weights": self.policy_network.read_weights()}
        if variables := self.variables_of(*self.critic_names):
            weights["value_function_weights"] = {name: self.backend.runtime.read(v) for name, v in variables.items()}
        return weights

    def set_weights(self, policy_weights: Weights, value_function_weights: Weights | None = None) -> None:
        """Take what `get_weights` gives, from either back end; targets follow. If any does not fit, none changes."""
        changes: dict[str, Weights] = dict.fromkeys(("policy", "actor"), policy_weights)
        if value_function_weights is not None:
            changes |= self._split_by_critic(value_function_weights)
        changes |= {f"target_{name}": weights for name, weights in changes.items()}
        chosen = [(network, changes[name]) for name, network in self.networks.items() if name in changes]
        for network, weights in chosen:
            network.check_weights(weights)
        for network, weights in chosen:
            network.write_weights(weights)

    def _split_by_critic(self, weights: Weights) -> dict[str, Weights]:
        parts: dict[str, Weights] = {name: {} for name in self.critic_names}
        if not parts or not isinstance(weights, Mapping):
            raise UsageError(
                f"value_function_weights must be a dict as get_weights gives it, for {self.name}'s critics, "
                f"which are {list(parts) or 'none'}."
            )
        for key, array in weights.items():
            name, _, rest = str(key).partition("/")
            if name not in parts:
                raise UsageError(f"The weight {key!r} belongs to none of {self.name}'s critics, {list(parts)}.")
            parts[name][rest] = array
        return parts
