"""What the agents that learn from replay share: exploration, transitions, targets and the averaged policy."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from goalrl.agents.approach import Approach, Trail
from goalrl.agents.base import Agent, AgentSettings
from goalrl.agents.practice import Practice
from goalrl.errors import UsageError
from goalrl.maths import Tensor, returns
from goalrl.networks.network import Network
from goalrl.networks.policy import Policy
from goalrl.rows import Batch, State
from goalrl.settings import setting

Data = dict[str, Any]
"""A prepared batch: float32 arrays, and inside an update, tensors."""


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(AgentSettings):
    batch_size: int = setting(256, "Transitions in each update", low=1)
    updates_per_step: float = setting(1.0, "Updates for each env step", low=1e-6)
    warmup_steps: int = setting(1000, "Steps of random actions before the first update")
    n_step: int = setting(1, "Rewards summed before the target bootstraps", low=1)
    target_rate: float = setting(0.05, "Share of the way that targets move each time", low=1e-9, high=1)
    target_every: int = setting(2, "Updates between moves of the targets", low=1)
    clip_targets: bool = setting(True, "Clip targets to the returns that the rewards seen so far allow")
    averaging_rate: float = setting(
        0.01,
        "Share of the way that the evaluated policy follows the trained one; 1 for no averaging",
        low=1e-9,
        high=1,
    )
    hold_probability: float = setting(0.6, "Chance that a random action is repeated in the next step", high=0.99)
    practice: float = setting(0.0, "Share of episodes with a practice goal, where goals often lie still", high=1)


class Carry(NamedTuple):
    memory: np.ndarray
    action: np.ndarray
    """The encoded action that was last taken."""
    was_random: np.ndarray
    practice_goal: np.ndarray
    trail: Trail | None = None


class OffPolicyAgent(Agent):
    """A subclass supplies `update`, and how it explores."""

    recurrent = False
    critics: list[Any]
    """The networks that `critic_inputs` are for."""

    def install(self, policy: Policy) -> None:
        """Make `policy` the running average of a copy that is trained, or else train it directly."""
        self.policy_network = policy
        self.register(policy=policy)
        if self.settings.averaging_rate < 1:
            self.register(actor=policy.clone())
        self.practice = Practice(self.env_spec.observation_space, self.settings.practice)
        self.approach = Approach(self.env_spec.observation_space, self.actions.size, self.patience())
        self.reward_range = [0.0, 0.0]
        self._followers: list[tuple[Network, Network]] = []
        self._update: Any = None

    def make_target(self, name: str, network: Any) -> Any:
        """A copy of `network` that trails it."""
        target = network.clone()
        self.register(**{f"target_{name}": target})
        self._followers.append((target, network))
        return target

    @property
    def window(self) -> int:
        """Rows in each sample."""
        return self.settings.n_step + 1

    # Acting

    def init_policy(self, batch_size: int) -> Carry:
        memory = np.zeros((batch_size, self.actor.memory_size), np.float32)
        action = np.zeros((batch_size, self.actions.size), np.float32)
        return Carry(memory, action, np.zeros(batch_size, bool), self.practice.no_goals(batch_size))

    def policy(self, carry: Carry, obs: Batch, mode: str = "train") -> tuple[Carry, Batch, Batch]:
        goal, trail = carry.practice_goal, None
        if mode != "train":
            step = self.policy_network.step(obs, carry.memory, None)
            action, is_random = step["action"], np.zeros_like(carry.was_random)
        else:
            seen, goal = self.practice.apply(obs, goal, self.generator)
            step, action = self.explore(seen, carry.memory)
            action, is_random = self._mix_in_random(action, carry, obs["is_first"])
            trail = self.approach.follow(obs, carry.trail, carry.action, self.generator)
            action = self.approach.lead(trail, action)
        return Carry(self.actor.remember(step, action), action, is_random, goal, trail), self.actions.decode(action), {}

    def explore(self, obs: Batch, memory: np.ndarray) -> tuple[Batch, np.ndarray]:
        """The actor's step, and the encoded action to take unless a random one replaces it."""
        step = self.actor.step(obs, memory, self.generator)
        return step, step["action"]

    def random_share(self) -> float:
        """The share of steps, after the warm-up, with a random action."""
        raise NotImplementedError

    def patience(self) -> int:
        """Steps before an idle actor is led to where the goal moves; 0 for never."""
        return 0

    def _mix_in_random(self, action: np.ndarray, carry: Carry, is_first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Random actions come in runs, which carry an arm further than jitter does. Their share stays as set."""
        share = 1.0 if self.step < self.settings.warmup_steps else self.random_share()
        hold = self.settings.hold_probability
        draws = self.generator.random((2, len(action)))
        held = carry.was_random & ~is_first & (draws[0] < hold)
        is_random = held | (draws[1] < share * (1 - hold) / (1 - share * hold))
        if is_random.any():
            random = np.where(held[:, None], carry.action, self.actions.random(len(action), self.generator))
            action = np.where(is_random[:, None], random, action)
        return action, is_random

    # Learning

    def train(self, carry: None, batch: Batch) -> tuple[None, Batch, dict[str, Any]]:
        batch = self._fit_window(batch)
        # Statistics come from samples, so that they cover relabelled goals. They soon settle.
        if self.updates < 50 or self.updates % 10 == 0:
            self.observe(batch)
            self.practice.observe(batch)
        self._update = self._update or self.compile(self._update_and_follow)
        data = self.prepare(batch)
        self.updates += 1
        # Early on the average is short, so that it does not trail far behind a policy that learns quickly.
        data["averaging_rate"] = np.array(max(self.settings.averaging_rate, 20 / (self.updates + 19)))
        metrics = self._update(data, self.actor_is_due(), self.updates % self.settings.target_every == 0)
        outs = {"priority": metrics.pop("priority")}
        return carry, outs, {**metrics, "return_bound": max(map(abs, self._return_bounds()))}

    def _fit_window(self, batch: Batch) -> Batch:
        """A buffer with a length of its own must not decide how many rewards are summed."""
        length, least = batch["is_last"].shape[1], 2 if self.recurrent else self.window
        if length < least:
            raise UsageError(
                f"{self.name} needs windows of {least} rows, and the buffer gives {length}. Build it with that length."
            )
        if self.recurrent or length == least:
            return batch
        return {key: column[:, :least] for key, column in batch.items()}

    def actor_is_due(self) -> bool:
        """Whether this update trains the actor."""
        return True

    def update(self, data: Data, train_actor: bool) -> dict[str, Tensor]:
        """One step on the losses. Gives scalar metrics, and each sample's `priority`."""
        raise NotImplementedError

    def _update_and_follow(self, data: Data, train_actor: bool, move_targets: bool) -> dict[str, Tensor]:
        metrics = self.update(data, train_actor)
        if move_targets:
            self._follow(self._followers, self.settings.target_rate)
        if train_actor and self.actor is not self.policy_network:
            self._follow([(self.policy_network, self.actor)], data["averaging_rate"])
        return metrics

    def _follow(self, pairs: list[tuple[Any, Any]], rate: Tensor) -> None:
        for follower, leader in pairs:
            self.backend.runtime.polyak(follower.learned_variables, leader.learned_variables, rate)

    def prepare(self, batch: Batch) -> Data:
        """Each window as one transition from its first row, with the n-step `reward` and `discount`."""
        reward, discount, end = returns.n_step_return(
            batch["reward"], batch["is_last"], batch["is_terminal"], self.settings.discount
        )
        actor_inputs = critic_inputs = self.actor.inputs(batch)
        if self.critics[0].inputs is not self.actor.inputs:
            critic_inputs = self.critics[0].inputs(batch)
        reached = np.arange(len(end)), end
        return {
            "actor_inputs": actor_inputs[:, 0],
            "critic_inputs": critic_inputs[:, 0],
            "next_actor_inputs": actor_inputs[reached],
            "next_critic_inputs": critic_inputs[reached],
            "action": self.actions.encode({key: column[:, 0] for key, column in batch.items()}),
            "reward": reward,
            "discount": discount,
            "weight": (batch["weight"][:, 0] if "weight" in batch else 1.0) * ~batch["is_last"][:, 0],
            **self.target_limits(batch),
        }

    def target_limits(self, batch: Batch) -> Data:
        """`lowest` and `highest`, from the env's own range of rewards."""
        seen = batch["reward"][:, 1:][returns.steps_taken(batch["is_last"])]
        low, high = self.reward_range
        self.reward_range = [float(seen.min(initial=low)), float(seen.max(initial=high))]
        bounds = self._return_bounds() if self.settings.clip_targets else (-np.inf, np.inf)
        return {"lowest": np.array(bounds[0]), "highest": np.array(bounds[1])}

    def _return_bounds(self) -> tuple[float, float]:
        low, high = self.reward_range
        return returns.return_bounds(low, high, self.settings.discount)

    def bootstrap(self, data: Data, next_value: Tensor) -> Tensor:
        return self.ops.clip(data["reward"] + data["discount"] * next_value, data["lowest"], data["highest"])

    def save(self) -> State:
        exploration = {"practice": self.practice.save(), "approach": self.approach.save()}
        return {**super().save(), "reward_range": np.array(self.reward_range), **exploration}

    def load(self, state: State) -> None:
        super().load(state)
        self.reward_range = state["reward_range"].tolist()
        self.practice.load(state["practice"])
        self.approach.load(state["approach"])

    def save_actor(self) -> State:
        return {"actor": super().save_actor(), "practice": self.practice.save()}

    def load_actor(self, state: State) -> None:
        super().load_actor(state["actor"])
        self.practice.load(state["practice"])
