"""One of each thing that goalrl stores, and what shows that it came back whole. It runs on any release's library."""

import importlib

import gymnasium
import numpy as np

import goalrl
from goalrl import agents, envs, replay, spaces
from tests.pictures import scenes
from tests.stored import own

POINT, MAZE, COLLECTED = "goalrl/PointReach-v0", "goalrl/Maze-v0", "lab/points-v0"
SMALL = {"hidden_sizes": (3,), "batch_size": 4, "progress": False, "eval_every": None}
_POINT = {"env": POINT, "steps": 30, "warmup_steps": 10}
_MAZE = {"env": MAZE, "env_kwargs": {"rooms": 4}, "planning": True, "steps": 230, "warmup_steps": 220}
_BITS = {"env": "goalrl/BitFlip-v0", "env_kwargs": {"n_bits": 3}, "steps": 30, "warmup_steps": 10}


def own_agents():
    return importlib.import_module("tests.stored.own_agents")


def walks(width=2, episodes=8):
    moves = np.random.default_rng(0).uniform(-1, 1, (episodes, 31, width)).astype(np.float32)
    ends = np.arange(30) == 29
    return [
        {"observations": places[:-1], "next_observations": places[1:], "actions": actions[1:], "terminals": ends}
        for actions, places in zip(moves, 0.1 * moves.cumsum(axis=1), strict=True)
    ]


def given_policy():
    return importlib.import_module("goalrl.torch").ContinuousMLPPolicy(envs.GymEnv(POINT).spec, hidden_sizes=(5, 2))


RUNS = {
    "auxiliary_heads": _POINT | {"eval_every": 20, "eval_episodes": 1},
    "auxiliary_heads_tf": _POINT | {"algo": "td3", "backend": "tf"},
    "graph": _MAZE,
    "graph_tf": _MAZE | {"backend": "tf"},
    "graph_of_codes": {"updates": 5, "planning": True},
    "sac": _POINT | {"algo": "sac", "prioritized": True, "envs": 2},
    "images": _POINT | {"env_kwargs": {"images": True, "image_size": 8}, "steps": 8},
    "pictures": {"steps": 30, "warmup_steps": 10},
    "privileged": {"steps": 30, "warmup_steps": 10, "privileged_keys": ("achieved_goal", "side")},
    "parts": {"steps": 1610, "warmup_steps": 1600},
    "equal_goals": {"steps": 35, "warmup_steps": 30, "max_episode_length": 10},
    "no_goals": {"env": "CartPole-v1", "steps": 30, "warmup_steps": 10},
    "recurrent": _POINT | {"algo": "recurrent_td3", "hidden_dim": 2, "sequence_length": 2},
    "ppo": {"env": POINT, "algo": "ppo", "steps": 20, "rollouts": 1, "rollout_length": 8, "epochs": 1},
    "dataset": {"dataset": COLLECTED, "updates": 5},
    "dataset_gcbc": {"algo": "gcbc", "updates": 5},
    "dataset_crl": {"algo": "crl", "dataset": COLLECTED, "updates": 5},
    "dataset_guided_bc": {"algo": "guided_bc", "dataset": COLLECTED, "updates": 5, "modes": 2},
    "play": {"updates": 5, "modes": 2},
    "falls": {"planning": True, "warmup_steps": 840, "steps": 860},
    "realtime": _POINT | {"realtime": True, "warmup_steps": 100},
    "given_policy": _POINT,
    "own_explorer": _POINT,
    "own_algorithm": _POINT,
    "practice": _POINT | {"practice": 0.5},
    "rarity_limit": _POINT | {"rarity_limit": 10.0},
    "large": _POINT | {"preset": "large"},
    "overlap": _BITS | {"overlap": True},
}
CODE = {
    "graph_of_codes": lambda: {"dataset": walks(width=6)},
    "dataset_gcbc": lambda: {"dataset": walks()},
    "play": lambda: {"dataset": importlib.import_module("tests.datasets.tables").play(2, 8)},
    "falls": lambda: {"env": importlib.import_module("tests.agents.walker").Walker},
    "pictures": lambda: {"env": scenes.Table},
    "privileged": lambda: {"env": importlib.import_module("tests.agents.cameras").Spot},
    "parts": lambda: {"env": importlib.import_module("benchmarks.pucks").Pucks},
    "equal_goals": lambda: {"env": importlib.import_module("benchmarks.tasks").TASKS["angles"]},
    "given_policy": lambda: {"policy": given_policy()},
    "own_explorer": lambda: {"explorers": own_agents().with_push},
    "own_algorithm": lambda: {"algo": own_agents().Cloning},
}
"""What a run was given that its folder does not hold."""
PICKLED = {
    **dict.fromkeys(("auxiliary_heads", "auxiliary_heads_tf", "own_explorer", "own_algorithm", "practice"), ("agent",)),
    **dict.fromkeys(("graph", "graph_of_codes", "pictures"), ("agent", "policy", "replay")),
    **dict.fromkeys(("graph_tf", "recurrent", "images", "privileged", "parts", "equal_goals"), ("policy",)),
    **dict.fromkeys(("play", "falls"), ("agent", "policy")),
    "rarity_limit": ("replay",),
    "ppo": ("agent",),
}
"""The parts of runs that are also pickled."""


