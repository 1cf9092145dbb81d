"""A tiny scene whose goals are pictures."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

SIZE = 24
_FLOOR = np.random.default_rng(0).integers(100, 130, (SIZE, SIZE, 3)).astype(np.uint8)
_RED, _GREEN = (230, 40, 40), (40, 220, 60)


def draw(hand, *blocks):
    """The hand is a red cross that hides the blocks, which are red too and three pixels wide."""
    picture = _FLOOR.copy()
    for row, column in np.rint(blocks).astype(int).reshape(-1, 2):
        picture[row - 1 : row + 2, column - 1 : column + 2] = _RED
    row, column = np.rint(hand).astype(int)
    picture[row - 3 : row + 4, column - 3 : column + 4] = _GREEN
    picture[row - 3 : row + 4, column] = picture[row, column - 3 : column + 4] = _RED
    return picture


class Table(gymnasium.Env):
    """`goal` says what its picture changes. The `hand` is read in metres, along other axes than the picture's."""

    def __init__(self, goal="block", reads_hand=True, layout=np.asarray, reward=-1.0):
        self._kind, self._reads_hand, self._layout, self._reward = goal, reads_hand, layout, reward
        example = layout(_FLOOR)
        picture = Box(0, 255, example.shape, example.dtype)
        readings = {"hand": Box(-1, 1, (2,))} if reads_hand else {}
        self.observation_space = Dict(achieved_goal=picture, desired_goal=picture, view=picture, **readings)
        self.action_space, self.resets = Box(-1, 1, (2,)), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.block, self.goal, elsewhere = self.np_random.uniform(3, SIZE - 4, (4, 2))
        self._steps, self.resets = 0, self.resets + 1
        self._picture = {
            "block": draw(self.hand, self.goal),
            "block and hand": draw(elsewhere, self.goal),
            "hand": draw(self.goal, self.block),
            "two blocks": draw(self.hand, self.block, self.goal, elsewhere),
            "nothing": draw(self.hand, self.block),
        }[self._kind]
        return self.observe(), {}

    def step(self, action):
        self.hand, self._steps = (self.hand + 3 * np.asarray(action)).clip(3, SIZE - 4), self._steps + 1
        return self.observe(), self._reward, False, self._steps == 20, {"is_success": self._reward == 0}

    def observe(self):
        view = self._layout(draw(self.hand, self.block))
        readings = {"hand": np.float32(self.hand[::-1] / 50)} if self._reads_hand else {}
        return {"achieved_goal": view, "desired_goal": self._layout(self._picture), "view": view, **readings}
