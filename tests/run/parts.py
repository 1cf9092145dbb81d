"""Small NumPy envs, agents, buffers and loggers for testing the loop."""

import collections

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from goalrl.run import LoopArgs, train_loop


class CountingEnv(gymnasium.Env):
    """Counts the steps of its episode. It reuses its arrays, and `noise` shows the reset's seed."""

    observation_space = Dict(count=Box(0, np.inf, (), np.float32), noise=Box(-np.inf, np.inf, (2,), np.float64))
    action_space = Discrete(3)

    def __init__(self, length=10, terminates=False):
        self.length, self.terminates = length, terminates
        self.steps, self.seeds, self.closed = 0, [], False
        self.observation = {"count": np.zeros((), np.float32), "noise": np.zeros(2)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.observation["count"][...] = 0
        self.observation["noise"][:] = self.np_random.normal(size=2)
        return self.observation, {}

    def step(self, action):
        assert isinstance(action, int | np.integer)
        self.steps += 1
        self.observation["count"] += 1
        self.observation["noise"] += action
        count = int(self.observation["count"])
        ended = count >= self.length
        info = {"is_success": count == 2, "log/speed": 3.0}
        return self.observation, 1.0, ended and self.terminates, ended and not self.terminates, info

    def close(self):
        self.closed = True


class NoisyAgent:
    """Its weights depend on every batch and every random number that it has seen."""

    def __init__(self):
        self.generator = np.random.default_rng(0)
        self.weights = np.zeros(2)
        self.calls = collections.Counter()

    def init_policy(self, batch_size):
        return None

    init_train = init_report = init_policy

    def policy(self, carry, obs, mode="train"):
        shift = int(abs(self.weights[0]) * 1000)
        return carry, {"action": (self.generator.integers(3, size=len(obs["reward"])) + shift) % 3}, {}

    def train(self, carry, batch):
        self.calls["train"] += 1
        self.weights = 0.9 * self.weights + 0.1 * batch["noise"].mean((0, 1)) + self.generator.normal(size=2)
        return carry, {}, {"loss": 2.0}

    def report(self, carry, batch):
        self.calls["report"] += 1
        return carry, {"scalar": 1.0, "vector": np.arange(3.0), "video": np.zeros((2, 4, 4, 3), np.uint8)}

    def save(self):
        self.calls["save"] += 1
        return {"weights": self.weights, "generator": self.generator.bit_generator.state}

    def load(self, state):
        self.calls["load"] += 1
        self.weights = state["weights"]
        self.generator.bit_generator.state = state["generator"]


class ListReplay:
    """Keeps every row as it is given, and samples windows of one env."""

    def __init__(self, length=2):
        self.length = length
        self.rows = collections.defaultdict(list)
        self.infos, self.priorities = [], []
        self.generator = np.random.default_rng(1)

    def add(self, row, worker=0, info=None):
        self.rows[worker].append({**row, "stepid": np.int64(len(self.rows[worker]))})
        self.infos.append(info)

    def ready(self, batch_size):
        return any(len(rows) >= self.length for rows in self.rows.values())

    def sample(self, batch_size):
        streams = [rows for rows in self.rows.values() if len(rows) >= self.length]
        rows = streams[self.generator.integers(len(streams))]
        starts = self.generator.integers(len(rows) - self.length + 1, size=batch_size)
        windows = [rows[start : start + self.length] for start in starts]
        return {key: np.array([[row[key] for row in window] for window in windows]) for key in rows[0]}

    def update(self, stepids, priorities):
        self.priorities.append((stepids, priorities))

    def columns(self, env=0):
        return {key: np.array([row[key] for row in self.rows[env]]) for key in self.rows[env][0]}

    def save(self):
        return {
            "envs": {env: self.columns(env) for env in self.rows},
            "random": self.generator.bit_generator.state,
        }

    def load(self, state):
        self.generator.bit_generator.state = state["random"]
        for env, columns in state["envs"].items():
            self.rows[env] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class ListLogger:
    def __init__(self):
        self.writes, self.closed = [], False

    def write(self, step, metrics):
        self.writes.append((step, dict(metrics)))

    def close(self):
        self.closed = True

    def values(self, key):
        return [metrics[key] for _, metrics in self.writes if key in metrics]


def run(*, agent=NoisyAgent, replay=ListReplay, env=lambda index: CountingEnv(), logger=ListLogger, **settings):
    settings = {"steps": 40, "batch_size": 2, "batch_length": 2, "train_ratio": 1.5, **settings}
    return train_loop(agent, replay, env, logger, LoopArgs(**settings))
