"""A small deterministic maze whose values can be worked out by hand."""

from collections.abc import Mapping, Sequence

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl.envs.tasks.task import AGENT, GOAL, INK, PAPER, Info, Task, checked_choice, draw_cells
from goalrl.errors import UsageError, unknown
from goalrl.spaces import Box, Dict, Discrete

WORLDS = {
    "2x2": ["SH", ".G"],
    "4x4": ["S...", ".H.H", "...H", "H..G"],
    "long-chain": ["." * 33 + "S" + "." * 33 + "G"],
}
ENDINGS = {"H": -5.0, "G": 1.0}
STEP_REWARD = -0.1
DIRECTIONS = ((0, 1), (1, 0), (0, -1), (-1, 0))
"""Up, right, down, left, as the observation shows them. Up is +1 here, although y counts rows downwards."""


class GridWorld(Task):
    """Walk from S to G, which pays +1, past holes H, which pay -5. Both end the episode.

    Any other step pays -0.1.
    `world` is a name or a list of rows, with a dot or a blank for each free cell.
    `action_type` is "udlr" (0 to 3: up, right, down, left) or "ftj" (a Dict of `turn`, `forward` and `jump`).
    `state_representation` is "discrete" (the cell, numbered down the columns), "xy" or "xy+orientation".
    """

    def __init__(
        self,
        world: str | Sequence[str] = "4x4",
        *,
        action_type: str = "udlr",
        state_representation: str = "discrete",
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self._cells = _read_world(world)
        height, width = self._cells.shape
        actions: dict[str, gymnasium.Space] = {
            "udlr": Discrete(4),
            "ftj": Dict(turn=Discrete(3), forward=Discrete(3), jump=Discrete(2)),
        }
        low, high = np.array([[0, 0, -1, -1], [width - 1, height - 1, 1, 1]], np.float32)
        observations: dict[str, gymnasium.Space] = {
            "discrete": Discrete(height * width),
            "xy": Box(low[:2], high[:2]),
            "xy+orientation": Box(low, high),
        }
        if action_type not in actions:
            raise unknown("action_type", action_type, actions)
        if state_representation not in observations:
            raise unknown("state_representation", state_representation, observations)
        self.action_space = actions[action_type]
        self.observation_space = observations[state_representation]
        self._begin()

    def _begin(self) -> int | np.ndarray:
        self._y, self._x = np.argwhere(self._cells == "S")[0].tolist()
        self._facing = 0
        return self._observe()

    def _advance(self, action: ArrayLike) -> tuple[object, float, bool, Info]:
        if isinstance(self.action_space, Dict):
            self._turn_walk_and_jump(action)
        else:
            self._move(checked_choice("The action", action, 4), 1)
        cell = str(self._cells[self._y, self._x])
        return self._observe(), ENDINGS.get(cell, STEP_REWARD), cell in ENDINGS, {"is_success": cell == "G"}

    def _turn_walk_and_jump(self, action: object) -> None:
        if not isinstance(action, Mapping) or {*action, "jump"} != {"turn", "forward", "jump"}:
            raise UsageError(f"The action must be a dict of turn, forward and perhaps jump, not {action!r}.")
        turn, forward = (checked_choice(key, action[key], 3) - 1 for key in ("turn", "forward"))
        jump = checked_choice("jump", action.get("jump", 0), 2)
        self._facing = (self._facing + turn) % 4
        self._move(self._facing, forward)
        self._move(self._facing, 2 * jump)

    def _move(self, direction: int, distance: int) -> None:
        """Go as far as the edge allows. Nothing leaves a hole or the goal."""
        if self._cells[self._y, self._x] not in ENDINGS:
            height, width = self._cells.shape
            right, up = DIRECTIONS[direction]
            self._x = min(max(self._x + distance * right, 0), width - 1)
            self._y = min(max(self._y - distance * up, 0), height - 1)

    def _observe(self) -> int | np.ndarray:
        if not self.observation_space.shape:
            return self._x * len(self._cells) + self._y
        state = np.array([self._x, self._y, *DIRECTIONS[self._facing]], np.float32)
        return state[: self.observation_space.shape[0]]

    def _draw(self) -> np.ndarray:
        colours = [[{"H": INK, "G": GOAL}.get(cell, PAPER) for cell in row] for row in self._cells]
        colours[self._y][self._x] = AGENT
        return draw_cells(colours)


def _read_world(world: str | Sequence[str]) -> np.ndarray:
    """The cells as letters, `[rows, columns]`."""
    if isinstance(world, str) and world not in WORLDS:
        raise unknown("world", world, WORLDS)
    rows = [list(row) for row in (WORLDS[world] if isinstance(world, str) else world)]
    if len({len(row) for row in rows}) != 1:
        raise UsageError(f"A world needs rows of one length, not {world!r}.")
    cells = np.array(rows, str)
    if not np.isin(cells, list("SGH. ")).all() or (cells == "S").sum() != 1:
        raise UsageError(f"A world has one S, and otherwise only G, H, dots or blanks, not {world!r}.")
    return cells
