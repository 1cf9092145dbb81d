"""From a teleoperated log, through training with takeovers, to a control loop that needs only onnxruntime.

The arm is simulated, but it keeps real time: its joints go on turning while a command is awaited.
"""

import time

import gymnasium
import numpy as np
import onnxruntime
from gymnasium.spaces import Box, Dict

import goalrl

RATE, EPISODE_STEPS = 25, 25
LINK, TOP_SPEED, TOLERANCE = 0.3, 2.0, 0.04  # Metres, and radians a second.


def tip(angles):
    headings = np.cumsum(angles)
    return LINK * np.array([np.cos(headings).sum(), np.sin(headings).sum()])


class Arm(gymnasium.Env):
    """Two joints, commanded by their speeds. The goal is a place for the tip."""

    action_space = Box(-1, 1, (2,))
    observation_space = Dict(
        observation=Box(-4, 4, (2,)), achieved_goal=Box(-1, 1, (2,)), desired_goal=Box(-1, 1, (2,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._angles, wanted = self.np_random.uniform([-0.5, 0.8], [0.5, 1.8], (2, 2))
        self._goal, self._speeds, self._steps = tip(wanted), np.zeros(2), 0
        self._moved_at = time.perf_counter()
        return self._observe(), {}

    def step(self, action):
        tick = self._moved_at + 1 / RATE
        self._move()
        self._speeds = TOP_SPEED * np.clip(action, -1, 1)
        time.sleep(max(tick - time.perf_counter(), 0))
        self._move()
        self._steps += 1
        observation = self._observe()
        reward = self.compute_reward(observation["achieved_goal"], observation["desired_goal"], {})
        return observation, reward, False, self._steps == EPISODE_STEPS, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < TOLERANCE) - 1.0

    def _move(self):
        before, self._moved_at = self._moved_at, time.perf_counter()
        self._angles = np.clip(self._angles + (self._moved_at - before) * self._speeds, [-1.5, 0.2], [1.5, 2.8])

    def _observe(self):
        parts = {"observation": self._angles, "achieved_goal": tip(self._angles), "desired_goal": self._goal}
        return {key: part.astype(np.float32) for key, part in parts.items()}


def joystick(observation):
    """Stands in for a person, who turns each joint towards the angle that the goal needs."""
    x, y = observation["desired_goal"]
    elbow = 2 * np.arccos(np.hypot(x, y) / (2 * LINK))
    return np.clip(4 * ([np.arctan2(y, x) - elbow / 2, elbow] - observation["observation"]), -1, 1)


class Takeovers(gymnasium.Wrapper):
    """The person takes the joystick whenever the tip has moved away from a goal that it has not reached."""

    def reset(self, **options):
        self._seen, info = self.env.reset(**options)
        self._is_wrong = False
        return self._seen, info

    def step(self, action):
        before = self._seen
        takeover = {"intervene_action": joystick(before)} if self._is_wrong else {}
        self._seen, reward, terminated, truncated, info = self.env.step(takeover.get("intervene_action", action))
        was, now = (np.linalg.norm(seen["achieved_goal"] - seen["desired_goal"]) for seen in (before, self._seen))
        self._is_wrong = now > max(was, TOLERANCE)
        return self._seen, reward, terminated, truncated, info | takeover


def teleoperate(arm, path, episodes):
    """Write a log with a row for each observation, and the action that was taken from it."""
    rows = []
    for episode in range(episodes):
        observation, ended = arm.reset(seed=episode)[0], False
        while not ended:
            rows.append(observation | {"action": joystick(observation), "episode": episode})
            observation, _, _, ended, _ = arm.step(rows[-1]["action"])
    np.savez(path, **{key: [row[key] for row in rows] for key in rows[0]})


def control(arm, session):
    """One episode, without goalrl. Gives whether it succeeded."""
    observation, ended = arm.reset()[0], False
    while not ended:
        (actions,) = session.run(["action"], {key: value[None] for key, value in observation.items()})
        observation, _, _, ended, info = arm.step(actions[0])
    return info["is_success"]


def main(steps=1000):
    arm, episodes = Arm(), 1 + steps // 100
    teleoperate(arm, "teleop.npz", episodes)
    options = {"steps": steps, "max_episode_length": EPISODE_STEPS, "preset": "small"}
    goalrl.train(Takeovers(arm), realtime=True, demonstrations="teleop.npz", logdir="runs/arm", **options)
    goalrl.export("runs/arm", "arm.onnx", float32=True)
    session = onnxruntime.InferenceSession("arm.onnx")
    print(f"Success rate: {np.mean([control(arm, session) for _ in range(episodes)]):.0%}")


if __name__ == "__main__":
    main()
