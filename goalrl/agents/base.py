"""What all agents with networks share: settings, weights, storage and devices."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from goalrl.errors import UsageError, refuse_newer
from goalrl.maths import Tensor
from goalrl.networks.actions import describe_actions
from goalrl.networks.backends import choose_backend, cpu_has_bfloat16, load_backend
from goalrl.networks.custom import common_backend
from goalrl.networks.description import describe
from goalrl.networks.network import Network, Weights
from goalrl.networks.pickling import portable
from goalrl.networks.policy import Policy
from goalrl.rows import Batch, State
from goalrl.seeding import make_generator
from goalrl.settings import Settings, setting
from goalrl.spec import EnvSpec, require_spec

_PICKLE_VERSION = 1
_NARROWEST_FOR_BFLOAT16 = 256
"""In narrower layers the conversions are expected to cost more than the products save."""


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    learning_rate: float = setting(1e-3, "Adam's step size")
    discount: float | None = setting(None, "Worth of a reward one step later; None suits the time limit", high=1)
    hidden_sizes: tuple[int, ...] = setting((128, 128, 128), "Hidden layers of the default networks", low=1)
    hidden_nonlinearity: str = setting("relu", "Nonlinearity of the default networks")
    layer_normalization: bool = setting(True, "Normalise the hidden layers of the default networks")
    relative_goal: bool = setting(True, "The default networks also read the desired less the achieved goal")
    observation_keys: tuple[str, ...] | None = setting(None, "The keys that the default networks read; None for all")
    embedding_dim: int | None = setting(None, "Embed whole-number observations in this many numbers", low=1)
    normalize: bool = setting(True, "Normalise inputs by running statistics")
    max_gradient_norm: float | None = setting(None, "Scale down gradients longer than this", low=1e-9)
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "Precision of hidden layers in updates")
    device: str = setting("cpu", "Where to compute: cpu, cuda, cuda:1")
    devices: tuple[str, ...] | None = setting(None, "Split each batch over these devices")
    threads: int | None = setting(None, "Threads of the framework, for the whole process", low=1)

    def fitted_to(self, env_spec: EnvSpec) -> Self:
        """With a discount, if none was set, that looks two fifths of an episode ahead: from 20 to 100 steps."""
        if self.discount is not None:
            return self
        horizon = min(max(0.4 * (env_spec.max_episode_length or math.inf), 20), 100)
        return replace(self, discount=round(1 - 1 / horizon, 4))


class Agent:
    """Follows the loop's protocol. A subclass builds its networks, then calls `register`."""

    settings_type: ClassVar[Any]
    discrete: ClassVar[bool | None] = None
    """The kind of action that the algorithm takes; None for both."""
    instead: ClassVar[str] = ""
    on_policy: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]] = ("policy", "qf")
    """The networks that the constructor takes."""

    policy_network: Policy
    """The policy to evaluate, store and ship."""

    def __init__(self, env_spec: EnvSpec, backend: str | None, settings: Mapping[str, Any], **given: Any) -> None:
        self.name = type(self).__name__
        self.env_spec, self._given = require_spec(env_spec, self.name), given
        self.settings: Any = self.settings_type.parse(settings, self.name).fitted_to(env_spec)
        self.actions = describe_actions(env_spec.action_space, self.name, self.discrete, self.instead)
        self.backend_name = common_backend(backend, **given) or choose_backend(None)
        self.backend = load_backend(self.backend_name)
        self.ops = self.backend.ops
        self.devices = self.settings.devices or (self.settings.device,)
        self.backend.runtime.prepare(self.devices, self.settings.threads)
        self.generator = make_generator()
        self.step = self.updates = 0
        self.networks: dict[str, Network] = {}
        self.optimizers: dict[str, Any] = {}

    # Building

    def network_options(self) -> dict[str, Any]:
        """The settings that shape the default networks."""
        names = (
            "hidden_sizes",
            "hidden_nonlinearity",
            "layer_normalization",
            "relative_goal",
            "observation_keys",
            "embedding_dim",
        )
        return {name: getattr(self.settings, name) for name in names}

    def register(self, **networks: Network) -> None:
        """Name networks for storage and move them to the devices."""
        for network in networks.values():
            network.place(self.devices)
        self.networks |= networks

    def make_optimizer(self, name: str, variables: Mapping[str, Tensor]) -> Any:
        settings = self.settings
        self.optimizers[name] = self.backend.Adam(variables, settings.learning_rate, settings.max_gradient_norm)
        return self.optimizers[name]

    def variables_of(self, *names: str) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value for name in names for key, value in self.networks[name].named_variables().items()
        }

    def compile(self, update: Callable[..., Any]) -> Callable[..., Any]:
        bfloat16 = self.settings.precision == "bfloat16"
        if self.settings.precision == "auto" and self.devices[0].startswith("cpu"):
            widths = [max(network.options.hidden_sizes, default=0) for network in self.networks.values()]
            bfloat16 = cpu_has_bfloat16() and max(widths) >= _NARROWEST_FOR_BFLOAT16
        return self.backend.runtime.compile(update, self.devices[0], bfloat16)

    def observe(self, batch: Batch) -> None:
        """Update each normaliser once, however many networks share it."""
        if self.settings.normalize:
            for inputs in {id(network.inputs): network.inputs for network in self.networks.values()}.values():
                inputs.observe(batch)

    # The loop's protocol

    def set_step(self, step: int) -> None:
        self.step = step

    def init_train(self, batch_size: int) -> None:
        return None

    def init_report(self, batch_size: int) -> None:
        return None

    def report(self, carry: None, batch: Batch) -> tuple[None, dict[str, Any]]:
        """The rewards and the encoded actions in a batch, for histograms."""
        return carry, {
            "rewards": batch["reward"][:, 1:].ravel(),
            "actions": self.actions.encode(batch)[:, 0].ravel(),
        }

    def save(self) -> State:
        return {
            "algorithm": self.name,
            "env_spec": self.env_spec.to_json(),
            "policy": describe(self.policy_network),
            "networks": {name: network.save() for name, network in self.networks.items()},
            "optimizers": {name: optimizer.save() for name, optimizer in self.optimizers.items()},
            "generator": self.generator.bit_generator.state,
            "step": self.step,
            "updates": self.updates,
        }

    def load(self, state: State) -> None:
        if state["algorithm"] != self.name or state["networks"].keys() != self.networks.keys():
            raise UsageError(
                f"This state is of a {state['algorithm']} with the networks {sorted(state['networks'])}, "
                f"and the agent is a {self.name} with {sorted(self.networks)}."
            )
        for name, network in self.networks.items():
            network.check_weights(state["networks"][name]["weights"])
        for name, network in self.networks.items():
            network.load(state["networks"][name])
        for name, optimizer in self.optimizers.items():
            optimizer.load(state["optimizers"][name])
        self.generator.bit_generator.state = state["generator"]
        self.step, self.updates = state["step"], state["updates"]

    def __reduce__(self) -> tuple[Any, ...]:
        # Built afresh, since a back end and its compiled functions cannot be pickled.
        given = {name: portable(network) for name, network in self._given.items()}
        keywords = {"backend": self.backend_name, **given, **self.settings.as_dict()}
        return functools.partial(type(self), **keywords), (self.env_spec,), self.__getstate__()

    def __getstate__(self) -> State:
        return {"version": _PICKLE_VERSION, "state": self.save()}

    def __setstate__(self, pickled: State) -> None:
        refuse_newer(f"This {self.name}", pickled["version"], _PICKLE_VERSION)
        self.load(pickled["state"])

    # Copies in workers

    @property
    def actor(self) -> Policy:
        """The policy that collects and is trained."""
        return self.networks.get("actor", self.policy_network)  # type: ignore[return-value]

    def worker_recipe(self) -> Callable[[], "Agent"]:
        """A function that can be pickled, and that builds this agent on one thread of a CPU."""
        settings = self.settings.as_dict() | {"device": "cpu", "devices": None, "threads": 1}
        return functools.partial(type(self), self.env_spec, backend=self.backend_name, **self._given, **settings)

    def assign(self, worker: int, workers: int, seed: int) -> None:
        self.generator = np.random.default_rng([seed, worker])

    def save_actor(self) -> State:
        return self.actor.save()

    def load_actor(self, state: State) -> None:
        self.actor.load(state)

    # Weights

    def critic_names(self) -> list[str]:
        """The networks whose weights are the `value_function_weights`."""
        return [name for name in self.networks if name.startswith("critic")]

    def get_weights(self) -> dict[str, Weights]:
        """`policy_weights`, and `value_function_weights` where there are critics: dicts of arrays by name.

        The normaliser is not among them. To copy a trained agent whole, use `other.load(agent.save())`.
        """
        weights = {"policy_weights": self.policy_network.read_weights()}
        if variables := self.variables_of(*self.critic_names()):
            weights["value_function_weights"] = {name: self.backend.runtime.read(v) for name, v in variables.items()}
        return weights

    def set_weights(self, policy_weights: Weights, value_function_weights: Weights | None = None) -> None:
        """Take what `get_weights` gives, from either back end; targets follow. If any does not fit, none changes."""
        changes: dict[str, Any] = dict.fromkeys(("policy", "actor"), policy_weights)
        if value_function_weights is not None:
            changes |= self._split_by_critic(value_function_weights)
        changes |= {f"target_{name}": weights for name, weights in changes.items()}
        chosen = [(network, changes[name]) for name, network in self.networks.items() if name in changes]
        for network, weights in chosen:
            network.check_weights(weights)
        for network, weights in chosen:
            network.write_weights(weights)

    def _split_by_critic(self, weights: Weights) -> dict[str, Weights]:
        parts: dict[str, Weights] = {name: {} for name in self.critic_names()}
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
