"""The settings that agents with networks have in common."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from goalrl.errors import UsageError
from goalrl.networks.coding.privileged import teacher_keys
from goalrl.networks.options import MOST_UNITS, Vision
from goalrl.planning.scales import may_be_far, obstacle
from goalrl.settings import Role, Schedule, Settings, setting
from goalrl.spec import EnvSpec

MOST_ROWS = 2**20
"""In a batch."""
MOST_STEPS_AHEAD = 10_000


def usual_discount(time_limit: int | None) -> float:
    """It looks two fifths of an episode ahead: from 20 to 100 steps."""
    return round(1 - 1 / min(max(0.4 * (time_limit or math.inf), 20), 100), 4)


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    learning_rate: Schedule = setting(
        1e-3, "Adam's step size, or a schedule such as {0: 1e-3, 50000: 1e-4}", role=Role.RATE
    )
    critic_learning_rate: Schedule | None = setting(
        None, "The same for critics; None for learning_rate", role=Role.RATE
    )
    discount: float | None = setting(None, "Worth of a reward one step later; None suits the time limit", high=1)
    hidden_sizes: tuple[int, ...] = setting(
        (128, 128, 128), "Hidden layers of the default networks", low=1, high=MOST_UNITS, role=Role.NETWORK
    )
    critic_hidden_sizes: tuple[int, ...] | None = setting(
        None, "The same for the default critics; None for hidden_sizes", low=1, high=MOST_UNITS, role=Role.WEIGHTS
    )
    hidden_nonlinearity: str = setting("relu", "Nonlinearity of the default networks", role=Role.NETWORK)
    layer_normalization: bool = setting(True, "Normalise the hidden layers of the default networks", role=Role.NETWORK)
    relative_goal: bool = setting(
        True, "The default networks also read the desired less the achieved goal", role=Role.NETWORK
    )
    observation_keys: tuple[str, ...] | None = setting(
        None, "The keys that the default networks read; None for all", role=Role.NETWORK
    )
    embedding_dim: int | None = setting(
        None, "Embed whole-number observations in this many numbers", low=1, high=MOST_UNITS, role=Role.NETWORK
    )
    vision: Vision = setting(
        "separate",
        "Frames go through one shared encoder, or separate convolutions; under uint8, other frames are plain numbers",
        before="uint8",
        role=Role.NETWORK,
    )
    normalize: bool = setting(True, "Normalise inputs by running statistics", role=Role.WEIGHTS)
    max_gradient_norm: float | None = setting(None, "Scale down gradients longer than this", low=1e-9)
    fused: bool = setting(
        True, "On a CPU, run built-in networks through goalrl's own compiled kernels", role=Role.MACHINE
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "Precision of hidden layers in updates", role=Role.MACHINE
    )
    device: str = setting("cpu", "Where to compute: cpu, cuda, cuda:1", role=Role.MACHINE | Role.SPEED)
    devices: tuple[str, ...] | None = setting(
        None, "Split each batch over these devices", role=Role.MACHINE | Role.SPEED
    )
    threads: int | None = setting(
        None,
        "Threads for updates; also the framework's, for the process",
        low=1,
        high=1024,
        role=Role.MACHINE | Role.SPEED,
    )

    def fitted_to(self, env_spec: EnvSpec) -> Self:
        """With a discount, if none was set."""
        return replace(self, discount=usual_discount(env_spec.max_episode_length)) if self.discount is None else self

    def network_options(self, *, critic: bool = False) -> dict[str, object]:
        options = {name: getattr(self, name) for name in AgentSettings.names(Role.NETWORK)}
        if critic and self.critic_hidden_sizes is not None:
            options["hidden_sizes"] = self.critic_hidden_sizes
        return options


@dataclass(frozen=True, kw_only=True)
class AlgorithmSettings(AgentSettings):
    """What every `Algorithm` takes. Subclass it, as a frozen dataclass, to add settings or change defaults."""

    batch_size: int = setting(256, "Transitions in each update", low=1, high=MOST_ROWS, role=Role.FEEDING)
    updates_per_step: float = setting(1.0, "Updates for each env step", low=1e-6, high=10_000, role=Role.FEEDING)
    warmup_steps: int = setting(1000, "Steps of random actions before the first update", role=Role.FEEDING)
    pretrain_updates: int = setting(
        0, "Updates on demonstrations or a dataset before the first env step", before=0, role=Role.FEEDING
    )
    n_step: int = setting(1, "Rewards summed before the target bootstraps", low=1, high=MOST_STEPS_AHEAD)
    target_rate: float = setting(0.05, "Share of the way that targets move each time", low=1e-9, high=1)
    target_every: int = setting(2, "Updates between moves of the targets", low=1)
    clip_targets: bool = setting(True, "Clip targets to the returns that the rewards seen so far allow")
    compress_values: bool = setting(False, "Where rewards are dense, learn values on a logarithmic scale")
    averaging_rate: float = setting(
        0.01,
        "Share of the way that the evaluated policy follows the trained one; 1 for no averaging",
        low=1e-9,
        high=1,
    )
    hold_probability: float = setting(0.6, "Chance that a random action is repeated in the next step", high=0.99)
    planning: object = setting(
        "auto",
        "Reach far goals over a graph of visited ones: True, False, or auto for where they are far",
    )
    avoid_falls: bool = setting(
        True, "While planning, narrow the actions' range until the body seldom falls over", before=False
    )
    split_goals: bool = setting(
        True, "Where a goal has several objects, learn and reach them one at a time", before=False
    )
    equal_goals: bool = setting(
        True, "Learn goals that the reward takes as equal, such as q and -q, as one", before=False
    )
    privileged_keys: tuple[str, ...] | None = setting(
        None, "Keys that training may read, and the policy must do without", role=Role.WEIGHTS
    )
    vision: Vision = "shared"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.planning, np.bool_):
            object.__setattr__(self, "planning", bool(self.planning))
        if not isinstance(self.planning, bool) and str(self.planning) != "auto":
            raise UsageError(f"planning must be True, False or 'auto', not {self.planning!r}.")

    def fitted_to(self, env_spec: EnvSpec) -> Self:
        if self.planning is True and (reason := obstacle(env_spec, may_learn=True)):
            raise UsageError(f"planning=True needs a graph of goals, but {reason}. Leave planning out.")
        if self.privileged_keys:
            keys = teacher_keys(env_spec.observation_space, self.privileged_keys, self.observation_keys)
            return AgentSettings.fitted_to(replace(self, observation_keys=keys), env_spec)
        return super().fitted_to(env_spec)

    def may_plan(self, env_spec: EnvSpec) -> bool:
        """Under "auto" the spec can rule it out. If it does not, the first steps decide."""
        return self.planning is True or (self.planning == "auto" and may_be_far(env_spec))
