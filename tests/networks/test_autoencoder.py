import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from goalrl.envs import GymEnv, LatentGoalWrapper
from goalrl.errors import UsageError
from goalrl.spaces import Box
from goalrl.spec import EnvSpec
from tests.networks.examples import CHOICES, CONTINUOUS, IMAGE, build, samples


def test_encode_gives_mean_deviation_and_a_sample_and_decode_goes_back(backend):
    autoencoder = build(backend, "VariationalAutoEncoder")
    mean, std, sample = autoencoder.encode(samples(IMAGE, 1) * 500)
    assert mean.shape == std.shape == sample.shape == (500, 2)
    noise = (sample - mean) / std
    assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.1)
    assert all(map(IMAGE.contains, autoencoder.decode(sample[:3])))


def test_it_learns_vectors_far_from_zero(backend):
    points = 1000 + np.linspace(-1, 1, 50)[:, None] * [1, -2, 3]
    spec = EnvSpec(Box(0, 2000, (3,)), CHOICES)
    autoencoder = backend.VariationalAutoEncoder(spec, hidden_sizes=(16,), latent_dim=1)
    autoencoder.fit(points, updates=200, learning_rate=1e-2)
    assert abs(autoencoder.decode(autoencoder.encode(points)[0]) - points).mean() < 0.15


def test_it_learns_image_goals_and_replaces_them_with_codes(backend):
    env = GymEnv(gymnasium.make("goalrl/PointReach-v0", images=True, image_size=8))
    images = np.stack([env.reset(seed=seed)[0]["achieved_goal"] for seed in range(32)])
    autoencoder = backend.VariationalAutoEncoder(env.spec, hidden_sizes=(32,), latent_dim=3)
    losses = autoencoder.fit(images, updates=150, batch_size=16, learning_rate=5e-3)
    assert losses[-10:].mean() < 0.5 * losses[:10].mean()
    wrapped = LatentGoalWrapper(env, autoencoder)
    observation, info = wrapped.reset(seed=0)
    assert wrapped.observation_space.contains(observation)
    assert_allclose(observation["desired_goal"], autoencoder.encode([info["original_desired_goal"]])[0][0], atol=1e-5)


def test_bad_input(backend):
    autoencoder = build(backend, "VariationalAutoEncoder")
    for call, message in [
        (lambda: backend.VariationalAutoEncoder(EnvSpec(CHOICES, CHOICES)), "needs Image or Box"),
        (lambda: backend.VariationalAutoEncoder(IMAGE), "takes an EnvSpec"),
        (lambda: backend.VariationalAutoEncoder(CONTINUOUS, embedding_dim=2), "Leave embedding_dim out"),
        (lambda: autoencoder.decode(np.zeros((1, 3))), r"shape \(n, 2\)"),
        (lambda: autoencoder.fit(samples(IMAGE, 1), batch_size=0), "batch_size must be"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