def code_of(name):
    return CODE.get(name, dict)()


def played(buffer):
    env = envs.GymEnv(POINT)
    for seed in range(2):
        before, steps = env.reset(seed=seed)[0], []
        for action in np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2):
            step = env.step(action)
            steps.append((before, before := step.observation, action, step.reward, False))
        keys = ("observations", "next_observations", "actions", "rewards", "terminals")
        buffer.add_path(dict(zip(keys, map(list, zip(*steps, strict=True)), strict=True)))
    return buffer


def rows_in(buffer):
    for step in range(7):
        buffer.add({"place": np.float32(step), "is_first": step == 0, "is_last": False})
    return buffer


def hindsight(kind, **options):
    env = envs.GymEnv(POINT)
    return played(kind(env.spec, 50, 2, env.compute_reward, **options))


def begun(env):
    env.reset(seed=1)
    return env


def nested_space():
    leaves = [spaces.Box(-1, 2, (2,)), spaces.Image((2, 2, 1)), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]
    return spaces.Dict([("z", spaces.Tuple(leaves)), ("a", spaces.Discrete(3))])


def nested_spec():
    return goalrl.EnvSpec(nested_space(), spaces.Box(-2, 2, (1,)), 7)


def network(backend, name, **options):
    return getattr(importlib.import_module(f"goalrl.{backend}"), name)(envs.GymEnv(POINT).spec, **options)


OBJECTS = {
    "space": nested_space,
    "spec": nested_spec,
    "gym_env": lambda: begun(envs.GymEnv(POINT)),
    **{
        name: lambda name=name: begun(gymnasium.make(f"goalrl/{name}-v0"))
        for name in ("Bandit", "BitFlip", "GridWorld", "Maze", "MirrorReach", "PointReach")
    },
    "dummy_env": lambda: begun(envs.DummyDictEnv()),
    "new_goals": lambda: begun(
        envs.GoalWrapper(own.Cart(), achieved_goal=own.place, sample_goal=own.any_place, tolerance=0.5)
    ),
    "own_goals": lambda: begun(
        envs.GoalWrapper(own.Cart(), achieved_goal=slice(0, 2), desired_goal=own.goal_in, reward_fn=own.near)
    ),
    "latent_goals": lambda: begun(envs.LatentGoalWrapper(gymnasium.make(POINT, images=True), own.Brightness())),
    "whole_states": lambda: begun(envs.WholeStateGoals(own.Cart())),
    "ReplayBuffer": lambda: played(replay.ReplayBuffer(envs.GymEnv(POINT).spec, 50, prioritized=True)),
    "PathBuffer": lambda: played(replay.PathBuffer(50, envs.GymEnv(POINT).spec)),
    "HERReplayBuffer": lambda: hindsight(replay.HERReplayBuffer),
    "OnlineHERBuffer": lambda: hindsight(replay.OnlineHERBuffer, focus=0.5),
    "SequenceBuffer": lambda: rows_in(replay.SequenceBuffer(3, 12)),
    "RolloutQueue": lambda: rows_in(replay.RolloutQueue(3)),
    "RingBuffer": lambda: rows_in(replay.RingBuffer(12)),
    "q_function": lambda: network("torch", "ContinuousMLPQFunction", hidden_sizes=(3,)),
    "q_function_tf": lambda: network("tf", "ContinuousMLPQFunction", hidden_sizes=(3,)),
    "untrained_agent": lambda: agents.TQC(envs.GymEnv(POINT).spec, hidden_sizes=(3,), quantiles=3),
}


