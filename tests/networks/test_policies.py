import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from goalrl.envs import DummyDictEnv, GymEnv, RandomEnv
from goalrl.spaces import Box, Dict, Discrete, Image, MultiBinary, MultiDiscrete, Tuple
from goalrl.spec import EnvSpec
from tests.networks.examples import BOUNDS, CHOICES, GOALS, POLICIES, build, samples, scramble, sequences

RECURRENT = ["GaussianGRUPolicy", "CategoricalGRUPolicy", "CategoricalLSTMPolicy"]


@pytest.mark.parametrize("name", POLICIES)
def test_actions_have_the_shape_and_dtype_of_the_space_and_lie_in_it(backend, name):
    policy = build(backend, name)
    space, (observation,) = policy.env_spec.action_space, samples(policy.env_spec.observation_space, 1)
    for index in range(20):
        action, info = policy.get_action(observation, deterministic=index == 0)
        assert (action.shape, action.dtype) == (space.shape, space.dtype)
        assert space.contains(action)
        assert all(value.dtype == np.float32 and value.ndim == 1 for value in info.values())


def test_every_form_of_a_batch_gives_the_same_actions(backend):
    policy, listed = build(backend, "ContinuousMLPPolicy"), samples(GOALS, 6)
    expected, _ = policy.get_actions(listed)
    stacked = {key: np.stack([one[key] for one in listed]) for key in reversed(list(GOALS))}
    flat = GOALS.flatten_n(listed)
    for form in np.array(listed), stacked, flat, list(flat), flat.astype(np.float64):
        assert_array_equal(policy.get_actions(form)[0], expected)
    for one in listed[0], flat[0]:
        assert_allclose(policy.get_action(one)[0], expected[0], atol=1e-5)
    timed = {key: column.reshape(2, 3, -1) for key, column in stacked.items()}
    for form in timed, flat.reshape(2, 3, -1), np.array(listed).reshape(2, 3):
        assert_allclose(policy.get_actions(form)[0], expected.reshape(2, 3, 2), atol=1e-5)


@pytest.mark.parametrize("kind", ["box", "image", "discrete"])
def test_dummy_dict_observations_work_as_dicts_and_flat(backend, kind):
    env = GymEnv(DummyDictEnv(obs_space_type=kind))
    policy, (observation, _) = backend.ContinuousMLPPolicy(env_spec=env.spec, hidden_sizes=[4]), env.reset()
    action, _ = policy.get_action(observation)
    assert_array_equal(policy.get_action(env.observation_space.flatten(observation))[0], action)
    env.step(action)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_sizes": (3,), "hidden_channels": (3,)},
        {"filters": ((3, (3, 3)),), "strides": (1,), "padding": "SAME"},
    ],
)
def test_cnn_policies_take_an_env_and_either_form_of_filters(backend, options):
    env = GymEnv(RandomEnv(Image((6, 6, 1)), CHOICES))
    policy, (observation, _) = backend.CategoricalCNNPolicy(env=env, hidden_sizes=(4,), **options), env.reset()
    weights = policy.read_weights()
    assert weights["image_0_0.weight"].shape == (3, 1, 3, 3)
    assert weights["hidden_0.weight"].shape == (4, 3 * (36 if "padding" in options else 16))
    assert_array_equal(policy.get_action(observation)[1]["prob"], policy.get_action(observation.ravel())[1]["prob"])


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("CategoricalMLPPolicy", Dict(turn=Discrete(3, start=-1), keys=MultiBinary(2), dial=MultiDiscrete([2, 4]))),
        ("GaussianMLPPolicy", Tuple([Box(-1, 2, (2, 2), np.float64), Box(0, 3, (1,), np.int32), Box(1, 1, (1,))])),
    ],
)
def test_structured_actions(backend, name, space):
    policy = getattr(backend, name)(EnvSpec(GOALS, space), hidden_sizes=())
    observations = samples(GOALS, 1)
    actions = [policy.get_action(observations[0])[0] for _ in range(20)]
    assert all(map(space.contains, actions))
    assert len(np.unique(space.flatten_n(actions), axis=0)) > 10
    assert np.isfinite(policy.log_likelihood(observations, actions[:1])).all()


def test_asymmetric_bounds_are_reached(backend):
    policy = backend.ContinuousMLPPolicy(EnvSpec(Box(-1, 1, (1,)), BOUNDS), hidden_sizes=(), output_w_init="ones")
    actions, _ = policy.get_actions([[-20], [0], [np.arctanh(0.5)], [20]])
    assert_allclose(actions, [[0, -3], [5, -2], [7.5, -1.5], [10, -1]], atol=1e-5)


def test_initialisers_and_nonlinearities_may_be_the_frameworks_own(backend, backend_name):
    if backend_name == "torch":
        import torch

        own = [(torch.nn.init.ones_, torch.tanh), (torch.nn.init.ones_, torch.nn.Tanh)]
    else:
        import keras
        import tensorflow as tf

        own = [(tf.ones_initializer(), tf.nn.tanh), (keras.initializers.Ones, keras.layers.Activation("tanh"))]
    for ones, nonlinearity in [*own, ("ones", "tanh"), ("ones", None)]:
        options = {"hidden_w_init": ones, "output_w_init": ones, "hidden_nonlinearity": nonlinearity}
        policy = backend.GaussianMLPPolicy(EnvSpec(Box(-1, 1, (2,)), Box(-1, 1, (1,))), hidden_sizes=(3,), **options)
        assert_allclose(policy.get_action([0.5, 1])[1]["mean"], 3 * (np.tanh(1.5) if nonlinearity else 1.5), rtol=1e-6)


