"""What follows from an agent's list of networks and optimisers: devices, storage and pickles."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from goalrl.agents.core.parts import Parts
from goalrl.agents.core.settings import AgentSettings
from goalrl.errors import UsageError
from goalrl.exploration.actor import Actor, Carry
from goalrl.maths import Tensor
from goalrl.networks.coding.actions import describe_actions
from goalrl.networks.coding.inputs import Inputs
from goalrl.networks.compute.adam import Adam
from goalrl.networks.compute.backends import Variable, choose_backend, cpu_has_bfloat16, load_backend
from goalrl.networks.compute.compiling import Compiled, load_ops
from goalrl.networks.custom import Custom, common_backend
from goalrl.networks.description import describe, rebuild
from goalrl.networks.network import Network
from goalrl.networks.pickling import portable
from goalrl.networks.policy import Policy
from goalrl.replay.reward_scale import RewardScale
from goalrl.rows import ACTION, Batch, State
from goalrl.seeding import make_generator
from goalrl.settings import Settings, scheduled
from goalrl.spec import EnvSpec, require_spec
from goalrl.stored.migrations import current, is_first_pickle, upgrade

Metrics = dict[str, np.ndarray]
_NARROWEST_FOR_BFLOAT16 = 256
"""In narrower layers the conversions are expected to cost more than the products save."""


class Learner(Parts):
    """Follows the loop's protocol. A subclass annotates `settings` with its own class of them."""

    settings: AgentSettings
    settings_type: ClassVar[type[AgentSettings]]
    discrete: ClassVar[bool | None] = None
    """The kind of action that the algorithm takes; None for both."""
    alternatives: ClassVar[str] = "another algorithm"
    """What to use for the other kind."""
    on_policy: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]]
    """The parts that the constructor takes."""
    learned_parts = ("networks", "optimizers", "scalars")
    """The entries of `save()` that must be finite. The loop saves no state in which they are not."""
    actor: Policy
    """The policy that collects and is trained."""
    collector: Actor
    """That policy with its explorers."""

    def __init_subclass__(cls) -> None:
        if "settings" in inspect.get_annotations(cls):
            cls.settings_type = AgentSettings.annotated_in(cls)

    def __init__(self, env_spec: EnvSpec, backend: str | None, settings: Mapping[str, object], **given: object) -> None:
        self.name = type(self).__name__
        self.env_spec, self._given = require_spec(env_spec, self.name), given
        self.backend_name = common_backend(backend, **given) or choose_backend(None)
        if is_first_pickle(settings):
            settings = _on_a_present_device(self.backend_name, upgrade("settings", dict(settings), version=1))
        self.settings = self.settings_type.parse(settings, self.name).fitted_to(env_spec)
        self.actions = describe_actions(env_spec.action_space, self.name, self.discrete, self.alternatives)
        self.backend, self.ops = load_backend(self.backend_name), load_ops(self.backend_name)
        self.devices = self.settings.devices or (self.settings.device,)
        self.backend.runtime.prepare(self.devices, self.settings.threads)
        self.generator = make_generator()
        self.step = self.updates = 0
        self._rewards = RewardScale()
        self.networks, self.auxiliaries = {}, []
        self.optimizers: dict[str, Adam] = {}
        self.scalars: dict[str, Variable] = {}

    @property
    def discount(self) -> float:
        assert self.settings.discount is not None
        return self.settings.discount

    @property
    def is_dense(self) -> bool:
        """Whether the rewards were found to be."""
        return self._rewards.is_dense

    @property
    def is_warm(self) -> bool:
        return self.collector.is_warm

    # Building

    def take_settings(self, settings: Settings) -> None:
        """Those of the run that this agent, already built, is to train in."""
        assert isinstance(settings, AgentSettings)
        self.settings = settings

    def register(self, **networks: Network) -> None:
        """Name networks for storage and move them to the devices."""
        for network in networks.values():
            network.place(self.devices, self.settings.fused)
        self.networks |= networks

    def make_optimizer(self, name: str, variables: Callable[[], Mapping[str, Variable]]) -> Adam:
        self.optimizers[name] = self.backend.Adam(variables, self.settings.max_gradient_norm)
        return self.optimizers[name]

    def compile(self, update: Callable[..., object]) -> Compiled[Metrics]:
        settings, networks = self.settings, self.networks.values()
        fused, bfloat16 = settings.fused, settings.precision == "bfloat16"
        is_slow = not fused or any(isinstance(getattr(network, "qf", network), Custom) for network in networks)
        if settings.precision == "auto" and self.devices[0].startswith("cpu") and is_slow:
            widths = [max(network.options.hidden_sizes, default=0) for network in networks]
            bfloat16 = cpu_has_bfloat16() and max(widths) >= _NARROWEST_FOR_BFLOAT16
        options = {"fused": fused, "bfloat16": bfloat16, "threads": settings.threads, "owner": self.name}
        watched = [*networks, *self.scalars.values()]
        return Compiled(update, self.backend, self.devices, watched=watched, on_change=self._find_weights, **options)  # type: ignore[arg-type]

    def _find_weights(self) -> None:
        """A user has frozen or replaced some."""
        for optimizer in self.optimizers.values():
            optimizer.refresh()

    # Acting

    def init_policy(self, batch_size: int) -> Carry:
        return self.collector.init_policy(batch_size)

    def policy(self, carry: Carry, obs: Batch, mode: str = "train") -> tuple[Carry, Batch, Batch]:
        if mode == "train":
            return self.collector.act(carry, obs, self.generator)
        choice, memory = self.policy_network.act(obs, carry.memory, None)
        return Carry(memory, choice[ACTION], {}), self.policy_network.actions.decode(choice[ACTION]), {}

    def set_step(self, step: int) -> None:
        self.step = self.collector.step = step

    def worker_recipe(self) -> Callable[[], Actor]:
        if type(self).policy is not Learner.policy:
            raise UsageError(
                f"Workers run only the policy and its explorers, and would pass over {self.name}.policy. "
                "Make that change a stage or an explorer."
            )
        return self.collector.recipe(fused=self.settings.fused)

    def save_actor(self) -> State:
        return self.collector.save_actor()

    # Where a loop of the user's own builds whole agents in its workers

    def assign(self, worker: int, workers: int, seed: int) -> None:
        self.collector.assign(worker, workers, seed)
        self.generator = self.collector.generator

    def load_actor(self, state: State) -> None:
        self.collector.load_actor(state)

    def save_exploration(self) -> State:
        return self.collector.save_exploration()

    def load_exploration(self, state: State) -> None:
        self.collector.load_exploration(state)

    # Learning

    def learning_rates(self) -> np.ndarray:
        """The policy's and the critics', at this step. They enter an update as inputs."""
        settings = self.settings
        rate = scheduled("learning_rate", settings.learning_rate, self.step)
        critic = settings.critic_learning_rate
        return np.array([rate, rate if critic is None else scheduled("critic_learning_rate", critic, self.step)])

    def rate_of_each(self, optimizer: Adam, rates: Tensor) -> list[Tensor]:
        pair, critics = (rates[0], rates[1]), [*self.critic_names, *self.auxiliaries]
        return [pair[name.partition("/")[0] in critics] for name in optimizer.names]

    @property
    def _normalized(self) -> list[Inputs]:
        """Each once, however many networks share it."""
        return list(dict.fromkeys(each.inputs for each in self.networks.values())) if self.settings.normalize else []

    def observe(self, batch: Batch) -> None:
        for inputs in self._normalized:
            inputs.observe(batch)

    def init_train(self, batch_size: int) -> None:
        """What the policy does before the first update must not depend on the env's units either."""
        for inputs in self._normalized:
            inputs.normalizer.await_statistics()

    def init_report(self, batch_size: int) -> None:
        return None

    def report(self, carry: None, batch: Batch) -> tuple[None, Metrics]:
        """The rewards and the encoded actions in a batch, for histograms."""
        return carry, {"rewards": batch["reward"][:, 1:].ravel(), "actions": self.actions.encode(batch)[:, 0].ravel()}

    # Storage

    def save(self) -> State:
        given = {role: part for role, part in self._given.items() if part is not None}
        return {
            "version": current("agent"),
            "algorithm": self.name,
            "env_spec": self.env_spec.to_json(),
            "policy": describe(self.policy_network),
            "given": {
                role: list(map(describe, part)) if isinstance(part, Sequence) else describe(part)
                for role, part in given.items()
            },
            "networks": {name: network.save() for name, network in self.networks.items()},
            "aids": list(self.auxiliaries),
            "scalars": {name: self.backend.runtime.read(variable) for name, variable in self.scalars.items()},
            "optimizers": {name: optimizer.save() for name, optimizer in self.optimizers.items()},
            "generator": self.generator.bit_generator.state,
            "step": self.step,
            "updates": self.updates,
            "is_warm": self.is_warm,
            "rewards": self._rewards.save(),
            **self.collector.save_explorers(),
        }

    def load(self, state: State) -> None:
        state = upgrade("agent", state, f"This {self.name}")
        stored, auxiliaries = state["networks"], {*self.auxiliaries, *state["aids"]}
        lacking = {name.removeprefix("target_") for name in stored.keys() ^ self.networks.keys()}
        if state["algorithm"] != self.name or not lacking <= auxiliaries:
            raise UsageError(
                f"This state is of a {state['algorithm']} with the networks {sorted(stored)}, "
                f"and the agent is a {self.name} with {sorted(self.networks)}."
            )
        shared = [(network, stored[name]) for name, network in self.networks.items() if name in stored]
        for network, part in shared:
            network.check_weights(part["weights"])
        for network, part in shared:
            network.load(part)
        for name, optimizer in self.optimizers.items():
            optimizer.load(state["optimizers"][name])
        for name, variable in self.scalars.items():
            self.backend.runtime.write(variable, state["scalars"][name])
        self.generator.bit_generator.state = state["generator"]
        self.updates, self.collector.is_warm = state["updates"], state["is_warm"]
        self._rewards.load(state["rewards"])
        self.set_step(state["step"])
        self.collector.load_exploration(state)

    def start_from(self, state: State) -> None:
        """Take all that another run has learned, and keep this run's own clock and randomness."""
        self.load({**state, "generator": self.generator.bit_generator.state, "step": 0, "is_warm": True})

    @staticmethod
    def policy_from(state: State, backend: str | None, own: object) -> Policy:
        """The policy in a saved state, alone. `own` stands for a network that holds a user's code."""
        state = upgrade("agent", state)
        network = rebuild(state["policy"], EnvSpec.from_json(state["env_spec"]), backend, own)
        network.load(state["networks"]["policy"])
        return network

    @property
    def has_given_networks(self) -> bool:
        return any(part is not None for part in self._given.values())

    def keywords(self) -> dict[str, object]:
        """Those that build an agent like this one."""
        return {"backend": self.backend_name, **self._given, **self.settings.as_dict()}

    def __reduce__(self) -> tuple[object, ...]:
        # Built afresh, since a back end and its compiled functions cannot be pickled.
        keywords = {name: portable(value) for name, value in self.keywords().items()}
        return _reopen, (type(self), self.env_spec, keywords, current("settings")), self.__getstate__()

    def __getstate__(self) -> State:
        return {"state": self.save()}

    def __setstate__(self, pickled: State) -> None:
        self.load(pickled["state"])


def _reopen(kind: type[Learner], env_spec: EnvSpec, keywords: State, version: int = 1) -> Learner:
    """Stored pickles name this function."""
    keywords = kind.settings_type.as_before() | upgrade("settings", keywords, f"This {kind.__name__}", version=version)
    return kind(env_spec, **_on_a_present_device(str(keywords["backend"]), keywords))


def _on_a_present_device(backend: str, settings: State) -> State:
    try:
        load_backend(backend).runtime.prepare(settings["devices"] or [settings["device"]], settings["threads"])
    except UsageError as error:
        warnings.warn(f"The agent opens on the CPU. {error}", stacklevel=1)
        return settings | {"device": "cpu", "devices": None}
    return settings
