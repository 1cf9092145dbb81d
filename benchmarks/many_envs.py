"""The steps that a run takes in from many envs, beside Stable-Baselines3, and how soon it learns to push with them.

python -m benchmarks.many_envs [intake] [scaling] [pushing] [workers]
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import psutil

import goalrl
from benchmarks.batched import Points, Pushers
from benchmarks.common import EVALUATION_SEED, RESULTS, in_processes, write

ENVS, FIRST_ROUND, LAST_ROUND = 1024, 400, 1400
UPDATE_EVERY = 100
"""Rounds."""
QUIET = {"eval_every": None, "progress": False}
SEEDS = (10, 11, 12)


class Meter:
    """Takes the rate between two rounds, by when everything is compiled and updates have begun."""

    def __init__(self, envs: int, last: int = LAST_ROUND) -> None:
        self.due, self.marks = [envs * FIRST_ROUND, envs * last], []

    def is_done(self, steps: int) -> bool:
        if self.due and steps >= self.due[0]:
            self.due.pop(0)
            self.marks.append((steps, time.perf_counter(), psutil.Process().memory_info().rss))
        return not self.due

    def result(self) -> dict[str, float]:
        steps, seconds, memory = np.diff(self.marks, axis=0)[0]
        return {"steps_per_second": round(steps / seconds), "new_bytes_per_step": round(memory / steps)}


def ours(envs: int = ENVS, last: int = LAST_ROUND, **settings: Any) -> dict[str, Any]:
    meter = Meter(envs, last)
    run = goalrl.train(
        Points(envs),
        algo="sac",
        steps=10**9,
        updates_per_step=1 / (UPDATE_EVERY * envs),
        callback=lambda state: meter.is_done(state.steps),
        **QUIET,
        **settings,
    )
    return meter.result() | {"plans": run.agent.planning}


def peers(threads: int) -> dict[str, Any]:
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.callbacks import ConvertCallback
    from stable_baselines3.common.vec_env import VecEnv

    from benchmarks.peer import HER

    class Adapter(VecEnv):
        """As cheap as can be: infos are made only where an episode ends."""

        def __init__(self, env: Points) -> None:
            self.env, self.no_infos = env, [{}] * env.num_envs
            super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

        def reset(self) -> Any:
            return self.env.reset(seed=0)[0]

        def step_async(self, actions: np.ndarray) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            seen, rewards, _, over, info = self.env.step(self.actions)
            if not over.any():
                return seen, rewards, over, self.no_infos
            lasts = (dict(zip(seen, each, strict=True)) for each in zip(*info["final_obs"].values(), strict=True))
            return seen, rewards, over, [{"terminal_observation": last, "TimeLimit.truncated": True} for last in lasts]

        def env_method(self, name: str, *arguments: Any, **_: Any) -> list[Any]:
            return [getattr(self.env, name)(*arguments)]

        def get_attr(self, name: str, indices: Any = None) -> list[Any]:
            return [getattr(self.env, name)] * self.num_envs

        close = set_attr = env_is_wrapped = lambda *_: None

    torch.set_num_threads(threads)
    meter, network = Meter(ENVS), {"net_arch": [128] * 3}
    settings = {"learning_starts": 60 * ENVS, "train_freq": UPDATE_EVERY, "policy_kwargs": network, **HER}
    model = SAC("MultiInputPolicy", Adapter(Points(ENVS)), **settings)
    model.learn(10**9, callback=ConvertCallback(lambda *_: not meter.is_done(model.num_timesteps)))
    return meter.result()


def push(envs: int, seed: int) -> dict[str, Any]:
    """With the defaults, until 90% of 200 episodes succeed. The seconds leave out evaluation."""
    curve: list[dict[str, float]] = []

    def is_solved(state: Any) -> bool:
        if state.updates // 200 <= len(curve):
            return False
        rate = goalrl.evaluate(
            state.agent.policy_network, Pushers(200), episodes=200, seed=EVALUATION_SEED
        ).success_rate
        curve.append(
            {"steps": state.steps, "updates": state.updates, "seconds": round(state.seconds, 1), "success": rate}
        )
        return rate >= 0.9

    goalrl.train(Pushers(envs), seed=seed, callback=is_solved, **QUIET)
    return curve[-1] | {"curve": [point["success"] for point in curve]}


def from_worker(env: Any, steps: int, **settings: Any) -> dict[str, int]:
    """Without updates. Where the worker is the slower side, the learner's processor time shows what it could take."""
    seen: list[tuple[float, ...]] = []
    goalrl.train(
        env,
        workers=1,
        steps=steps,
        warmup_steps=10**9,
        preset="small",
        callback=lambda state: seen.append((state.steps, time.perf_counter(), time.process_time())),
        **QUIET,
        **settings,
    )
    taken, seconds, busy = np.subtract(seen[-1], seen[len(seen) // 3])
    return {"steps_per_second": round(taken / seconds), "steps_per_learner_second": round(taken / busy)}


PARTS: dict[str, dict[str, Callable[[], object]]] = {
    "intake": {
        "SB3, 1 thread": partial(peers, 1),
        "SB3, 2 threads": partial(peers, 2),
        "goalrl": ours,
        "goalrl, planning": partial(ours, planning=True),
    },
    "scaling": {f"{envs} envs": partial(ours, envs, 750) for envs in (128, 1280)},
    "pushing": {f"{envs} envs, seed {seed}": partial(push, envs, seed) for seed in SEEDS for envs in (1, ENVS)},
    "workers": {
        "64 Python envs": partial(from_worker, "goalrl/PointReach-v0", 60_000, envs=64),
        "a vector env of 64": partial(from_worker, partial(Points, 64), 200_000),
        "a vector env of 1024": partial(from_worker, partial(Points, ENVS), 1_000_000),
    },
}


def main() -> None:
    stored = RESULTS / "many_envs.json"
    summary = json.loads(stored.read_text())["summary"] if stored.exists() else {}
    for part in sys.argv[1:] or PARTS:
        summary[part] = dict(zip(PARTS[part], in_processes(PARTS[part].values()), strict=True))
        write("many_envs", summary)


if __name__ == "__main__":
    main()