def test_gaussian_matches_scipy_in_the_envs_units(backend):
    policy, observations, actions = build(backend, "GaussianMLPPolicy"), samples(GOALS, 3), samples(BOUNDS, 3)
    mode, info = policy.get_actions(observations, deterministic=True)
    reference = stats.norm(info["mean"], np.exp(info["log_std"]))
    assert_allclose(mode, info["mean"].clip(BOUNDS.low, BOUNDS.high), atol=1e-6)
    assert_allclose(policy.log_likelihood(observations, actions), reference.logpdf(actions).sum(1), rtol=1e-5)
    assert_allclose(policy.entropy(observations), reference.entropy().sum(1), rtol=1e-5)


def test_beta_is_softplus_plus_one_and_scaled_to_the_bounds(backend):
    policy, observations, actions = build(backend, "BetaMLPPolicy"), samples(GOALS, 3), samples(BOUNDS, 3)
    raw = backend.runtime.read(policy(GOALS.flatten_n(observations)))
    alpha, beta = np.split(np.logaddexp(raw, 0) + 1, 2, axis=1)
    reference = stats.beta(alpha, beta, loc=BOUNDS.low, scale=BOUNDS.high - BOUNDS.low)
    assert_allclose(policy.log_likelihood(observations, actions), reference.logpdf(actions).sum(1), rtol=1e-5)
    assert_allclose(policy.entropy(observations), reference.entropy().sum(1), rtol=1e-5)
    drawn, info = policy.get_actions(observations * 1000)
    assert_allclose([info["alpha"][:3], info["beta"][:3]], [alpha, beta], rtol=1e-5)
    assert (abs(drawn.reshape(1000, 3, 2).mean(0) - reference.mean()) < 0.1 * reference.std()).all()


def test_categorical_matches_scipy(backend):
    policy, observations = build(backend, "CategoricalMLPPolicy"), samples(GOALS, 3)
    mode, info = policy.get_actions(observations, deterministic=True)
    assert_array_equal(mode, 1 + info["prob"].argmax(1))
    assert_allclose(policy.log_likelihood(observations, [1, 2, 3]), np.log(info["prob"].diagonal()), rtol=1e-5)
    assert_allclose(policy.entropy(observations), stats.entropy(info["prob"], axis=1), rtol=1e-5)


def test_the_argmax_policy_takes_the_best_action(backend):
    policy, observations = build(backend, "DiscreteQFArgmaxPolicy"), samples(GOALS, 8)
    assert_array_equal(policy.get_actions(observations)[0], 1 + policy.qf.get_qval(observations).argmax(1))


def test_observation_keys_narrow_a_policy(backend):
    spec, keys = EnvSpec(GOALS, BOUNDS), ("observation", "desired_goal")
    policy = scramble(backend.ContinuousMLPPolicy(spec, hidden_sizes=(), observation_keys=keys))
    first, second = samples(GOALS, 2)
    actions, _ = policy.get_actions([first, *({**first, key: second[key]} for key in ("achieved_goal", *keys))])
    assert [np.allclose(actions[0], action) for action in actions[1:]] == [True, False, False]


def test_recurrent_state_is_kept_and_cleared(backend):
    policy, observations = build(backend, "CategoricalLSTMPolicy"), samples(GOALS, 2)

    def step(count=2):
        return policy.get_actions(observations[:count], deterministic=True)[1]["prob"]

    first, second, third = step(), step(), step()
    assert abs(first - second).min() > 1e-5
    policy.reset()
    assert_array_equal([step(), step()], [first, second])
    policy.reset(do_resets=[True, False])
    assert_array_equal(step(), [first[0], third[1]])
    assert_allclose(step(1), first[:1], atol=1e-6)
    assert_array_equal(step(), first)


@pytest.mark.parametrize("name", RECURRENT)
def test_stepping_equals_one_call_on_the_sequence(backend, name):
    policy, observations = build(backend, name), sequences(GOALS, 2, 3)
    steps = [policy.get_actions(observations[:, t], deterministic=True) for t in range(3)]
    actions = np.stack([action for action, _ in steps], axis=1)
    info = {key: np.stack([info[key] for _, info in steps], axis=1) for key in steps[0][1]}
    if "prob" in info:
        expected = np.log(info["prob"].max(-1))
    else:
        expected = stats.norm(info["mean"], np.exp(info["log_std"])).logpdf(actions).sum(-1)
    assert_allclose(policy.log_likelihood(observations, actions), expected, atol=1e-5)
    policy.reset()
    assert_array_equal(policy.get_actions(observations, deterministic=True)[0], actions)


def test_a_reset_inside_a_sequence_clears_the_state_and_the_previous_action(backend):
    policy = build(backend, "CategoricalGRUPolicy")
    columns = {key: np.tile(value, (1, 3, 1)) for key, value in samples(GOALS, 1)[0].items()}
    columns |= {"action": np.array([[1, 2, 3]]), "is_first": np.array([[True, False, True]])}
    (outputs,) = backend.runtime.read(policy.outputs(*policy.feed(columns)))
    assert_allclose(outputs[2], outputs[0], atol=1e-6)
    assert not np.allclose(outputs[1], outputs[0], atol=1e-3)
