"""A corridor whose observations say where they came from, and ways to feed it to buffers."""

import copy

import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle

from goalrl.replay import HERReplayBuffer, OnlineHERBuffer
from goalrl.spec import EnvSpec

HER_BUFFERS = [OnlineHERBuffer, HERReplayBuffer]
LINE = spaces.Box(-np.inf, np.inf, (1,), np.float64)


def goal_spec(goal=LINE, action=LINE, **more):
    return EnvSpec(spaces.Dict(achieved_goal=goal, desired_goal=goal, observation=LINE, **more), action)


SPEC = goal_spec()


def reached(achieved, desired, info=None):
    return np.abs(achieved - desired).sum(axis=-1) < 0.5


def sparse(achieved, desired, info=None):
    return reached(achieved, desired) - 1.0


def dense(achieved, desired, info=None):
    return -np.abs(achieved - desired).sum(axis=-1)


class Arm(EzPickle):
    """Rebuilt from its constructor's arguments, as MuJoCo envs are."""

    def __init__(self, threshold=0.5):
        EzPickle.__init__(self, threshold)
        self.threshold = threshold

    def compute_reward(self, achieved, desired, info):
        return (np.abs(achieved - desired)[..., 0] < self.threshold) - 1.0


def observe(position, goal):
    position, goal = np.array([position], float), np.array([goal], float)
    return {"achieved_goal": position, "desired_goal": goal, "observation": position.copy()}


def walk(positions, goal=-9, *, reward_fn=sparse, terminal=False, infos=None, costs=0.0):
    """The path through these positions. Each action is the position that it is taken from."""
    goals = np.broadcast_to(goal, len(positions))
    seen = [observe(position, each) for position, each in zip(positions, goals, strict=True)]
    steps = zip(seen, seen[1:], infos or [{}] * len(seen), strict=False)
    rewards = [reward_fn(after["achieved_goal"], before["desired_goal"], info) for before, after, info in steps]
    return {
        "observations": seen[:-1],
        "next_observations": seen[1:],
        "actions": np.array(positions[:-1], float)[:, None],
        "rewards": np.array(rewards, float) + costs,
        "terminals": np.array([False] * (len(seen) - 2) + [terminal]),
        "infos": infos,
    }


def row(position, goal=-9, *, reward=-1.0, first=False, last=False, terminal=False):
    flags = {"is_first": first, "is_last": last, "is_terminal": terminal}
    return {**observe(position, goal), "action": np.array([position], float), "reward": reward, **flags}


def add_rows(buffer, positions, worker=0, *, finish=True):
    for step, position in enumerate(positions):
        buffer.add(row(position, first=step == 0, last=finish and step == len(positions) - 1), worker)


def filled(kind, *paths, reward_fn=sparse, replay_k=40, spec=SPEC, capacity=4000, **settings):
    buffer = kind(spec, capacity, replay_k, reward_fn, seed=0, **settings)
    for path in paths:
        buffer.add_path(path)
    return buffer


def outcomes(buffer, count=2000):
    """The distinct sampled steps, as `{(position before, goal): (reward, terminal)}`."""
    batch = buffer.sample(count)
    columns = (batch["observation"][:, 0, 0], batch["desired_goal"][:, 0, 0])
    columns += (batch["reward"][:, 1].astype(float).round(4), batch["is_terminal"][:, 1])
    steps = set(zip(*(column.tolist() for column in columns), strict=True))
    found = {step[:2]: step[2:] for step in steps}
    assert len(found) == len(steps), "one step had two outcomes"
    return found


def snapshot(buffer):
    return copy.deepcopy(buffer.save())


def assert_same(one, other):
    np.testing.assert_equal(one, other)


def all_transitions(buffer):
    """All that a `PathBuffer` holds, with each path's steps together."""
    return buffer._transitions_of(buffer._episodes.store.live_episodes())
