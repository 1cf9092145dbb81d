"""Stable-Baselines3, with the tuned settings that its makers publish in rl-baselines3-zoo."""

import time
from collections.abc import Callable
from typing import Any

import torch
from sb3_contrib import TQC
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.common import Judge
from goalrl.envs.making import make_env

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


def solve_reach(seed: int, threads: int, every: int) -> dict[str, Any]:
    torch.set_num_threads(threads)
    env, judge = VecNormalize(vector_env("FetchReach-v4")), Judge("FetchReach-v4", every)
    model = TQC("MultiInputPolicy", env, learning_rate=1e-3, learning_starts=1000, seed=seed, **HER, **REACH)
    learn(model, 20_000, judge)
    print("peer", seed, judge.curve[-1], flush=True)
    return {"seed": seed, "threads": threads, **judge.result()}


def seconds_per_step(algorithm: Any, env_id: str, settings: dict[str, Any], steps: int, threads: int) -> float:
    """The cost of a whole step once updates have begun. It rises later, as the buffer fills."""
    torch.set_num_threads(threads)
    model = algorithm(
        "MultiInputPolicy", vector_env(env_id), learning_rate=1e-3, learning_starts=100, **HER, **settings
    )
    model.learn(110)
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return (time.perf_counter() - start) / steps


def fastest_threads(algorithm: Any, env_id: str, settings: dict[str, Any], steps: int) -> tuple[float, int]:
    """The peer's best seconds for a step, and the number of threads that gave them."""
    return min((seconds_per_step(algorithm, env_id, settings, steps, threads), threads) for threads in (1, 2))
