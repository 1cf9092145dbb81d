"""Cheap and unlike tasks, on which every default is judged. They need only NumPy and gymnasium."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary


class Task(gymnasium.Env):
    """Pays 0 within `tolerance` of the goal, and else -1. A subclass keeps its numbers in `state`."""

    limit, budget, tolerance, actions = 50, 3000, 0.1, 2
    """The steps of an episode, and those of training."""
    goal_numbers = slice(0, 2)
    ends_on_success = False

    def __init__(self) -> None:
        seen = self.reset(seed=0)[0]
        self.observation_space = gymnasium.spaces.Dict(
            {key: Box(-np.inf, np.inf, value.shape, np.float64) for key, value in seen.items()}
        )
        self.action_space = Box(-1, 1, (self.actions,))

    def begin(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The first state and the goal."""
        return random.uniform(-1, 1, 2), random.uniform(-1, 1, 2)

    def move(self, action: np.ndarray) -> np.ndarray:
        return np.clip(self.state + 0.1 * action, -1, 1)

    def achieved(self) -> np.ndarray:
        return self.state[self.goal_numbers].copy()

    def has_crashed(self) -> bool:
        return False

    def distance(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.linalg.norm(achieved - desired, axis=-1)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: object) -> np.ndarray:
        return (self.distance(achieved_goal, desired_goal) < self.tolerance) - 1.0

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: object) -> np.ndarray:
        return self.ends_on_success & (self.distance(achieved_goal, desired_goal) < self.tolerance)

    def observe(self) -> dict[str, np.ndarray]:
        return {"observation": self.state.copy(), "achieved_goal": self.achieved(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.state, self.goal = self.begin(self.np_random)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        self.state = self.move(action)
        seen = self.observe()
        goals = seen["achieved_goal"], self.goal
        met = bool(self.distance(*goals) < self.tolerance)
        ended = (met and self.ends_on_success) or (self.has_crashed() and not met)
        return seen, float(self.compute_reward(*goals, {})), ended, False, {"is_success": met}


class Car(Task):
    """Cannot move sideways, and must stop at a place with a heading. The reward is dense, and weighs the place most."""

    limit, budget, tolerance, ends_on_success = 60, 6000, 0.04, True
    WEIGHTS = np.array([0.2, 0.2, 0.01, 0.01, 0.02, 0.02])

    def begin(self, random):
        heading, side = random.uniform(-np.pi, np.pi), random.choice([-1.0, 1.0])
        state = np.array([0, 0, 0, 0, np.cos(heading), np.sin(heading)])
        return state, np.array([random.uniform(-1, 1), 0.6 * side, 0, 0, 0, side])

    def achieved(self):
        return self.state.copy()

    def move(self, action):
        place, velocity, nose = self.state.reshape(3, 2)
        speed = np.clip(velocity @ nose + 0.3 * action[0], -1, 1)
        heading = np.arctan2(nose[1], nose[0]) + 0.4 * speed * action[1]
        nose = np.array([np.cos(heading), np.sin(heading)])
        return np.concatenate([np.clip(place + 0.1 * speed * nose, -2, 2), speed * nose, nose])

    def distance(self, achieved, desired):
        return np.abs(achieved - desired) @ self.WEIGHTS

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.sqrt(self.distance(achieved_goal, desired_goal))


class Momentum(Task):
    """A heavy puck on ice must come to rest at the goal."""

    def begin(self, random):
        return np.r_[random.uniform(-1, 1, 2), 0, 0], random.uniform(-1, 1, 2)

    def move(self, action):
        velocity = 0.99 * self.state[2:] + 0.015 * action
        place = np.clip(self.state[:2] + velocity, -2, 2)
        return np.r_[place, velocity * (np.abs(place) < 2)]


class Hill(Task):
    """A cart that is too weak for the slopes of its valley must first swing the other way."""

    budget, tolerance, actions, goal_numbers, ends_on_success = 4000, 0.08, 1, slice(0, 1), True

    def begin(self, random):
        return np.array([random.uniform(-0.1, 0.1), 0]), random.choice([-1, 1]) * random.uniform(0.7, 1.2, 1)

    def move(self, action):
        speed = 0.995 * self.state[1] + 0.015 * action[0] - 0.06 * np.sin(self.state[0])
        return np.array([self.state[0] + speed, speed])


class Mountain(Hill):
    """The same in slow motion, so that its goals are far. The way to them depends on a speed that no goal shows."""

    limit, budget = 200, 8000

    def move(self, action):
        speed = 0.998 * self.state[1] + 0.0012 * action[0] - 0.005 * np.sin(self.state[0])
        return np.array([self.state[0] + speed, speed])


class Angles(Task):
    """Two dials that wrap. The time suffices only for the short way round."""

    limit, tolerance = 18, 0.25

    def begin(self, random):
        return tuple(random.uniform(-np.pi, np.pi, (2, 2)))

    def move(self, action):
        return (self.state + 0.25 * action + np.pi) % (2 * np.pi) - np.pi

    def distance(self, achieved, desired):
        return np.linalg.norm((achieved - desired + np.pi) % (2 * np.pi) - np.pi, axis=-1)


class Detour(Task):
    """A wall with gaps at its ends stands between the start and the goal."""

    budget, tolerance = 4000, 0.15

    def begin(self, random):
        side = np.array([random.choice([-1, 1]), 1])
        return side * random.uniform([0.2, -1], [1, 1]), side * random.uniform([-1, -1], [-0.2, 1])

    def move(self, action):
        place = np.clip(self.state + 0.15 * action, -1, 1)
        return self.state if abs(place[0]) < 0.1 and abs(place[1]) < 0.6 else place


class Dense(Task):
    """An arm of three links is paid minus its tip's distance from the goal."""

    budget, actions = 2500, 3

    def begin(self, random):
        return random.uniform(-0.5, 0.5, 3), self.tip(random.uniform(-1.5, 1.5, 3))

    def tip(self, joints):
        return 0.4 * np.array([np.cos(joints.cumsum()).sum(), np.sin(joints.cumsum()).sum()])

    def achieved(self):
        return self.tip(self.state)

    def move(self, action):
        return np.clip(self.state + 0.15 * action, -2, 2)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -self.distance(achieved_goal, desired_goal)


class Crashes(Task):
    """A table with a hole in its middle. A fall, there or off the edge, ends the episode at no extra cost."""

    ends_on_success = True

    def begin(self, random):
        angles, radii = random.uniform(0, 2 * np.pi, (2, 1)), random.uniform(0.5, 0.85, (2, 1))
        return tuple(radii * np.hstack([np.cos(angles), np.sin(angles)]))

    def move(self, action):
        return self.state + 0.1 * action

    def has_crashed(self):
        return not 0.3 < np.linalg.norm(self.state) < 1.1


class Precision(Task):
    """Twelve coupled, sluggish joints must bring ten numbers within a tight tolerance at once."""

    budget, tolerance, actions = 4000, 0.3, 12
    COUPLING = np.random.default_rng(0).normal(size=(12, 10)) / 12**0.5

    def begin(self, random):
        return np.zeros(12), np.sin(random.uniform(-0.8, 0.8, 12)) @ self.COUPLING

    def achieved(self):
        return np.sin(self.state) @ self.COUPLING

    def move(self, action):
        return self.state + 0.4 * (action - self.state)


class Push(Task):
    """A finger pushes a disc, which lies still until it is touched."""

    budget, tolerance, goal_numbers = 8000, 0.15, slice(2, 4)

    def begin(self, random):
        angle = random.uniform(0, 2 * np.pi)
        disc = random.uniform(0.35, 0.5) * np.array([np.cos(angle), np.sin(angle)])
        return np.r_[0, 0, disc, disc], disc + random.uniform(-0.45, 0.45, 2)

    def move(self, action):
        finger, disc = np.clip(self.state[:2] + 0.1 * action, -1.2, 1.2), self.state[2:4]
        if (gap := np.linalg.norm(disc - finger)) < 0.25:
            disc = finger + (disc - finger) * 0.25 / gap
        return np.r_[finger, disc, disc - finger]


class Bits(Task):
    """Twelve bits, of which each action flips one."""

    limit, budget, tolerance, goal_numbers, ends_on_success = 12, 2500, 0.5, slice(None), True

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = gymnasium.spaces.Dict({key: MultiBinary(12) for key in self.observation_space})
        self.action_space = Discrete(12)

    def begin(self, random):
        return tuple(random.integers(2, size=(2, 12), dtype=np.int8))

    def move(self, action):
        return self.state ^ (np.arange(12) == action)


class Rooms(Task):
    """A walker on a grid, whose goals lie far off."""

    limit, budget, tolerance, ends_on_success = 120, 4000, 0.5, True
    MAP: ClassVar = [
        "#############",
        "#...#...#...#",
        "#...#...#...#",
        "#...#.#.#...#",
        "#.....#.....#",
        "###########.#",
        "#.....#.....#",
        "#...#.#.#...#",
        "#...#...#...#",
        "#############",
    ]

    def __init__(self) -> None:
        super().__init__()
        self.action_space = Discrete(4)

    def cells(self, mark):
        return np.argwhere(np.array([list(row) for row in self.MAP]) == mark).astype(float)

    def begin(self, random):
        return tuple(random.choice(self.cells("."), 2, replace=False))

    def step_to(self, action):
        place = self.state[:2] + ((0, 1), (1, 0), (0, -1), (-1, 0))[action]
        return place, self.MAP[int(place[0])][int(place[1])]

    def move(self, action):
        place, mark = self.step_to(action)
        return self.state if mark == "#" else place


class Key(Rooms):
    """The door `D` opens only once the key `K` has been fetched. The walker sees that; the goal does not show it."""

    limit = 80
    MAP: ClassVar = [
        "###################",
        "#Ksss#............#",
        "#ssssD............#",
        "#ssss#............#",
        "###################",
    ]

    def begin(self, random):
        return np.r_[random.choice(self.cells("s")), 0], random.choice(self.cells("."))

    def move(self, action):
        place, mark = self.step_to(action)
        is_barred = mark == "#" or (mark == "D" and not self.state[2])
        return self.state if is_barred else np.r_[place, self.state[2] or mark == "K"]


TASKS = {
    task.__name__.lower(): task
    for task in (Car, Momentum, Hill, Mountain, Angles, Detour, Dense, Crashes, Precision, Push, Bits, Rooms, Key)
}
