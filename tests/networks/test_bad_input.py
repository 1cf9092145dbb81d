import re

import numpy as np
import pytest

from goalrl.agents import DDPG, DQN, SAC
from goalrl.envs import DummyDictEnv, GymEnv
from goalrl.errors import UsageError
from goalrl.spaces import Box, Discrete
from goalrl.spec import EnvSpec
from tests.networks.examples import (
    BOUNDS,
    CHOICES,
    CONTINUOUS,
    DISCRETE,
    GOALS,
    NETWORKS,
    SEES_DISCRETE,
    build,
    samples,
    sequences,
)


@pytest.mark.parametrize("name", [name for name in NETWORKS if name.endswith(("Policy", "QFunction"))])
def test_the_wrong_kind_of_action_names_the_class_the_space_and_what_to_use(backend, name):
    spec = NETWORKS[name][0]
    wrong = CHOICES if spec.action_space == BOUNDS else BOUNDS
    extra = [build(backend, "DiscreteMLPQFunction")] if "Argmax" in name else []
    with pytest.raises(ValueError, match=rf"{name} .*{re.escape(str(wrong))}\. Use \w+") as error:
        getattr(backend, name)(EnvSpec(spec.observation_space, wrong), *extra)
    assert re.search(r"Use (\w+)", str(error.value))[1] in backend.__all__


@pytest.mark.parametrize("name", ["CategoricalCNNPolicy", "ContinuousCNNQFunction", "DiscreteCNNQFunction"])
@pytest.mark.parametrize("space", [GOALS, Box(-1, 1, (8, 8, 3)), Discrete(4)])
def test_cnns_need_an_image(backend, name, space):
    with pytest.raises(ValueError, match=rf"{name} .*{re.escape(str(space))}.*Use {name.replace('CNN', 'MLP')}"):
        getattr(backend, name)(EnvSpec(space, NETWORKS[name][0].action_space))


@pytest.mark.parametrize("actions", ["discrete", "box"])
def test_cnn_policies_refuse_a_dict_in_garages_words(backend, actions):
    env = GymEnv(DummyDictEnv(act_space_type=actions))
    with pytest.raises(ValueError, match=re.escape("CNN policies do not support with akro.Dict observation spaces.")):
        backend.CategoricalCNNPolicy(env=env, kernel_sizes=(3,), hidden_channels=(3,))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filters": ((2, (5, 5)), (2, (5, 5)))}, r"image of \(9, 8\) is too small.*Filter 1"),
        ({"filters": ((2, (3, 3)),), "strides": (1, 1)}, "filters and strides must have equal lengths, not 1 and 2"),
        ({"hidden_channels": (2, 2), "kernel_sizes": (3,)}, "hidden_channels and kernel_sizes must have equal"),
        ({"hidden_channels": (2,)}, "both hidden_channels and kernel_sizes"),
        ({"filters": 3}, "filters must be"),
        ({"filters": ((2.5, (3, 3)),)}, "filters must be"),
        ({"filters": (2, (3, 3))}, "filters must be"),
        ({"filters": ((2, (3, 3)),), "strides": 0}, "strides must be"),
        ({"strides": (1,)}, "strides need filters"),
        ({"padding": "full"}, "padding must be one of"),
        ({"hidden_size": (3,)}, "Did you mean 'hidden_sizes'"),
        ({"hidden_sizes": (0,)}, "hidden_sizes must be"),
        ({"hidden_nonlinearity": "rellu"}, "Did you mean 'relu'"),
        ({"hidden_w_init": ["ones"]}, "Unknown initialiser"),
        ({"observation_keys": ("observation",)}, "must pick keys of a Dict"),
        ({"dueling": "no"}, "dueling must be True or False"),
    ],
)
def test_bad_keywords(backend, options, message):
    with pytest.raises(UsageError, match=message):
        backend.DiscreteCNNQFunction(SEES_DISCRETE, **options)


