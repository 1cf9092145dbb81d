"""An algorithm of your own: DDPG with a metric residual critic (Liu et al., 2023).

With rewards of -1 and 0, minus the best value is a distance to the goal, which obeys the triangle inequality but need
not be symmetric. This critic has that shape built in. From this folder, the command line trains it too:

    goalrl train FetchPush-v4 --algo own_algorithm:MRN --code-size 32
"""

from collections.abc import Sequence
from dataclasses import dataclass

import goalrl
from goalrl.agents import Algorithm, AlgorithmSettings, Observation, Transitions, setting
from goalrl.maths import Tensor


@dataclass(frozen=True, kw_only=True)
class MRNSettings(AlgorithmSettings):
    code_size: int = setting(16, "Numbers in each of the two codes that distances are taken in", low=1)
    action_penalty: float = setting(0.01, "Weight on the actor's mean squared action")
    hidden_sizes: tuple[int, ...] = (128, 128)


class MRN(Algorithm):
    settings: MRNSettings
    discrete = False

    def build(self) -> None:
        self.add_policy(self.backend.ContinuousMLPPolicy)
        self.target_actor = self.add_target(self.actor)
        width, code = self.settings.hidden_sizes[-1], self.settings.code_size
        self.critic = [
            self.add_mlp("start", self.state_size + self.actions.size, width, hidden_sizes=[width]),
            self.add_mlp("end", self.state_size + self.goal_size, width, hidden_sizes=[width]),
            self.add_mlp("codes", width, 2 * code, hidden_sizes=[width]),
        ]
        self.target_critic = [self.add_target(network) for network in self.critic]
        self.add_loss("critic", self.critic_loss, trains=["start", "end", "codes"])
        self.add_loss("actor", self.actor_loss, trains="actor")

    def q(self, critic: Sequence, observation: Observation, action: Tensor) -> Tensor:
        """Minus the sum of a symmetric distance and a one-way one."""
        ops, size, (start, end, codes) = self.ops, self.settings.code_size, critic
        gap = codes(start(observation.state, action)) - codes(end(observation.state, observation.goal))
        return -ops.mean(gap[:, :size] ** 2, axis=-1) - ops.max(ops.relu(gap[:, size:]))

    def critic_loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        after = batch.next_observation
        target = batch.bootstrap(self.q(self.target_critic, after, self.target_actor.best_action(after)))
        q = self.q(self.critic, batch.observation, batch.action)
        return (q - target) ** 2, {"q": q, "priority": self.ops.abs(q - target)}

    def actor_loss(self, batch: Transitions) -> Tensor:
        action = self.actor.best_action(batch.observation)
        penalty = self.settings.action_penalty * self.ops.mean(action**2, axis=-1)
        return penalty - self.q(self.critic, batch.observation, action)

    def value(self, observation: Observation) -> Tensor:
        return self.q(self.critic, observation, self.policy_network.best_action(observation))


def main(steps: int = 2000, backend: str | None = None) -> float | None:
    run = goalrl.train("goalrl/PointReach-v0", algo=MRN, backend=backend, steps=steps, warmup_steps=500)
    result = goalrl.evaluate(run.policy, "goalrl/PointReach-v0", episodes=100, seed=1)
    print(f"Success rate: {result.success_rate:.0%}")
    return result.success_rate


if __name__ == "__main__":
    main()
