"""Several pucks on a table, in the layouts that envs give such goals. It needs only NumPy and gymnasium."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

CONTACT, SPEED, NEAR, TABLE = 0.05, 0.03, 0.04, 0.35
LAYOUTS = ("flat", "shaped", "named", "shuffled")


class Pucks(gymnasium.Env):
    """A round finger must push every puck to within `NEAR` of its own mark, with 50 steps for each.

    The goal is `flat`, `shaped` as `[count, 2]`, `named` in a Dict, or `shuffled`, as the observation then is too.
    """

    def __init__(self, count: int = 2, layout: str = "flat") -> None:
        self.count, self.layout = count, layout
        shuffle = np.random.default_rng(count).permutation if layout == "shuffled" else np.arange
        self.goal_order, self.order = shuffle(2 * count), shuffle(2 + 4 * count)
        self.action_space = Box(-1, 1, (2,))
        self.observation_space = _space_of(self.reset(seed=0)[0])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.discs, self.marks, self.age = self.spaced(1 + self.count), self.spaced(self.count), 0
        return self.observe(), {}

    def spaced(self, count: int) -> np.ndarray:
        """Places that are 9 cm apart or more. Those of more than three pucks are drawn from a wider square."""
        half = 0.15 * max(self.count / 3, 1) ** 0.5
        while True:
            places = self.np_random.uniform(-half, half, (count, 2))
            one, other = np.triu_indices(count, 1)
            if (np.hypot(*(places[one] - places[other]).T) > 0.09).all():
                return places

    def step(self, action: np.ndarray) -> tuple:
        """The first disc is the finger. Each disc in turn shoves the pucks that it overlaps."""
        discs, (dx, dy) = [complex(*disc) for disc in self.discs], np.clip(action, -1, 1).tolist()
        for _ in range(3):
            discs[0] = _within(discs[0] + SPEED / 3 * complex(dx, dy), TABLE + CONTACT)
            for shover in range(len(discs)):
                for puck in range(1, len(discs)):
                    if 0 < abs(gap := discs[puck] - discs[shover]) < CONTACT:
                        discs[puck] = _within(discs[shover] + gap * CONTACT / abs(gap), TABLE)
        self.discs, self.age = np.array([(disc.real, disc.imag) for disc in discs]), self.age + 1
        seen = self.observe()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, self.age >= 50 * self.count, {"is_success": reward == 0}

    def observe(self) -> dict:
        finger, pucks = self.discs[0], self.discs[1:]
        numbers = np.concatenate([finger, pucks.ravel(), (pucks - finger).ravel()])[self.order]
        return {"observation": numbers, "achieved_goal": self.as_goal(pucks), "desired_goal": self.as_goal(self.marks)}

    def as_goal(self, places: np.ndarray) -> np.ndarray | dict:
        if self.layout == "named":
            return {f"puck {number}": place.copy() for number, place in enumerate(places)}
        return places.copy() if self.layout == "shaped" else places.ravel()[self.goal_order]

    def as_places(self, goal: np.ndarray | dict) -> np.ndarray:
        if isinstance(goal, dict):
            return np.stack([goal[name] for name in sorted(goal)], axis=-2)
        return (
            goal if self.layout == "shaped" else goal[..., self.goal_order.argsort()].reshape(*goal.shape[:-1], -1, 2)
        )

    def compute_reward(
        self, achieved_goal: np.ndarray | dict, desired_goal: np.ndarray | dict, info: object
    ) -> np.ndarray:
        misses = np.linalg.norm(self.as_places(achieved_goal) - self.as_places(desired_goal), axis=-1)
        return (misses.max(axis=-1) < NEAR) - 1.0


def _within(place: complex, edge: float) -> complex:
    return complex(min(max(place.real, -edge), edge), min(max(place.imag, -edge), edge))


def _space_of(value: np.ndarray | dict) -> gymnasium.Space:
    if isinstance(value, dict):
        return Dict({key: _space_of(part) for key, part in value.items()})
    return Box(-np.inf, np.inf, value.shape, np.float64)
