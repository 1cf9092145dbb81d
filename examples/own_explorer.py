"""An explorer of your own: noise that drifts, and that fades as the episodes go by."""

import numpy as np

import goalrl
from goalrl.agents import Explorer, Turn


class FadingDrift(Explorer):
    saved = ("episodes",)  # This goes into checkpoints, from workers too.

    def __init__(self, deviation: float, half_life: int) -> None:
        self.deviation, self.half_life, self.episodes = deviation, half_life, 0

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        is_first = turn.observation["is_first"]
        self.episodes += int(is_first.sum())
        kept = 0.9 * turn.memory.get("drift", 0.0) * ~is_first[:, None]
        drift = turn.memory["drift"] = kept + 0.44 * turn.generator.standard_normal(action.shape)
        return action + self.deviation * 0.5 ** (self.episodes / self.half_life) * drift


def main(steps: int = 1000) -> None:
    run = goalrl.train(
        "goalrl/PointReach-v0",
        preset="small",
        steps=steps,
        explorers=lambda usual: [*usual, FadingDrift(deviation=0.5, half_life=25)],  # A list would replace them.
    )
    result = goalrl.evaluate(run.policy, "goalrl/PointReach-v0", episodes=100, seed=1)
    print(f"Success rate: {result.success_rate:.0%}, after {run.agent.explorers[-1].episodes} episodes")


if __name__ == "__main__":
    main()