def test_bad_specs(backend):
    for spec, options, message in [
        (DummyDictEnv(), {}, "takes an EnvSpec"),
        (EnvSpec(GOALS, Box(-np.inf, np.inf, (1,))), {}, "unbounded"),
        (CONTINUOUS, {"hidden_sizes": [1e9]}, "from 1 to 65536"),
        (CONTINUOUS, {"hidden_sizes": [60_000, 60_000]}, "over 268,435,456 weights"),
        (CONTINUOUS, {"hidden_sizes": [1] * 65}, "at most 64 layers"),
        (CONTINUOUS, {"observation_keys": ["desired_gaol"]}, "Did you mean 'desired_goal'"),
        (CONTINUOUS, {"quantiles": 0}, "quantiles must be"),
    ]:
        with pytest.raises(UsageError, match=message):
            backend.ContinuousMLPQFunction(spec, **options)
    with pytest.raises(UsageError, match="needs an env"):
        backend.CategoricalCNNPolicy(env="CartPole-v1")


def test_parts_from_different_back_ends(backends):
    torch, tf = backends["torch"], backends["tf"]
    for make in (
        lambda: DDPG(CONTINUOUS, policy=build(torch, "ContinuousMLPPolicy"), qf=tf.ContinuousMLPQFunction(CONTINUOUS)),
        lambda: DQN(DISCRETE, qf=build(torch, "DiscreteMLPQFunction"), backend="tf"),
        lambda: torch.DiscreteQFArgmaxPolicy(DISCRETE, build(tf, "DiscreteMLPQFunction")),
        lambda: torch.ValueFunction(CONTINUOUS, policy=build(tf, "GaussianMLPPolicy")),
        lambda: tf.ValueFunction(CONTINUOUS, hidden_nonlinearity=torch.ops.tanh),
        lambda: torch.ValueFunction(CONTINUOUS, hidden_nonlinearity=tf.ops.tanh),
    ):
        with pytest.raises(ValueError, match="back end"):
            make()


def test_networks_that_do_not_fit_their_agent(backend):
    with pytest.raises(UsageError, match="TanhGaussian, not a ContinuousMLPPolicy"):
        SAC(CONTINUOUS, policy=build(backend, "ContinuousMLPPolicy"))
    with pytest.raises(UsageError, match="this ValueFunction does not"):
        DDPG(CONTINUOUS, qf=build(backend, "ValueFunction"))
    with pytest.raises(UsageError, match="was built for the action_space"):
        DDPG(EnvSpec(GOALS, Box(-1, 1, (2,))), policy=build(backend, "ContinuousMLPPolicy"))
    with pytest.raises(UsageError, match="was built for the action_space"):
        backend.ValueFunction(DISCRETE, policy=build(backend, "GaussianMLPPolicy"))


def test_bad_calls(backend):
    policy, observations = build(backend, "CategoricalGRUPolicy"), samples(GOALS, 2)
    for call, message in [
        (lambda: policy.get_action({"observation": np.zeros(3)}), "'achieved_goal' is missing"),
        (lambda: policy.get_action(np.zeros(6)), "shape"),
        (lambda: policy.get_actions([]), "empty"),
        (lambda: policy.log_likelihood(observations, [1]), "2 observations and 1 actions"),
        (lambda: policy.log_likelihood(observations, [1, 4]), "holds 4, outside"),
        (lambda: policy.log_likelihood(sequences(GOALS, 2, 3), [1, 2]), "batch and time axes"),
        (lambda: policy.entropy(sequences(GOALS, 2, 3)), "need their actions"),
        (lambda: build(backend, "ContinuousMLPPolicy").entropy(observations), "deterministic"),
        (lambda: build(backend, "ContinuousMLPQFunction").get_qval(observations), "needs the actions"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()


def test_bad_weights_change_nothing(backend):
    network = build(backend, "ValueFunction")
    before = network.read_weights()
    moved = {name: array + 1 for name, array in before.items()}
    for change, message in ({"head.bias": [0, 0]}, "shape"), ({"head.bias": [np.nan]}, "finite"), ({"x": 0}, "'x'"):
        with pytest.raises(UsageError, match=message):
            network.write_weights(moved | change)
    np.testing.assert_equal(network.read_weights(), before)
