"""Weights that cross back ends, pickles, clones and descriptions."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import goalrl
from goalrl.errors import UsageError
from goalrl.networks.coding.arguments import as_columns
from goalrl.networks.description import describe, rebuild
from tests.networks.examples import CONTINUOUS, GOALS, NETWORKS, SEES_DISCRETE, answer, build, samples

FIXTURES = Path(__file__).parents[1] / "fixtures" / "networks"


def test_every_built_in_network_is_covered(backends):
    assert set(backends["torch"].__all__) == set(NETWORKS)


@pytest.mark.parametrize("name", NETWORKS)
def test_weights_cross_back_ends_and_survive_pickling(backends, name):
    source, other = build(backends["torch"], name), build(backends["tf"], name).sibling()
    space = source.env_spec.observation_space
    source.inputs.observe(as_columns(space, samples(space, 20)))
    other.load(source.save())
    back = source.sibling()
    back.write_weights(other.read_weights())
    copies = [pickle.loads(pickle.dumps(network)) for network in (back, other)]
    assert [type(network) for network in copies] == [type(source), type(other)]
    for _ in range(2):  # The second step reads a recurrent policy's state.
        expected = answer(source)
        assert_array_equal(answer(copies[0]), expected)
        assert_allclose(answer(copies[1]), expected, atol=1e-5, rtol=0)


def test_a_seed_gives_the_same_network_and_samples_on_both(backends):
    results = []
    for backend in backends.values():
        goalrl.set_seed(3)
        policy = backend.GaussianMLPPolicy(CONTINUOUS, hidden_sizes=(4,), hidden_w_init="orthogonal")
        results.append(policy.get_actions(samples(GOALS, 3))[0])
    assert_allclose(*results, atol=1e-5)
    weight = policy.read_weights()["hidden_0.weight"]
    assert_allclose(weight @ weight.T, np.eye(4), atol=1e-6)


def test_a_pickle_goes_on_with_the_same_state_and_noise(backend):
    policy, (observation,) = build(backend, "GaussianGRUPolicy"), samples(GOALS, 1)
    policy.get_action(observation)
    twin = pickle.loads(pickle.dumps(policy))
    for _ in range(3):
        assert_array_equal(twin.get_action(observation)[0], policy.get_action(observation)[0])


def test_lambdas_and_shared_trunks_pickle(backend):
    policy = backend.GaussianMLPPolicy(CONTINUOUS, hidden_sizes=(4,), hidden_nonlinearity=lambda x: 2 * x)
    value = backend.ValueFunction(CONTINUOUS, policy=policy)
    new_policy, new_value = pickle.loads(pickle.dumps((policy, value)))
    assert new_value.policy is new_policy
    assert_array_equal(answer(new_value), answer(value))
    assert describe(policy)["arguments"] is None


def test_copies_have_weights_of_their_own(backend):
    qf = build(backend, "DiscreteMLPQFunction")
    weights, copies = qf.read_weights(), [qf.clone(), copy.deepcopy(qf)]
    qf.write_weights({name: array + 1 for name, array in weights.items()})
    for network in copies:
        np.testing.assert_equal(network.read_weights(), weights)
    assert not np.allclose(qf.sibling().read_weights()["head.weight"], qf.sibling().read_weights()["head.weight"])


def test_the_frameworks_see_all_the_weights(backends):
    torch_policy, tf_policy = (build(backend, "GaussianGRUPolicy") for backend in backends.values())
    assert list(torch_policy.state_dict()) == list(torch_policy.read_weights()) == list(tf_policy.read_weights())
    assert len(tf_policy.trainable_variables) == len(torch_policy.state_dict())


def test_a_description_is_json_that_the_other_back_end_builds(backends):
    torch = backends["torch"]
    qf = torch.DiscreteCNNQFunction(SEES_DISCRETE, hidden_channels=np.array([2, 2]), kernel_sizes=3, dueling=True)
    policy = torch.DiscreteQFArgmaxPolicy(SEES_DISCRETE, qf)
    rebuilt = rebuild(json.loads(json.dumps(describe(policy))), SEES_DISCRETE, "tf")
    rebuilt.load(policy.save())
    assert_allclose(answer(rebuilt.qf), answer(qf), atol=1e-5)


def test_a_stored_pickle_still_acts_the_same(backend_name):
    policy = pickle.loads((FIXTURES / f"{backend_name}_policy_v1.pkl").read_bytes())
    assert policy.backend_name == backend_name
    action, _ = policy.get_action(np.linspace(-1, 1, 7), deterministic=True)
    assert_allclose(action, [0.489773, -2.609057], atol=1e-5)


def test_a_newer_pickle_is_refused_by_name(backend):
    restore, (*call, state) = build(backend, "BetaMLPPolicy").__reduce_ex__(5)
    with pytest.raises(UsageError, match=r"BetaMLPPolicy has format version 99.*Upgrade"):
        restore(*call, {**state, "version": 99})
