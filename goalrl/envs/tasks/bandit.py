"""A bandit whose arms are pulled many at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.tasks.task import AGENT, PAPER, Info, Task, draw_cells
from goalrl.errors import UsageError
from goalrl.settings import checked
from goalrl.spaces import Box, Dict, MultiDiscrete


class BatchedBandit(Task):
    """Arms that pay 1 with the probabilities `means`, else 0. Episodes are cut at 100 steps.

    An action is `batch_size` pulls, and the reward is their mean. The next observation's `rewards` holds what
    each pull paid, and `info["log/regret"]` is the expected regret of the step's reward.
    """

    max_episode_length = 100

    def __init__(
        self,
        means: Sequence[float] = (0.2, 0.4, 0.8, 0.6),
        batch_size: int = 8,
        *,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self.means = np.array(means, np.float64)
        if self.means.ndim != 1 or not self.means.size or not ((self.means >= 0) & (self.means <= 1)).all():
            raise UsageError(f"means must be a list with a probability from 0 to 1 for each arm, not {means!r}.")
        self.batch_size = checked("batch_size", batch_size, int, low=1)
        self.observation_space = Dict(rewards=Box(0, 1, (self.batch_size,)))
        self.action_space = MultiDiscrete([len(self.means)] * self.batch_size)
        self._pulled = np.zeros((len(self.means), self.batch_size), bool)

    def _begin(self) -> dict[str, np.ndarray]:
        self._pulled[:] = False
        return {"rewards": np.zeros(self.batch_size, np.float32)}

    def _advance(self, action: ArrayLike) -> tuple[object, float, bool, Info]:
        arms = np.asarray(action)
        if arms not in self.action_space:
            raise UsageError(
                f"The action must be {self.batch_size} arms from 0 to {len(self.means) - 1}, not {action!r}."
            )
        self._pulled = np.arange(len(self.means))[:, None] == arms
        rewards = (self.np_random.random(self.batch_size) < self.means[arms]).astype(np.float32)
        regret = float(np.mean(self.means.max() - self.means[arms]))
        return {"rewards": rewards}, float(rewards.mean()), False, {"log/regret": regret}

    def _draw(self) -> np.ndarray:
        return draw_cells(np.where(self._pulled[..., None], AGENT, PAPER))
