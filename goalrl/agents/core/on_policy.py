"""What PPO and IMPALA share: a stochastic policy, a value function, and one loss over both."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goalrl import trees
from goalrl.agents.core.base import Learner, Metrics
from goalrl.agents.core.settings import MOST_ROWS, AgentSettings
from goalrl.agents.core.transitions import Data
from goalrl.errors import UsageError
from goalrl.exploration.actor import Actor
from goalrl.goals.fields import is_goal_space
from goalrl.maths import Tensor, distributions
from goalrl.networks.compute.compiling import Compiled
from goalrl.networks.critic import Critic
from goalrl.networks.custom import adopt_critic, adopt_policy
from goalrl.networks.options import MOST_UNITS
from goalrl.networks.policy import Policy
from goalrl.replay.crashes import IS_CRASH, charge_crashes
from goalrl.replay.rollouts import SUCCESS
from goalrl.rows import Batch
from goalrl.settings import setting
from goalrl.spec import EnvSpec

_CONTINUOUS_FAMILIES = (distributions.Gaussian, distributions.Beta, distributions.TanhGaussian)
_POLICIES = {
    (True, "mlp"): "CategoricalMLPPolicy",
    (True, "gru"): "CategoricalGRUPolicy",
    (True, "lstm"): "CategoricalLSTMPolicy",
    (False, "mlp"): "GaussianMLPPolicy",
    (False, "beta"): "BetaMLPPolicy",
    (False, "gru"): "GaussianGRUPolicy",
}
"""The default policy, by whether the actions are discrete and by `policy_type`."""


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(AgentSettings):
    rollout_length: int = setting(32, "Consecutive steps of one env in each rollout", low=1, high=MOST_ROWS)
    rollouts: int = setting(16, "Rollouts in each batch", low=1, high=MOST_ROWS)
    policy_type: Literal["mlp", "beta", "gru", "lstm"] = setting("mlp", "The kind of the default policy")
    hidden_dim: int = setting(64, "Units in the cell of a recurrent default policy", low=1, high=MOST_UNITS)
    share_trunk: bool = setting(False, "The default value function shares the policy's trunk; always, if recurrent")
    value_weight: float = setting(0.5, "Weight on the value function's squared error")
    entropy_weight: float = setting(0.0, "Weight on the policy's entropy")
    hidden_sizes: tuple[int, ...] = (64, 64)
    hidden_nonlinearity: str = "tanh"
    layer_normalization: bool = False
    discount: float = 0.99
    max_gradient_norm: float | None = 0.5


class OnPolicyAgent(Learner):
    """A subclass supplies `train` and `policy_loss`."""

    settings: OnPolicySettings
    on_policy, takes = True, ("policy", "value_function")

    def __init__(
        self,
        env_spec: EnvSpec,
        policy: object = None,
        value_function: object = None,
        *,
        backend: str | None = None,
        **settings: object,
    ) -> None:
        super().__init__(env_spec, backend, settings, policy=policy, value_function=value_function)
        families = [distributions.Categorical] if self.actions.discrete else _CONTINUOUS_FAMILIES
        policy = adopt_policy(env_spec, self._default_policy() if policy is None else policy, self.name, families)
        if policy.stages:
            raise UsageError(f"{self.name} cannot train a policy through its stage {policy.stages.names[0]}.")
        self.policy_network = self.actor = policy
        self.collector = Actor(policy, records=True)
        self.critic = self._make_critic(policy, value_function)
        self.register(policy=policy, critic=self.critic)
        self.optimizer = self.make_optimizer("all", lambda: self.variables_of("policy", "critic"))
        self._update = self.compile(self.update)
        self._assess = Compiled[Metrics](
            self.assess,
            self.backend,
            self.devices,
            watched=[policy, self.critic],
            fused=self.settings.fused,
            threads=self.settings.threads,
        )

    def _default_policy(self) -> Policy:
        kind = self.settings.policy_type
        if (self.actions.discrete, kind) not in _POLICIES:
            fitting = [name for discrete, name in _POLICIES if discrete == self.actions.discrete]
            raise UsageError(f"policy_type={kind!r} does not fit {self.env_spec.action_space}. Use one of {fitting}.")
        if self.settings.vision == "shared":
            raise UsageError(
                f"{self.name} has no shared encoder. Leave vision out; share_trunk=True shares its layers."
            )
        options = self.settings.network_options() | (
            {"hidden_dim": self.settings.hidden_dim} if kind in ("gru", "lstm") else {}
        )
        return getattr(self.backend, _POLICIES[self.actions.discrete, kind])(self.env_spec, **options)

    def _make_critic(self, policy: Policy, value_function: object) -> Critic:
        if value_function is None:
            shared = self.settings.share_trunk or (policy.state_size and hasattr(policy, "trunk"))
            options = self.settings.network_options(critic=True)
            value_function = self.backend.ValueFunction(self.env_spec, policy=policy if shared else None, **options)
        critic = adopt_critic(self.env_spec, value_function, self.backend_name, outputs=1)
        # Rows record the policy's memory alone, and only this policy's trunk is trained.
        trunk_owner = getattr(critic, "policy", None)
        if trunk_owner is not policy and (trunk_owner is not None or critic.state_size):
            raise UsageError(
                f"{self.name}'s value function must have no memory, or share the trunk of the agent's own policy."
            )
        return critic

    @property
    def window(self) -> int:
        return self.settings.rollout_length + 1

    def get_value(self, observations: object) -> np.ndarray:
        """`(n, 1)`: the return that the agent expects from each observation."""
        columns, leading = self.critic.read(observations)
        values = self.critic.run(self.critic.outputs, *self.critic.feed(columns))
        return values.reshape(*leading, 1) * np.float32(self._rewards.unit or 1)

    def scaled_rewards(self, batch: Batch) -> np.ndarray:
        """A goal env's are in a unit of their own, and charge a crash as much as never arriving."""
        if not is_goal_space(self.env_spec.observation_space):
            return batch["reward"]
        # Rollouts run across episodes, so each step becomes a window of its own.
        columns = {"reward": batch["reward"], "is_last": batch["is_last"], IS_CRASH: _crashes(batch)}
        steps = {name: sliding_window_view(column, 2, axis=1).reshape(-1, 2) for name, column in columns.items()}
        if self._rewards.unit is None and self.settings.normalize:
            self._rewards.measure(steps)
        charged = charge_crashes(steps, self.discount)["reward"][:, 1].reshape(len(batch["reward"]), -1)
        return np.pad(charged, ((0, 0), (1, 0))) / np.float32(self._rewards.unit or 1)

    def prepare(self, batch: Batch) -> tuple[Data, Data]:
        """Inputs and samples for all `[B, T]` rows, and what `assess` makes of them."""
        if not self.actor.inputs.normalizer.scale.any():  # There were no statistics yet when these were played.
            self.observe(batch)
        memory = batch["policy/memory"][:, 0] if self.actor.state_size else None
        data = {
            "actor_inputs": self.actor.feed(batch, memory),
            "critic_inputs": self.critic.feed(batch, memory),
            "sample": batch["policy/sample"],
        }
        return data, trees.map_leaves(np.asarray, self._assess(data, batch["policy/raw"]))

    def assess(self, data: Data, raw: Tensor) -> dict[str, Tensor]:
        """Each row's `value`, and its action's log-probability now and when it was taken."""
        return {
            "value": self.critic.outputs(*data["critic_inputs"])[..., 0],
            "log_prob": self.actor.distribution(self.actor.outputs(*data["actor_inputs"])).log_prob(data["sample"]),
            "behaviour_log_prob": self.actor.distribution(raw).log_prob(data["sample"]),
        }

    def policy_loss(self, data: Data, log_prob: Tensor) -> Tensor:
        """The loss of each row, given its action's log-probability."""
        raise NotImplementedError

    def update(self, data: Data, rates: Tensor) -> dict[str, Tensor]:
        """`data` also holds an `advantage`, a value `target` and a `weight` that sums to 1, for each row."""
        ops, settings = self.ops, self.settings

        def loss() -> tuple[Tensor, dict[str, Tensor]]:
            distribution = self.actor.distribution(self.actor.outputs(*data["actor_inputs"]))
            error = self.critic.outputs(*data["critic_inputs"])[..., 0] - data["target"]
            terms = {
                "actor_loss": self.policy_loss(data, distribution.log_prob(data["sample"])),
                "critic_loss": error * error,
                "entropy": distribution.entropy(),
            }
            means = {name: ops.sum(data["weight"] * term) for name, term in terms.items()}
            total = means["actor_loss"] + settings.value_weight * means["critic_loss"]
            if settings.entropy_weight:  # Otherwise its gradient would be worked out only to be dropped.
                total = total - settings.entropy_weight * means["entropy"]
            return total, means

        return self.optimizer.minimize(loss, self.rate_of_each(self.optimizer, rates))[1]


def _crashes(batch: Batch) -> np.ndarray:
    """The endings that are flagged as failures or, without a flag, pay no more than a usual step that goes on."""
    reward, ends, flag = batch["reward"], batch["is_terminal"], batch.get(SUCCESS, 0)
    going_on = reward[~ends & ~batch["is_first"]]
    usual = np.median(going_on) if len(going_on) else -np.inf
    return ends & np.where(flag == 0, reward <= usual, flag < 0)


def per_row(steps: np.ndarray) -> np.ndarray:
    """`[B, T]` from `[B, T - 1]`: the window's last row starts no step, and gets zero."""
    return np.pad(steps, ((0, 0), (0, 1)))


def shares(taken: np.ndarray) -> np.ndarray:
    """Weights that average over the steps that were taken."""
    return taken / max(taken.sum(), 1)
