"""Envs without goals: PPO beside the peer's and IMPALA on CartPole-v1, SAC on Pendulum-v1, and Exp3's regret."""

import argparse
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO

import goalrl
from benchmarks import peer
from benchmarks.common import BACKENDS, EPISODES, EVALUATION_SEED, in_processes, write

SEEDS = range(50)
"""The steps that PPO needs vary tenfold between seeds, so a handful cannot tell the sides apart."""
SHARED = {"learning_rate": 1e-3, "gae_lambda": 0.8, "batch_size": 256}
OUR_PPO = {**SHARED, "discount": 0.98, "rollout_length": 32, "epochs": 20, "envs": 8, "rollouts": 8, "normalize": False}
PEER_PPO = {**SHARED, "gamma": 0.98, "n_steps": 32, "n_epochs": 20}
"""The peer's tuned settings for CartPole, without their decay. Both sides have 2x64 tanh by default."""


class ReturnJudge:
    """Whether the mean return over 100 fresh episodes, played side by side, meets `target`."""

    def __init__(self, env_id: str, target: float, every: int) -> None:
        self.envs, self.target, self.every = gymnasium.make_vec(env_id, EPISODES), target, every
        self.result: dict[str, Any] = {"steps": 0}

    def __call__(self, policy: Any, steps: int, seconds: float) -> bool:
        if steps // self.every == self.result["steps"] // self.every:
            return False
        mean = self._mean_return(policy)
        solved = mean >= self.target
        self.result = {"solved": solved, "return": round(mean, 1), "steps": steps, "seconds": round(seconds, 2)}
        return solved

    def _mean_return(self, policy: Any) -> float:
        observations, _ = self.envs.reset(seed=EVALUATION_SEED)
        returns, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
        while playing.any():
            actions, _ = policy.get_actions(observations, deterministic=True)
            observations, rewards, terminated, truncated, _ = self.envs.step(actions)
            returns += rewards * playing
            playing &= ~(terminated | truncated)
        return float(returns.mean())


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
    model = PPO("MlpPolicy", env, seed=seed, **PEER_PPO)
    # Its callback comes before it learns from a rollout, so it is judged one step of its envs later.
    peer.learn(model, 100_000, lambda policy, steps, seconds: judge(policy, steps - env.num_envs, seconds))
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


def compare_ppo() -> None:
    """The sides take turns seed by seed, so that a drift in the machine's speed falls on all alike."""
    ppo = partial(ours, "CartPole-v1", 475, 2048, algo="ppo", steps=100_000, **OUR_PPO)
    sides = {"peer": peer_ppo, **{name: partial(ppo, backend=name) for name in BACKENDS}}
    played = in_processes(partial(side, seed=seed) for seed in SEEDS for side in sides.values())
    runs = {name: played[turn :: len(sides)] for turn, name in enumerate(sides)}
    write("ppo", {name: sum_up(runs[name], runs["peer"]) for name in sides}, **runs)


def sum_up(runs: list[dict[str, Any]], peer_runs: list[dict[str, Any]]) -> dict[str, Any]:
    """`interval` holds 95% of the ratios of mean times when the seeds are drawn again, with replacement."""
    steps, seconds = (np.array([run[key] for run in runs]) for key in ("steps", "seconds"))
    summary = {
        "solved": sum(run["solved"] for run in runs),
        "steps_least_median_most": np.percentile(steps, [0, 50, 100]).tolist(),
        "seconds_least_median_most": np.percentile(seconds, [0, 50, 100]).round(2).tolist(),
        "mean_seconds": round(seconds.mean(), 2),
        "step_ms": round(1000 * seconds.sum() / steps.sum(), 3),
    }
    if runs is not peer_runs:
        peer_seconds = np.array([run["seconds"] for run in peer_runs])
        drawn = np.random.default_rng(0).integers(len(runs), size=(10_000, len(runs)))
        ratios = peer_seconds[drawn].mean(axis=1) / seconds[drawn].mean(axis=1)
        summary["times_faster"] = round(peer_seconds.mean() / seconds.mean(), 2)
        summary["interval"] = np.percentile(ratios, [2.5, 97.5]).round(2).tolist()
    return summary


def others() -> None:
    impala = partial(ours, "CartPole-v1", 400, 5000, algo="impala", steps=200_000)
    sac = partial(ours, "Pendulum-v1", -200, 1000, algo="sac", steps=20_000)
    runs = in_processes([partial(call, backend=name) for call in (impala, sac) for name in BACKENDS], jobs=2)
    regrets = {steps: regret(steps) for steps in (100, 1000, 10_000)}
    write("classic", {"impala": runs[:2], "sac": runs[2:], "exp3_mean_regret_by_steps": regrets})


def main() -> None:
    parts = {"ppo": compare_ppo, "others": others}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, help="ppo is timed; the others count steps")
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
