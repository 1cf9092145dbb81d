"""The cost of a relabelled sample from a full FetchPush buffer, its memory, and whether memory stays flat."""

from typing import Any

import numpy as np
import psutil
from stable_baselines3 import HerReplayBuffer

from benchmarks import peer
from benchmarks.common import seconds_per_call, write
from goalrl.envs import GymEnv
from goalrl.replay import OnlineHERBuffer

ENV, BATCH, LENGTH, EPISODES = "FetchPush-v4", 256, 50, 20
AHEAD = 8
"""The batches that the training loop draws in one call."""


def record(env: GymEnv, seed: int) -> dict[str, Any]:
    """One real episode of random actions. The buffers are filled with a few of these, over and over."""
    observations, actions = [env.reset(seed=seed)[0]], [env.action_space.sample() for _ in range(LENGTH)]
    steps = [env.step(action) for action in actions]
    observations += [step.observation for step in steps]
    return {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": actions,
        "rewards": [step.reward for step in steps],
        "terminals": [False] * LENGTH,
        "infos": [step.info for step in steps],
    }


def fill(buffer: OnlineHERBuffer, paths: list[dict[str, Any]], transitions: int) -> None:
    for index in range(transitions // LENGTH):
        buffer.add_path(paths[index % len(paths)])


def peer_buffer(paths: list[dict[str, Any]], capacity: int) -> HerReplayBuffer:
    env = peer.vector_env(ENV)
    buffer = HerReplayBuffer(capacity, env.observation_space, env.action_space, env, device="cpu", n_sampled_goal=4)
    for index in range(capacity // LENGTH):
        path = paths[index % len(paths)]
        for t in range(LENGTH):
            last = t == LENGTH - 1
            transition = (path[key][t] for key in ("observations", "next_observations", "actions", "rewards"))
            buffer.add(*transition, np.array([last]), [{"TimeLimit.truncated": last}])
    return buffer


def peer_bytes(buffer: HerReplayBuffer) -> int:
    """Its arrays alone, without the dict that it keeps for each transition's info."""
    held = [*vars(buffer).values(), *buffer.observations.values(), *buffer.next_observations.values()]
    return sum(array.nbytes for array in held if isinstance(array, np.ndarray))


def main() -> None:
    env = GymEnv(ENV)
    paths = [record(env, seed) for seed in range(EPISODES)]
    small, large = (OnlineHERBuffer(env.spec, capacity, 4, env.compute_reward) for capacity in (10**5, 10**6))
    resident = []
    for _ in range(3):
        fill(small, paths, 10**5)
        resident.append(round(psutil.Process().memory_info().rss / 1e6, 1))
    fill(large, paths, 10**6)
    theirs = peer_buffer(paths, 10**6)
    buffers = {"ours_100k": small, "ours_1m": large, "peer_1m": theirs}
    costs = {name: seconds_per_call(lambda b=buffer: b.sample(BATCH), 300) for name, buffer in buffers.items()}
    costs["ours_1m_drawn_ahead"] = seconds_per_call(lambda: large.sample(AHEAD * BATCH), 40) / AHEAD
    summary = {
        "sample_ms": {name: round(1000 * cost, 3) for name, cost in costs.items()},
        "times_the_peers_rate": round(costs["peer_1m"] / costs["ours_1m"], 1),
        "times_the_peers_rate_drawn_ahead": round(costs["peer_1m"] / costs["ours_1m_drawn_ahead"], 1),
        "cost_at_1m_over_100k": round(costs["ours_1m"] / costs["ours_100k"], 2),
        "bytes_per_transition": {"ours": round(large.nbytes / 1e6, 1), "peer": round(peer_bytes(theirs) / 1e6, 1)},
        "share_of_the_peers_memory": round(large.nbytes / peer_bytes(theirs), 3),
        "resident_mb_after_each_turn_of_the_100k_buffer": resident,
    }
    write("buffer", summary)


if __name__ == "__main__":
    main()
