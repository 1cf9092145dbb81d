"""The peers: Stable-Baselines3 and its JAX twin SBX, with the tuned settings of their makers' rl-baselines3-zoo."""

import importlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.common import Judge, in_processes
from goalrl.envs.instances.making import make_env

NAMES = ("SB3", "SBX")
HER = {
    "replay_buffer_class": HerReplayBuffer,
    "replay_buffer_kwargs": {"goal_selection_strategy": "future", "n_sampled_goal": 4},
}
REACH = {"batch_size": 256, "gamma": 0.95, "policy_kwargs": {"net_arch": [64, 64], "n_critics": 1}}
MANIPULATION = {"batch_size": 512, "gamma": 0.98, "policy_kwargs": {"net_arch": [512, 512, 512], "n_critics": 2}}


def vector_env(env_id: str, count: int = 1) -> DummyVecEnv:
    return DummyVecEnv([lambda: make_env(env_id)] * count)


class Policy:
    """A model of the peer's, as the judge calls it."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def get_action(self, observation: Any, deterministic: bool) -> tuple[Any, dict[str, Any]]:
        if normalizer := self.model.get_vec_normalize_env():
            observation = normalizer.normalize_obs(observation)
        return self.model.predict(observation, deterministic=deterministic)[0], {}

    get_actions = get_action
    """The peer tells a batch by its shape."""


def learn(model: Any, steps: int, is_done: Callable[[Policy, int, float], bool]) -> None:
    """Train until `is_done(policy, steps, seconds)`, whose own time is not counted."""
    start = time.perf_counter()

    def goes_on(*_: Any) -> bool:
        nonlocal start
        paused = time.perf_counter()
        done = is_done(Policy(model), model.num_timesteps, paused - start)
        start += time.perf_counter() - paused
        return not done

    model.learn(steps, callback=ConvertCallback(goes_on))


def find(name: str, algorithm: str) -> Any:
    module = "sbx" if name == "SBX" else "sb3_contrib" if algorithm == "TQC" else "stable_baselines3"
    return getattr(importlib.import_module(module), algorithm)


def solve_reach(name: str, seed: int, threads: int, every: int) -> dict[str, Any]:
    torch.set_num_threads(threads)
    env, judge = VecNormalize(vector_env("FetchReach-v4")), Judge("FetchReach-v4", every)
    settings = {"learning_rate": 1e-3, "learning_starts": 1000, "seed": seed, **HER, **REACH}
    learn(find(name, "TQC")("MultiInputPolicy", env, **settings), 20_000, judge)
    print(name, seed, judge.curve[-1], flush=True)
    return {"seed": seed, "threads": threads, **judge.result()}


def cost_of_a_step(name: str, algorithm: str, env_id: str, settings: dict[str, Any], steps: int) -> dict[str, float]:
    """In a fresh process, once updates have begun. It rises later, as the buffer fills."""
    return in_processes([partial(_cost_of_a_step, name, algorithm, env_id, settings, steps)])[0]


def _cost_of_a_step(name: str, algorithm: str, env_id: str, settings: dict[str, Any], steps: int) -> dict[str, float]:
    return time_steps(name, warmed_up(name, algorithm, env_id, settings), steps)


def warmed_up(name: str, algorithm: str, env_id: str, settings: dict[str, Any]) -> Any:
    settings = {"learning_rate": 1e-3, "learning_starts": 100, **HER, **settings}
    return find(name, algorithm)("MultiInputPolicy", vector_env(env_id), **settings).learn(110)


def time_steps(name: str, model: Any, steps: int) -> dict[str, float]:
    """SB3 gets its best number of threads. JAX chooses its own."""
    times = {}
    for threads in (1, 2) if name == "SB3" else (2,):
        torch.set_num_threads(threads)
        start = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        times[threads] = round(1000 * (time.perf_counter() - start) / steps, 2)
    return {"step_ms": min(times.values()), "threads": min(times, key=times.get)}
