"""Exp3 (Auer et al., 2002) for adversarial bandits, with the loss-based estimator. It needs no framework."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from goalrl import spaces
from goalrl.agents.core.base import Metrics
from goalrl.errors import UsageError
from goalrl.networks.coding.arguments import as_columns
from goalrl.rows import ACTION, Batch, State, leaf_spaces
from goalrl.seeding import make_generator
from goalrl.settings import Settings, setting
from goalrl.spaces.base import as_numbers
from goalrl.spec import EnvSpec, require_spec


@dataclass(frozen=True, kw_only=True)
class Exp3Settings(Settings):
    learning_rate: float = setting(0.01, "How sharply the estimates turn into probabilities")
    lowest_reward: float = setting(0.0, "The least that a pull can pay", low=-math.inf)
    highest_reward: float = setting(1.0, "The most that a pull can pay", low=-math.inf)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lowest_reward >= self.highest_reward:
            raise UsageError(f"lowest_reward ({self.lowest_reward}) must be under highest_reward.")


class Exp3:
    """Pulls one arm (Discrete) or a batch (MultiDiscrete). It is its own policy, and ignores observations.

    A batch's rewards are read from the next observation's key `rewards`.
    """

    settings_type = Exp3Settings
    on_policy, takes, window = True, (), 2

    def __init__(self, env_spec: EnvSpec, **settings: object) -> None:
        self.env_spec, self.settings = require_spec(env_spec, "Exp3"), Exp3Settings.parse(settings, "Exp3")
        self.space, arms = env_spec.action_space, _count_arms(env_spec)
        self.weights, self.times_taken = np.zeros(arms), np.zeros(arms)
        self.generator = make_generator()

    @property
    def policy_network(self) -> "Exp3":
        return self

    def probabilities(self) -> np.ndarray:
        """The chance of each arm."""
        # Without the times taken, an arm would gain by being pulled, and an early leader would lock in.
        scores = self.settings.learning_rate * (self.weights - self.times_taken)
        odds = np.exp(scores - scores.max())
        return odds / odds.sum()

    def get_action(
        self, observation: object, *, deterministic: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return self._pull(1, deterministic)[0], {"prob": self.probabilities()}

    def get_actions(
        self, observations: object, *, deterministic: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        count = len(next(iter(as_columns(self.env_spec.observation_space, observations).values())))
        return self._pull(count, deterministic), {"prob": np.tile(self.probabilities(), (count, 1))}

    def reset(self, do_resets: object = None) -> None:
        """There is no state within an episode."""

    def _pull(self, count: int, deterministic: bool) -> np.ndarray:
        chances, shape = self.probabilities(), (count, *self.space.shape)
        if deterministic:
            arms = np.full(shape, chances.argmax())
        else:
            arms = self.generator.choice(len(chances), shape, p=chances)
        return (arms + self.space.start).astype(self.space.dtype)

    def init_policy(self, batch_size: int) -> None:
        return None

    init_train = init_report = init_policy

    def policy(self, carry: None, obs: Batch, mode: str = "train") -> tuple[None, Batch, Batch]:
        action = self._pull(len(obs["is_first"]), deterministic=mode != "train")
        return carry, {ACTION: action}, {"probability": self.probabilities()[action - self.space.start]}

    def train(self, carry: None, batch: Batch) -> tuple[None, Batch, Metrics]:
        taken = ~batch["is_last"][:, :-1]
        rewards = self._scaled(batch["rewards" if self.space.shape else "reward"][:, 1:][taken])
        arms = batch[ACTION][:, :-1][taken] - self.space.start
        np.add.at(self.weights, arms, 1 - (1 - rewards) / batch["probability"][:, :-1][taken])
        np.add.at(self.times_taken, arms, 1)
        return carry, {}, {"top_probability": self.probabilities().max()}

    def _scaled(self, rewards: np.ndarray) -> np.ndarray:
        """Rewards brought to [0, 1]."""
        low, high = self.settings.lowest_reward, self.settings.highest_reward
        outside = ~((rewards >= low) & (rewards <= high))
        if outside.any():
            raise UsageError(
                f"Exp3 got the reward {rewards[outside][0]}, outside [{low}, {high}]. "
                "Set lowest_reward and highest_reward to the env's range, and start a new run."
            )
        return (rewards - low) / (high - low)

    def report(self, carry: None, batch: Batch) -> tuple[None, Metrics]:
        return carry, {"probabilities": self.probabilities()}

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]:
        return {"policy_weights": {"weights": self.weights.copy(), "times_taken": self.times_taken.copy()}}

    def set_weights(self, policy_weights: Mapping[str, object], value_function_weights: None = None) -> None:
        if value_function_weights is not None:
            raise UsageError("Exp3 has no value function. Leave value_function_weights out.")
        if not isinstance(policy_weights, Mapping):
            raise UsageError(f"The weights of Exp3 are a dict of arrays, not a {type(policy_weights).__name__}.")
        arrays = {name: as_numbers(array, name) for name, array in policy_weights.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        if shapes != (expected := dict.fromkeys(("weights", "times_taken"), self.weights.shape)):
            raise UsageError(f"The weights of Exp3 have the names and shapes {expected}, not {shapes}.")
        if not all(array.dtype.kind in "iuf" and np.isfinite(array).all() for array in arrays.values()):
            raise UsageError("The weights given to Exp3 are not all finite numbers.")
        self.weights, self.times_taken = (arrays[name].astype(float) for name in expected)

    def worker_recipe(self) -> Callable[[], "Exp3"]:
        return functools.partial(Exp3, self.env_spec, **self.settings.as_dict())

    def assign(self, worker: int, workers: int, seed: int) -> None:
        self.generator = np.random.default_rng([seed, worker])

    def save_actor(self) -> State:
        return self.get_weights()["policy_weights"]

    def load_actor(self, state: State) -> None:
        self.set_weights(state)

    def save(self) -> State:
        return {
            "algorithm": "Exp3",
            "env_spec": self.env_spec.to_json(),
            "settings": self.settings.as_dict(),
            "weights": self.save_actor(),
            "generator": self.generator.bit_generator.state,
        }

    def start_from(self, state: State) -> None:
        self.load({**state, "generator": self.generator.bit_generator.state})

    @classmethod
    def policy_from(cls, state: State, backend: str | None, own: object) -> "Exp3":
        bandit = cls(EnvSpec.from_json(state["env_spec"]), **state["settings"])
        bandit.load(state)
        return bandit

    def load(self, state: State) -> None:
        if state["algorithm"] != "Exp3":
            raise UsageError(f"This state is of a {state['algorithm']}, and the agent is an Exp3.")
        self.load_actor(state["weights"])
        self.generator.bit_generator.state = state["generator"]


def _count_arms(env_spec: EnvSpec) -> int:
    space = env_spec.action_space
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    observed = leaf_spaces(env_spec.observation_space, "").get("rewards")
    is_batch = isinstance(space, spaces.MultiDiscrete) and np.ptp(space.nvec) == 0
    if is_batch and observed is not None and observed.shape == space.shape:
        return int(space.nvec.flat[0])
    raise UsageError(
        "Exp3 needs Discrete actions, or a batch of equal choices with a reward for each observed under 'rewards', "
        f"as in goalrl/Bandit-v0. The action space is {space}. Use DQN, SAC or PPO instead."
    )
