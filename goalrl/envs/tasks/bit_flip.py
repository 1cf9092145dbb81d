"""The bit-flipping task of Andrychowicz et al. (2017), "Hindsight Experience Replay"."""

import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.tasks.task import AGENT, GOAL, PAPER, Info, Task, checked_choice, draw_cells
from goalrl.settings import checked
from goalrl.spaces import Dict, Discrete, MultiBinary


class BitFlip(Task):
    """Flip one bit at each step until all match the goal's, within `n_bits` steps. Pays -1 until then."""

    def __init__(self, n_bits: int = 10, *, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.n_bits = self.max_episode_length = checked("n_bits", n_bits, int, low=1)
        self.observation_space = Dict(
            {key: MultiBinary(self.n_bits) for key in ("observation", "achieved_goal", "desired_goal")}
        )
        self.action_space = Discrete(self.n_bits)
        self._bits, self._goal = np.zeros((2, self.n_bits), np.int8)

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        """0 where the goals `[..., n_bits]` are equal, else -1."""
        return self.compute_terminated(achieved_goal, desired_goal).astype(np.float32) - 1

    def compute_terminated(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: object = None) -> np.ndarray:
        return np.all(np.equal(achieved_goal, desired_goal), axis=-1)

    def _begin(self) -> dict[str, np.ndarray]:
        while True:
            self._bits, self._goal = self.np_random.integers(2, size=(2, self.n_bits), dtype=np.int8)
            if not self.compute_terminated(self._bits, self._goal):
                return self._observe()

    def _advance(self, action: ArrayLike) -> tuple[object, float, bool, Info]:
        self._bits[checked_choice("The action", action, self.n_bits)] ^= 1
        success = bool(self.compute_terminated(self._bits, self._goal))
        return self._observe(), success - 1, success, {"is_success": success}

    def _observe(self) -> dict[str, np.ndarray]:
        return {
            "observation": self._bits.copy(),
            "achieved_goal": self._bits.copy(),
            "desired_goal": self._goal.copy(),
        }

    def _draw(self) -> np.ndarray:
        rows = ((self._bits, AGENT), (self._goal, GOAL))
        return draw_cells([np.where(bits[:, None], colour, PAPER) for bits, colour in rows])
