"""Small logs of a point on a plane, in each form that a dataset can take."""

import warnings

import gymnasium
import minari
import numpy as np
from gymnasium.spaces import Box, Dict
from minari.data_collector import EpisodeBuffer

from goalrl import trees
from goalrl.replay.datasets.buffer import DatasetBuffer
from goalrl.replay.datasets.opening import open_recording
from goalrl.replay.datasets.recording import with_goals
from goalrl.spec import EnvSpec

PLANE, MOVES = Box(-np.inf, np.inf, (2,), np.float32), Box(-1, 1, (2,), np.float32)
KEYS = ("achieved_goal", "desired_goal", "observation")
TINY = {"updates": 4, "hidden_sizes": (4,), "batch_size": 8, "progress": False, "fused": False, "backend": "torch"}


def near(achieved, desired, info=None):
    return (np.linalg.norm(achieved - desired, axis=-1) < 0.15) - 1.0


class Plane(gymnasium.Env):
    """In OGBench's form."""

    observation_space, action_space = PLANE, MOVES

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.steps = 0
        return self.place.copy(), {"goal": self.goal}

    def step(self, action):
        self.place, self.steps = self.place + 0.3 * action, self.steps + 1
        success = not near(self.place, self.goal)
        return self.place.copy(), float(success), success, self.steps == 10, {"success": success}


def walks(episodes=4, steps=6, goals=False):
    """Each episode's observations, one more than its steps, and its actions."""
    generator = np.random.default_rng(0)
    for _ in range(episodes):
        actions = generator.uniform(-1, 1, (steps, 2)).astype(np.float32)
        places = np.cumsum([generator.uniform(-1, 1, 2), *0.3 * actions], axis=0, dtype=np.float32)
        goal = places[[3]].repeat(steps + 1, axis=0)
        yield dict(zip(KEYS, (places, goal, places.copy()), strict=True)) if goals else places, actions


def rewards(seen):
    return near(seen["achieved_goal"], seen["desired_goal"])[1:] if isinstance(seen, dict) else np.ones(len(seen) - 1)


def as_paths(episodes):
    return [
        {
            "observations": trees.map_leaves(lambda rows: rows[:-1].copy(), seen),
            "next_observations": trees.map_leaves(lambda rows: rows[1:].copy(), seen),
            "actions": actions,
            "rewards": rewards(seen),
            "terminals": np.zeros(len(actions), bool),
        }
        for seen, actions in episodes
    ]


def as_arrays(episodes):
    parts = []
    for seen, actions in episodes:
        named = {f"observations/{key}": seen[key] for key in seen} if isinstance(seen, dict) else {"observations": seen}
        last = np.arange(len(actions) + 1) == len(actions)
        steps = {"actions": np.concatenate([actions, actions[-1:]]), "rewards": np.append(rewards(seen), 0)}
        parts.append(named | steps | {"terminals": last})
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def as_file(episodes, folder):
    np.savez_compressed(folder / "log.npz", **as_arrays(episodes))
    return folder / "log.npz"


def as_minari(episodes, name="plane-v0", ended=(), flagged=True, **more):
    episodes = list(episodes)
    buffers = [
        EpisodeBuffer(
            observations=seen,
            actions=actions,
            rewards=list(rewards(seen)),
            terminations=[step in ended for step in range(len(actions))],
            truncations=[False] * len(actions),
            infos={"success": np.append(False, rewards(seen) == 0)} if flagged else None,
        )
        for seen, actions in episodes
    ]
    space = Dict(dict.fromkeys(KEYS, PLANE)) if isinstance(episodes[0][0], dict) else PLANE
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return minari.create_dataset_from_buffers(
            name, buffers, **{"observation_space": space, "action_space": MOVES} | more
        )


def loaded(source, columns=None, reward_fn=None):
    """The buffer that a run without an env would learn from."""
    recording = open_recording(source, columns)
    own = recording.spec()
    spec = EnvSpec(with_goals(own.observation_space), own.action_space)
    return DatasetBuffer.of(recording, spec, reward_fn, replay_k=4)


def assert_holds(buffer, episodes, arrives=False):
    """Unless the log says where each episode `arrives`, its last action is of no use."""
    stored = [(path["next_observations"]["achieved_goal"], path["actions"]) for path in buffer.paths()]
    stop = None if arrives else -1
    np.testing.assert_equal(stored, [(seen[1:stop], actions[:stop]) for seen, actions in episodes])
