import numpy as np
from numpy.testing import assert_allclose

from goalrl.envs import DummyDictEnv, GymEnv
from tests.networks.examples import BOUNDS, CONTINUOUS, DISCRETE, GOALS, build, samples, scramble, sequences


def test_get_qval_takes_dicts_flat_arrays_and_lists(backend):
    env = GymEnv(DummyDictEnv())
    qf = backend.ContinuousMLPQFunction(
        env_spec=env.spec, hidden_sizes=(2,), hidden_nonlinearity=None, hidden_w_init="ones", output_w_init="ones"
    )
    observation, _ = env.reset()
    flat = env.observation_space.flatten(observation)
    for observations in [observation], [flat], flat[None], [flat.tolist()]:
        for actions in [np.array([2.5])], [2.5]:
            assert_allclose(qf.get_qval(observations, actions), np.array([[2 * (flat.sum() + 0.5)]]), rtol=1e-5)
            assert qf.get_qval(observations, actions).shape == (1, 1)


def test_the_goal_is_part_of_the_input_unless_left_out(backend):
    first, second = samples(GOALS, 2)
    observations = [first, *({**first, key: second[key]} for key in ("achieved_goal", "desired_goal"))]
    for keys, unchanged in (None, [False, False]), (("observation", "desired_goal"), [True, False]):
        qf = scramble(backend.ContinuousMLPQFunction(CONTINUOUS, hidden_sizes=(), observation_keys=keys))
        values = qf.get_qval(observations, [[1, -2]] * 3)[:, 0]
        assert np.isclose(values[1:], values[0]).tolist() == unchanged


def test_batch_and_time_axes_are_kept(backend):
    observations = sequences(GOALS, 2, 3)
    flat = observations.reshape(6, -1)
    for name, actions in ("ContinuousMLPQFunction", sequences(BOUNDS, 2, 3)), ("DiscreteMLPQFunction", [[1, 2, 3]] * 2):
        qf = build(backend, name)
        values = qf.get_qval(observations, actions)
        assert values.shape == (2, 3, 1)
        assert_allclose(values.reshape(6, 1), qf.get_qval(flat, np.concatenate(actions)), atol=1e-6)
    assert qf.get_qval(observations).shape == (2, 3, 3)
    assert qf.get_qval(observations[:, :1], [[1], [2]]).shape == (2, 1, 1)
    assert build(backend, "ValueFunction").get_value(observations).shape == (2, 3, 1)
    cnn = build(backend, "DiscreteCNNQFunction")
    assert cnn.get_qval(np.zeros((2, 4, 9, 8, 3), np.uint8)).shape == (2, 4, 3)


def test_a_dueling_q_is_the_value_plus_the_centred_advantage(backend):
    qf = scramble(backend.DiscreteMLPQFunction(DISCRETE, hidden_sizes=(), dueling=True))
    weights, inputs = qf.read_weights(), GOALS.flatten_n(samples(GOALS, 3))
    value, advantage = (inputs @ weights[f"{x}.weight"].T + weights[f"{x}.bias"] for x in ("value_head", "head"))
    expected = value + advantage - advantage.mean(1, keepdims=True)
    assert_allclose(qf.get_qval(inputs), expected, atol=1e-6)
    assert_allclose(qf.get_qval(inputs, [1, 2, 3]), expected.diagonal()[:, None], atol=1e-6)


def test_a_value_function_can_share_a_policys_trunk(backend):
    policy, observations = build(backend, "GaussianMLPPolicy"), samples(GOALS, 3)
    value = backend.ValueFunction(CONTINUOUS, policy=policy)
    assert list(value.read_weights()) == ["head.weight", "head.bias"]
    before = value.get_value(observations)
    policy.write_weights({name: 2 * array for name, array in policy.read_weights().items()})
    assert before.shape == (3, 1)
    assert not np.allclose(value.get_value(observations), before)


def test_a_value_function_on_a_recurrent_trunk_remembers(backend):
    value = scramble(backend.ValueFunction(DISCRETE, policy=build(backend, "CategoricalGRUPolicy")))
    observations = sequences(GOALS, 1, 2)
    together, apart = value.get_value(observations, [[1, 2]])[0], value.get_value(observations[0])
    assert np.isclose(together, apart, atol=1e-5).ravel().tolist() == [True, False]