def draws(space, count=4):
    """Values of a leaf, or of a Dict of them. The space's own `sample` may change with gymnasium."""
    if hasattr(space, "spaces"):
        columns = {key: np.roll(draws(space[key], count), shift, 0) for shift, key in enumerate(space)}
        return [{key: column[row] for key, column in columns.items()} for row in range(count)]
    shares = np.linspace(0, 0.99, count * int(np.prod(space.shape))).reshape(count, *space.shape)
    if hasattr(space, "high"):
        low, high = space.low.clip(-255, 255), space.high.clip(-255, 255)
        return list((low + shares * (high - low)).astype(space.dtype))
    return list((shares * 2 + getattr(space, "start", 0)).astype(space.dtype))


def conduct(thing):
    """What an object holds and does, by aspect, as flat lists of numbers and text."""
    return {name: [each.item() for part in _leaves(tree) for each in np.ravel(part)] for name, tree in _aspects(thing)}


def _aspects(thing):
    if hasattr(thing, "policy_network"):
        yield from _aspects(thing.policy_network)
        yield "updates", thing.updates
        yield "weights", sorted(np.abs(each).sum() for each in _leaves(thing.get_weights()))
        yield "own", [(each.strength, each.calls) for each in getattr(thing, "explorers", ()) if hasattr(each, "calls")]
        if hasattr(thing, "explorers") and type(thing).__name__ not in ("GCBC", "GuidedBC", "RecurrentTD3"):
            space = thing.env_spec.observation_space
            is_coded = "tracking" in getattr(space, "spaces", ())
            yield "values", thing.get_value(draws(thing.policy_network.observation_space if is_coded else space))
    elif hasattr(thing, "get_action"):
        seen = draws(getattr(thing, "observation_space", thing.env_spec.observation_space))
        yield "actions", [_afresh(thing).get_action(each, deterministic=True)[0] for each in seen]
        if hasattr(thing, "waypoint") and isinstance(seen[0], dict):
            yield "waypoints", [_afresh(thing).waypoint(each).ravel()[:6] for each in seen]
    elif hasattr(thing, "get_qval"):
        yield "values", thing.get_qval(*map(draws, (thing.env_spec.observation_space, thing.env_spec.action_space)))
    elif hasattr(thing, "step"):
        yield "steps", [thing.step(action)[:4] for action in draws(thing.action_space, 2)]
        yield "reset", thing.reset()[0]
    elif isinstance(thing, goalrl.EnvSpec):
        yield from _aspects(thing.observation_space)
        yield "rest", [thing.action_space.high, thing.max_episode_length]
    elif isinstance(thing, gymnasium.Space):
        value = {
            "z": (np.array([0.5, 1]), np.full((2, 2, 1), 51, np.uint8), np.array([0, 1]), np.array([1, 2])),
            "a": 1,
        }
        yield "flat", thing.flatten(value)
    elif isinstance(thing, replay.ReplayBuffer):
        yield "size", thing.n_transitions_stored
        if hasattr(thing, "paths"):
            keys = ("observations", "actions", "rewards", "terminals", "next_observations")
            columns = _leaves([[path[key] for key in keys] for path in thing.paths()])
            yield "paths", [np.sum(column, dtype=float) for column in columns]
    elif isinstance(thing, replay.RingBuffer):
        yield "places", thing.get_records(7)["place"]
    else:
        yield "places", thing.sample(1)["place"]


def _afresh(policy):
    policy.reset()
    return policy


def _leaves(tree):
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, list | tuple):
        for part in tree:
            yield from _leaves(part)
    else:
        yield tree
