"""Losses against numbers worked by hand, with linear networks on a state `s`, a goal `g` and an action `a`.

Each window steps from s = 1 to s = 2. The discount is 0.5, and the learning rate 0.
"""

from math import atanh, exp, log, tanh

import numpy as np
from pytest import approx

from goalrl.agents import CRL, GCBC, GCIQL
from goalrl.goals.strategies import geometric
from goalrl.spaces import Box, Dict, Discrete
from goalrl.spec import EnvSpec
from tests.agents.parts import gradients
from tests.agents.test_losses import close, linear, set_heads, train, windows

SEEN = Dict(achieved_goal=Box(-10, 10, (1,)), desired_goal=Box(-10, 10, (1,)))
CONTINUOUS, DISCRETE = EnvSpec(SEEN, Box(-1, 1, (1,))), EnvSpec(SEEN, Discrete(2))


def steps(action, name, goals, rewards=(-1, -1)):
    """Two windows whose own goal is 5, with these goals and rewards under the `name`."""
    batch = windows("F.", "F.", action=action, rewards=(-1,))
    batch |= {"achieved_goal": batch.pop("observation"), "desired_goal": np.full((2, 2, 1), 5.0)}
    batch[f"goals/{name}/desired_goal"] = np.broadcast_to(np.reshape(goals, (-1, 1, 1)), (2, 2, 1))
    return batch | {f"goals/{name}/reward": np.array([[0, reward] for reward in rewards], np.float32)}


def test_gcbc(backend_name):
    agent = linear(GCBC, CONTINUOUS, backend_name, relative_goal=False)
    set_heads(agent, policy=[0, atanh(0.5) / 3, 0])
    assert train(agent, steps([0.25, -0.5], "actor", 3.0)).actor_loss == close((0.25**2 + 1) / 2)
    agent = linear(GCBC, DISCRETE, backend_name, relative_goal=False)
    set_heads(agent, policy=[[0, 0, 0], [0, log(3) / 3, 0]])
    assert train(agent, steps([0, 1], "actor", 3.0)).actor_loss == close(-(log(0.25) + log(0.75)) / 2)


def test_gciql(backend_name):
    settings = {"expectile": 0.9, "cloning": 0.3, "advantage_weight": 1, "critics": 2}
    agent = linear(GCIQL, CONTINUOUS, backend_name, relative_goal=False, **settings)
    critics = {"critic_0": [0, 0, 2, -4], "critic_1": [0, 0, 2, -3]}
    targets = {"target_critic_0": [0, 0, 2, -4], "target_critic_1": [0, 0, 0, -3.5]}
    set_heads(agent, policy=[0, 0, 0], value=[1, -1, 0], **critics, **targets)
    result = train(agent, steps([0.5, -0.5], "actor", 3.0, rewards=(-1, 0)))
    # The lowest targets are -3.5 and -5, and the value is -4.
    assert result.value_loss == close((0.9 * 0.5**2 + 0.1 * 1**2) / 2)
    # The target is -1 + 0.5 * -3. The critics give -3 and -5, and -2 and -4.
    assert result.critic_loss == close((0.5**2 + 2.5**2 + 0.5**2 + 1.5**2) / 2)
    # The actor gives 0, worth -4 and rising by 2. Under its goal the advantages are 0.5 and 1.5, and the errors 0.25.
    assert (result.actor_loss, result.cloning_error) == close((0.3 + 1, 0.25))
    assert gradients(agent)["actor"]["head.bias"] == approx([0.3 * tanh(0.5) / 0.25 - 2 / 4], abs=1e-4)


def test_crl(backend_name):
    agent = linear(CRL, CONTINUOUS, backend_name, relative_goal=False, code_size=4, cloning=0.1)
    set_heads(agent, policy=[0, 0, 0], start=[[0.5, 1, 0]] * 4, end=[[1, 0]] * 4)
    result = train(agent, steps([0.5, -0.5], "later", [1.0, -3.0]))
    # The logits are (s + 2a) g: 2 and -6 for the first window, and 0 and 0 for the second.
    assert result.critic_loss == close((log(1 + exp(-2)) + log(1 + exp(-6)) + 2 * log(2)) / 4)
    # The actor gives 0, worth 1 and -3, whose mean size is 2.
    assert result.actor_loss == close(0.1 * 0.25 + 1 / 2)
    assert gradients(agent)["actor"]["head.bias"] == approx([1], abs=1e-4)


def test_geometric_goals_fall_off_within_the_episode():
    chosen = geometric(0.5)(np.full(70_000, 2), np.full(70_000, 5), np.random.default_rng(0))
    assert np.bincount(chosen) / 10_000 == approx([0, 0, 0, 4, 2, 1], abs=0.05)
