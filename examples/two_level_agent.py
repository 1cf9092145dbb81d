"""A two-level agent, after HIQL (Park et al., 2023): a high level names subgoals, and a low level goes to them.

One value function is learned by expectile regression, and each level clones what raised it. The high level is a stage
of the policy, so it acts in training, in evaluation, and in `goalrl.load_policy`, which needs none of this code.
Unlike the paper's, its subgoals are goals of the env's own kind, and not learned codes.
"""

from dataclasses import dataclass

import numpy as np

import goalrl
from goalrl.agents import Algorithm, AlgorithmSettings, Observation, Subgoals, Transitions, setting
from goalrl.maths import Tensor


@dataclass(frozen=True, kw_only=True)
class TwoLevelSettings(AlgorithmSettings):
    n_step: int = setting(3, "Steps from a state to its subgoal", low=1)
    subgoal_every: int = setting(1, "Steps for which the low level keeps a subgoal", low=1)
    expectile: float = setting(0.7, "Which outcomes set a state's value: 0.5 for all, 1 the best", high=1)
    advantage_weight: float = setting(3.0, "What is cloned counts e to this times its advantage")
    hidden_sizes: tuple[int, ...] = (64, 64)


class TwoLevel(Algorithm):
    settings: TwoLevelSettings
    discrete = False

    def build(self) -> None:
        self.add_policy(self.backend.ContinuousMLPPolicy)
        self.high = self.add_mlp("high", self.actor.input_dim, self.goal_size)
        self.add_stage(Subgoals(self.high, every=self.settings.subgoal_every))
        self.critic = self.add_mlp("value", self.actor.input_dim, 1)
        self.target_critic = self.add_target(self.critic)
        self.add_loss("value", self.value_loss, trains="value")
        self.add_loss("high", self.high_loss, trains="high")
        self.add_loss("low", self.low_loss, trains="actor")

    def prepare(self, batch: dict[str, np.ndarray]) -> dict[str, object]:
        """A transition reaches `n_step` steps on, to its subgoal. Its first step is added as one of its own."""
        first_step = super().prepare({key: column[:, :2] for key, column in batch.items()})
        return super().prepare(batch) | {"first_step": first_step}

    def value(self, observation: Observation) -> Tensor:
        return self.critic(observation)[:, 0]

    def value_loss(self, batch: Transitions) -> Tensor:
        step = batch.part("first_step")
        error = step.bootstrap(self.target_critic(step.next_observation)[:, 0]) - self.value(step.observation)
        return self.ops.abs(self.settings.expectile - self.ops.to_float(error < 0)) * error**2

    def high_loss(self, batch: Transitions) -> Tensor:
        """Clone the moves to subgoals from which the goal is nearer."""
        start, subgoal = batch.observation, batch.next_observation
        return self.cloning(self.high(start), subgoal.achieved - start.achieved, start, subgoal)

    def low_loss(self, batch: Transitions) -> Tensor:
        """Clone the actions after which the subgoal is nearer."""
        step, subgoal = batch.part("first_step"), batch.next_observation.achieved
        before, after = step.observation.with_goal(subgoal), step.next_observation.with_goal(subgoal)
        return self.cloning(self.actor.best_action(before), step.action, before, after)

    def cloning(self, chosen: Tensor, taken: Tensor, before: Observation, after: Observation) -> Tensor:
        """The squared error, weighted by how much the value rose."""
        ops, advantage = self.ops, self.value(after) - self.value(before)
        weight = ops.stop_gradient(ops.exp(ops.clip(self.settings.advantage_weight * advantage, -20.0, 4.0)))
        return weight * ops.mean((chosen - taken) ** 2, axis=-1)


def main(steps: int = 3000, backend: str | None = None, logdir: str = "runs/two-level") -> float | None:
    goalrl.train("goalrl/PointReach-v0", algo=TwoLevel, backend=backend, steps=steps, logdir=logdir)
    result = goalrl.evaluate(goalrl.load_policy(logdir), "goalrl/PointReach-v0", episodes=100, seed=1)
    print(f"Success rate: {result.success_rate:.0%}")
    return result.success_rate


if __name__ == "__main__":
    main()
