"""`get_weights`, `set_weights` and `load`."""

import numpy as np
import pytest

from goalrl.errors import UsageError
from tests.agents.parts import SMALL, assert_close, played_batch, small_agent


def shifted(weights):
    return {part: {name: array + 0.01 for name, array in arrays.items()} for part, arrays in weights.items()}


@pytest.mark.parametrize("name", SMALL)
def test_weights_read_back_as_they_were_set(backend_name, name):
    agent = small_agent(name, backend_name)
    before = agent.get_weights()
    assert list(before) == ["policy_weights"] + ([] if name in ("dqn", "dqfd") else ["value_function_weights"])
    after = shifted(before)

    agent.set_weights(after["policy_weights"])
    assert_close(agent.get_weights(), before | {"policy_weights": after["policy_weights"]})
    agent.set_weights(**after)
    assert_close(agent.get_weights(), after)


def test_the_trained_copy_and_the_targets_follow_set_weights(backend_name):
    agent = small_agent("td3", backend_name, averaging_rate=0.5)
    agent.set_weights(**small_agent("td3", "torch").get_weights())
    weights = {name: network.read_weights() for name, network in agent.networks.items()}
    for copy, original in {"actor": "policy", "target_actor": "policy", "target_critic_1": "critic_1"}.items():
        assert_close(weights[copy], weights[original])


@pytest.mark.parametrize("name", ["td3", "ppo"])
def test_weights_that_do_not_fit_are_refused_and_change_nothing(backend_name, name):
    agent = small_agent(name, backend_name)
    before = agent.save()
    policy, critics = shifted(agent.get_weights()).values()
    last = list(critics)[-1]
    for arguments, cause in [
        ((policy | {"tail.bias": np.zeros(1)}, critics), "tail.bias"),
        (({key: array for key, array in policy.items() if key != "head.bias"}, critics), "Missing.*head.bias"),
        ((policy | {"head.bias": np.zeros(9)}, critics), r"head.bias.*shape.*\(9,\)"),
        ((list(policy.values()), critics), "dict"),
        ((policy, critics | {last: np.zeros(9)}), r"shape.*\(9,\)"),
        ((policy, critics | {last: critics[last] * np.nan}), "finite"),
        ((policy, critics | {"judge/head.bias": np.zeros(1)}), "judge"),
        ((policy, critics | {last: np.full(critics[last].shape, 1e39)}), "float32"),
        ((policy | {"head.bias": [[0], [0, 0]]}, critics), "head.bias.*different shapes"),
        ((policy | {0: np.zeros(1), "tail": np.zeros(1)}, critics), "Unexpected"),
        ((policy, {0: np.zeros(1)}), "0 belongs to none"),
        ((policy, {}), "Missing"),
    ]:
        with pytest.raises(UsageError, match=cause):
            agent.set_weights(*arguments)
        assert_close(agent.save(), before)


def test_dqn_takes_no_value_function_weights(backend_name):
    agent = small_agent("dqn", backend_name)
    before = agent.get_weights()
    with pytest.raises(UsageError, match="value_function_weights"):
        agent.set_weights(shifted(before)["policy_weights"], before["policy_weights"])
    assert_close(agent.get_weights(), before)


def test_the_state_of_another_agent_is_refused(backend_name):
    agent = small_agent("td3", backend_name)
    before = agent.save()
    with pytest.raises(UsageError, match="SAC"):
        agent.load(small_agent("sac", "torch").save())
    with pytest.raises(UsageError, match="shape"):
        agent.load(small_agent("td3", "torch", hidden_sizes=(6,)).save())
    assert_close(agent.save(), before)


def test_a_weight_that_was_frozen_before_the_agent_was_built_stays():
    policy = small_agent("ddpg", "torch").policy_network.sibling()
    policy.head.weight.requires_grad_(False)
    before = policy.read_weights()
    agent = small_agent("ddpg", "torch", policy=policy)
    agent.train(None, played_batch(agent, seed=0))
    assert [name for name, array in policy.read_weights().items() if (array == before[name]).all()] == ["head.weight"]
