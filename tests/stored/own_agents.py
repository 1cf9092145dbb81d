"""A user's explorer and algorithm. Stored pickles name these, so nothing here may move or change."""

from dataclasses import dataclass

from goalrl.agents import Algorithm, AlgorithmSettings, Explorer, setting


class Push(Explorer):
    saved = ("calls",)

    def __init__(self, strength):
        self.strength, self.calls = strength, 0

    def adjust(self, turn, action):
        self.calls += 1
        return action + self.strength


def with_push(usual):
    return [*usual, Push(0.25)]


@dataclass(frozen=True, kw_only=True)
class CloningSettings(AlgorithmSettings):
    weight: float = setting(2.0, "Of the loss")


class Cloning(Algorithm):
    settings: CloningSettings

    def build(self):
        self.add_policy(self.backend.ContinuousMLPPolicy)
        self.worth = self.add_mlp("worth", self.state_size + self.goal_size, 1)
        self.add_loss("cloning", self.loss, trains=["actor", "worth"])

    def value(self, observation):
        return self.worth(observation.state, observation.goal)[:, 0]

    def loss(self, batch):
        gap = self.ops.mean((self.actor.best_action(batch.observation) - batch.action) ** 2, axis=-1)
        return self.settings.weight * gap + (self.value(batch.observation) - batch.reward) ** 2
