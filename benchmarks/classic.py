"""Envs without goals: PPO beside the peer's and IMPALA on CartPole-v1, SAC on Pendulum-v1, and Exp3's regret."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO

import goalrl
from benchmarks import peer
from benchmarks.common import BACKENDS, in_processes, write

SEEDS = range(6)
OUR_PPO = {"envs": 8, "rollouts": 8, "rollout_length": 32, "batch_size": 256, "epochs": 20, "normalize": False}
PEER_PPO = {"n_steps": 32, "batch_size": 256, "n_epochs": 20}
"""With the values in `main`, the peer's tuned settings for CartPole, without their decay; both have 2x64 tanh."""


class ReturnJudge:
    """Whether the mean return over 100 fresh episodes meets `target`. Five episodes screen first."""

    def __init__(self, env_id: str, target: float, every: int) -> None:
        self.env_id, self.target, self.every = env_id, target, every
        self.result: dict[str, Any] = {"steps": 0}

    def __call__(self, policy: Any, steps: int, seconds: float) -> bool:
        if steps // self.every == self.result["steps"] // self.every:
            return False
        mean = goalrl.evaluate(policy, self.env_id, episodes=5, seed=1).mean_return
        if mean >= self.target - 0.2 * abs(self.target):
            mean = goalrl.evaluate(policy, self.env_id, episodes=100, seed=2).mean_return
        self.result = {
            "solved": mean >= self.target,
            "return": round(mean, 1),
            "steps": steps,
            "seconds": round(seconds, 2),
        }
        return mean >= self.target


def ours(env_id: str, target: float, every: int, **settings: Any) -> dict[str, Any]:
    judge = ReturnJudge(env_id, target, every)
    goalrl.train(
        env_id,
        eval_every=None,
        progress=False,
        threads=1,
        callback=lambda state: judge(state.agent.policy_network, state.steps, state.seconds),
        **settings,
    )
    return {"backend": settings["backend"], "seed": settings.get("seed", 0), **judge.result}


def peer_ppo(seed: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    judge = ReturnJudge("CartPole-v1", 475, 2048)
    env = peer.vector_env("CartPole-v1", 8)
    peer.learn(
        PPO("MlpPolicy", env, learning_rate=1e-3, gamma=0.98, gae_lambda=0.8, seed=seed, **PEER_PPO), 100_000, judge
    )
    return {"seed": seed, **judge.result}


def regret(steps: int) -> float:
    """Expected regret for each pull, averaged over a run: it falls if the total grows more slowly than linearly."""
    totals = []

    class Collector:
        def write(self, step: int, metrics: Any) -> None:
            if "log/regret" in metrics:
                totals.append((step, metrics["log/regret"]))

        def close(self) -> None:
            """There is nothing to release."""

    goalrl.train("goalrl/Bandit-v0", algo="exp3", steps=steps, eval_every=None, progress=False, logger=Collector())
    ends, means = zip(*totals, strict=True)
    return round(float(np.average(means, weights=np.diff([0, *ends]))), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("ppo", "others"), help="ppo is timed; the others count steps")
    if parser.parse_args().part == "ppo":
        shared = {"learning_rate": 1e-3, "discount": 0.98, "gae_lambda": 0.8}
        ppo = partial(ours, "CartPole-v1", 475, 2048, algo="ppo", steps=100_000, **shared, **OUR_PPO)
        summary = {name: in_processes(partial(ppo, backend=name, seed=seed) for seed in SEEDS) for name in BACKENDS}
        write("ppo", {**summary, "peer": [peer_ppo(seed) for seed in SEEDS]})
        return
    impala = partial(ours, "CartPole-v1", 400, 5000, algo="impala", steps=200_000)
    sac = partial(ours, "Pendulum-v1", -200, 1000, algo="sac", steps=20_000)
    runs = in_processes([partial(call, backend=name) for call in (impala, sac) for name in BACKENDS], jobs=2)
    regrets = {steps: regret(steps) for steps in (100, 1000, 10_000)}
    write("classic", {"impala": runs[:2], "sac": runs[2:], "exp3_mean_regret_by_steps": regrets})


if __name__ == "__main__":
    main()
