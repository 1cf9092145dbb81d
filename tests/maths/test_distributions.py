import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from goalrl.maths import distributions
from tests.maths.tensors import gradients, numbers, tensor

RAW = np.array([[0.3, -1.0, -0.5, 0.2], [1.5, 0.0, 0.4, -2.0]])
ACTION = np.array([[0.5, -0.9], [0.0, 0.25]])
MEAN, STD = RAW[:, :2], np.exp(RAW[:, 2:])
ALPHA, BETA = np.split(np.logaddexp(RAW, 0) + 1, 2, axis=1)


def measure(backend, family, action, raw=RAW, sizes=(1, 1)):
    """The log-density, the entropy and the mode."""
    distribution = family(backend.ops, tensor(backend, raw), sizes)
    results = distribution.log_prob(tensor(backend, action)), distribution.entropy(), distribution.mode()
    return [numbers(backend, result) for result in results]


def test_gaussian(backend):
    log_prob, entropy, mode = measure(backend, distributions.Gaussian, ACTION)
    assert_allclose(log_prob, stats.norm(MEAN, STD).logpdf(ACTION).sum(1), rtol=1e-5)
    assert_allclose(entropy, stats.norm(MEAN, STD).entropy().sum(1), rtol=1e-5)
    assert_allclose(mode, MEAN, rtol=1e-6)


def test_tanh_gaussian(backend):
    log_prob, entropy, mode = measure(backend, distributions.TanhGaussian, ACTION)
    inner = stats.norm(MEAN, STD)
    assert_allclose(log_prob, (inner.logpdf(np.arctanh(ACTION)) - np.log1p(-(ACTION**2))).sum(1), rtol=1e-5)
    grid = np.linspace(-20, 20, 4001)[:, None, None]
    squashing = np.trapezoid(inner.pdf(grid) * -2 * np.log(np.cosh(grid)), grid, axis=0)
    assert_allclose(entropy, (inner.entropy() + squashing).sum(1), atol=1e-4)
    assert_allclose(mode, np.tanh(MEAN), atol=1e-6)


def test_reparameterized_samples_carry_their_density_and_a_gradient(backend):
    def sample(raw):
        action, entropy = distributions.TanhGaussian(backend.ops, raw, (1, 1)).sample(tensor(backend, ACTION))
        return action, -entropy

    action, log_prob = (numbers(backend, part) for part in sample(tensor(backend, RAW)))
    assert_allclose(action, np.tanh(MEAN + STD * ACTION), atol=1e-6)
    assert_allclose(log_prob, measure(backend, distributions.TanhGaussian, action)[0], atol=1e-4)
    assert_allclose(gradients(backend, lambda raw: sample(raw)[0], RAW)[0][:, :2], 1 - action**2, atol=1e-6)
    assert np.isfinite(numbers(backend, sample(tensor(backend, 100 * RAW))[1])).all()


def test_beta(backend):
    log_prob, entropy, mode = measure(backend, distributions.Beta, ACTION)
    reference = stats.beta(ALPHA, BETA, loc=-1, scale=2)
    assert_allclose(log_prob, reference.logpdf(ACTION).sum(1), rtol=1e-5)
    assert_allclose(entropy, reference.entropy().sum(1), rtol=1e-5)
    assert_allclose(mode, 2 * (ALPHA - 1) / (ALPHA + BETA - 2) - 1, atol=1e-6)


@pytest.mark.parametrize("family", [distributions.Beta, distributions.TanhGaussian])
def test_densities_are_finite_on_the_bounds(backend, family):
    assert np.isfinite(measure(backend, family, [[1, -1], [-1, 1]])[0]).all()


def test_categorical_with_two_groups(backend):
    raw = np.array([[0.1, 2.0, -1.0, 0.5, 0.0]])
    first, second = special.softmax(raw[0, :2]), special.softmax(raw[0, 2:])
    log_prob, entropy, mode = measure(backend, distributions.Categorical, [[1, 0, 0, 0, 1]], raw, (2, 3))
    assert_allclose(log_prob, np.log(first[0] * second[2]), rtol=1e-5)
    assert_allclose(entropy, stats.entropy(first) + stats.entropy(second), rtol=1e-5)
    assert mode.tolist() == [[0, 1, 0, 1, 0]]


@pytest.mark.parametrize(
    ("family", "parameters", "cdf"),
    [
        (distributions.Gaussian, {"mean": 0.5, "log_std": -1.0}, stats.norm(0.5, np.exp(-1)).cdf),
        (distributions.TanhGaussian, {"mean": 0.5, "log_std": 0.0}, lambda x: stats.norm(0.5).cdf(np.arctanh(x))),
        (distributions.Beta, {"alpha": 2.0, "beta": 5.0}, stats.beta(2, 5, loc=-1, scale=2).cdf),
    ],
)
def test_continuous_draws_follow_their_distribution(family, parameters, cdf):
    batch = {name: np.full((5000, 1), value, np.float32) for name, value in parameters.items()}
    assert stats.kstest(family.draw(batch, [1], np.random.default_rng(0))[:, 0], cdf).pvalue > 0.01


def test_categorical_draws_follow_their_probabilities():
    prob = np.array([0.2, 0.8, 0.6, 0.0, 0.4])
    drawn = distributions.Categorical.draw({"prob": np.tile(prob, (10_000, 1))}, (2, 3), np.random.default_rng(0))
    assert_allclose(drawn.mean(0), prob, atol=0.015)
    assert (drawn.sum(1) == 2).all()
    assert not drawn[:, 3].any()
