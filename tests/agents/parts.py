"""Small agents and batches that the tests of the agents share."""

import numpy as np

from goalrl import agents
from goalrl.spaces import Box, Discrete
from goalrl.spec import EnvSpec

QUIET = {"eval_every": None, "progress": False}
GRID = {"env": "goalrl/GridWorld-v0", "env_kwargs": {"world": "2x2"}}
TWO_DEVICES = {"devices": ["cpu:0", "cpu:1"]}
CONTINUOUS = EnvSpec(Box(-10, 10, (3,)), Box(-2, 1, (2,)), 3)
DISCRETE = EnvSpec(Box(-10, 10, (3,)), Discrete(3), 3)

_AT_ONCE = {"target_every": 1}
_ACTOR_AT_ONCE = {**_AT_ONCE, "actor_every": 1}
_ONE_PASS = {"rollout_length": 3, "epochs": 1, "batch_size": 100}
SMALL = {
    "ddpg": (agents.DDPG, CONTINUOUS, _ACTOR_AT_ONCE),
    "td3": (agents.TD3, CONTINUOUS, _ACTOR_AT_ONCE),
    "recurrent_td3": (agents.RecurrentTD3, CONTINUOUS, {**_ACTOR_AT_ONCE, "hidden_dim": 4, "sequence_length": 2}),
    "sac": (agents.SAC, CONTINUOUS, _ACTOR_AT_ONCE),
    "discrete_sac": (agents.SAC, DISCRETE, _ACTOR_AT_ONCE),
    "tqc": (agents.TQC, CONTINUOUS, {**_ACTOR_AT_ONCE, "quantiles": 3, "dropped_quantiles": 1}),
    "dqn": (agents.DQN, DISCRETE, {**_AT_ONCE, "n_step": 2}),
    "dqfd": (agents.DQfD, DISCRETE, {**_AT_ONCE, "n_step": 3}),
    "ppo": (agents.PPO, CONTINUOUS, _ONE_PASS),
    "recurrent_ppo": (agents.PPO, DISCRETE, {**_ONE_PASS, "policy_type": "gru", "hidden_dim": 4}),
    "impala": (agents.IMPALA, DISCRETE, {"rollout_length": 3}),
}
"""Every kind of agent with networks, set so that each `train` is one step of all its optimisers."""


def small_agent(name, backend_name, **changes):
    kind, spec, settings = SMALL[name]
    return kind(spec, backend=backend_name, **{"hidden_sizes": (5,), "precision": "float32", **settings, **changes})


def flags(*windows):
    """Columns from a letter for each row: F is first, L a time limit, T terminal, and a dot none of these."""
    letters = np.array([list(window) for window in windows])
    return {"is_first": letters == "F", "is_last": np.isin(letters, ["L", "T"]), "is_terminal": letters == "T"}


def played_batch(agent, seed, size=6):
    """Windows of noise with the agent's own actions. One ends at a time limit, and one is terminal."""
    generator, length = np.random.default_rng(seed), agent.window
    going = "F" + "." * (length - 1)
    batch = flags(going[:-1] + "L", going[:-1] + "T", *[going] * (size - 2))
    batch["observation"] = generator.normal(size=(size, length, 3)).astype(np.float32)
    batch["reward"] = generator.normal(size=(size, length)).astype(np.float32)
    carry, steps = agent.init_policy(size), []
    for t in range(length):
        carry, actions, extras = agent.policy(carry, {key: column[:, t] for key, column in batch.items()})
        steps.append(actions | extras)
    batch |= {key: np.stack([step[key] for step in steps], axis=1) for key in steps[0]}
    marks = generator.random((size, 1)).repeat(length, axis=1)
    return batch | {"weight": marks + 0.5, "is_demo": marks > 0.5}


def gradients(agent):
    """After one step, Adam's first moment is a tenth of the gradient."""
    saved = agent.save()["optimizers"]
    return {name: {key: 10 * mean for key, mean in state["means"].items()} for name, state in saved.items()}


def assert_close(actual, expected, tolerance=0.0, where=""):
    """Compare nested dicts, whose leaves that are not floats must be equal."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_close(actual[key], expected[key], tolerance, f"{where}/{key}")
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=10 * tolerance, atol=tolerance, err_msg=where)
    else:
        np.testing.assert_equal(actual, expected, err_msg=where)
