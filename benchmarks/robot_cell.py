"""FetchPush as a robot's cell: it keeps its own time, and a scripted operator demonstrates and takes over."""

import time
from typing import Any

import gymnasium
import numpy as np

PATIENCE, TAKEOVER_STEPS = 8, 8


def operate(observation: dict) -> np.ndarray:
    """Get behind the block, over the top if it is in the way, and push it to the goal."""
    gripper, block = observation["observation"][:3], observation["achieved_goal"]
    way = (observation["desired_goal"] - block)[:2]
    distance = np.linalg.norm(way)
    if distance < 0.025:
        return np.zeros(4)
    ahead, offset = way / distance, (gripper - block)[:2]
    along = offset @ ahead
    aside = np.linalg.norm(offset - along * ahead)
    if along < -0.02 and aside < 0.025 and gripper[2] < block[2] + 0.02:
        target = [*(block[:2] + (min(0.5 * distance, 0.04) - 0.035) * ahead), block[2]]
    elif along < -0.045:
        target = [*(block[:2] - 0.065 * ahead), block[2]]
    elif gripper[2] < block[2] + 0.04 and np.linalg.norm(offset) < 0.09:
        target = [*gripper[:2], block[2] + 0.07]
    else:
        target = [*(block[:2] - 0.075 * ahead), block[2] + 0.06]
    move = 22 * (target - gripper)
    return np.append(move / max(1, np.abs(move).max()), 0)


def work_left(observation: dict) -> float:
    """In metres: the gripper's way to behind the block, and twice the block's way to the goal. 0 at the goal."""
    block = observation["achieved_goal"]
    distance = np.linalg.norm(way := observation["desired_goal"] - block)
    behind = block - 0.05 * way / distance
    return 0.0 if distance < 0.05 else float(np.linalg.norm(observation["observation"][:3] - behind) + 2 * distance)


def demonstrate(env: gymnasium.Env, seed: int) -> dict[str, list]:
    """One episode of the operator, whose hand is unsteady, as a path."""
    generator, observations, actions, steps = np.random.default_rng(seed), [env.reset(seed=seed)[0]], [], []
    while not (steps and any(steps[-1][2:4])):
        actions.append((operate(observations[-1]) + generator.normal(0, 0.05, 4)).clip(-1, 1))
        steps.append(env.step(actions[-1]))
        observations.append(steps[-1][0])
    _, rewards, terminals, _, infos = map(list, zip(*steps, strict=True))
    path = {"observations": observations[:-1], "actions": actions, "next_observations": observations[1:]}
    return path | {"rewards": rewards, "terminals": terminals, "infos": infos}


class Supervised(gymnasium.Wrapper):
    """After `PATIENCE` steps in which the work left has not fallen by a centimetre, the operator takes a few."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.takeovers = 0

    def reset(self, **options: Any) -> tuple:
        self._seen, info = self.env.reset(**options)
        self._least, self._waited, self._held = work_left(self._seen), 0, 0
        return self._seen, info

    def step(self, action: np.ndarray) -> tuple:
        taken = {"intervene_action": operate(self._seen)} if self._held else {}
        self._seen, *outcome, info = self.env.step(taken.get("intervene_action", action))
        self.takeovers += bool(taken)
        left, self._held, self._waited = work_left(self._seen), max(self._held - 1, 0), self._waited + 1
        if taken or not left or left < self._least - 0.01:
            self._least, self._waited = left, 0
        if self._waited == PATIENCE:
            self._held = TAKEOVER_STEPS
        return self._seen, *outcome, info | taken


class Paced(gymnasium.Wrapper):
    """A step returns `1 / rate` seconds after its command. `delays` are from each return to the next command."""

    def __init__(self, env: gymnasium.Env, rate: float) -> None:
        super().__init__(env)
        self._period, self.delays = 1 / rate, list[float]()

    def reset(self, **options: Any) -> tuple:
        result = self.env.reset(**options)
        self._returned = time.perf_counter()
        return result

    def step(self, action: np.ndarray) -> tuple:
        commanded = time.perf_counter()
        self.delays.append(commanded - self._returned)
        result = self.env.step(action)
        time.sleep(max(commanded + self._period - time.perf_counter(), 0))
        self._returned = time.perf_counter()
        return result
