from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from goalrl.maths import choices, losses
from tests.maths.tensors import evaluate, gradients


def test_huber(backend):
    huber, errors = partial(losses.huber, backend.ops), [-3, -1, 0, 0.5, 2]
    assert_allclose(evaluate(backend, huber, errors), [2.5, 0.5, 0, 0.125, 1.5])
    assert_allclose(gradients(backend, huber, errors), [[-1, -1, 0, 0.5, 1]])


def test_quantile_huber(backend):
    # The quantile 0 at level 1/4 errs by 0.5 and 3; the quantile 1 at level 3/4 by -0.5 and 2.
    expected = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 4
    loss = evaluate(backend, partial(losses.quantile_huber, backend.ops), [[0, 1]], [[0.5, 3]], [0.25, 0.75])
    assert_allclose(loss, [expected])


def test_large_margin(backend):
    loss = partial(losses.large_margin, backend.ops, sizes=[3], margin=0.8)
    values, actions = [[1, 2, 0.5], [1, 2, 0.5], [1, 1.5, 0]], np.eye(3)[[0, 1, 1]]
    assert_allclose(evaluate(backend, loss, values, actions), [1.8, 0, 0.3], atol=1e-6)
    assert_allclose(gradients(backend, loss, values, actions)[0], [[-1, 1, 0], [0, 0, 0], [1, -1, 0]])


def test_large_margin_averages_over_groups(backend):
    loss = partial(losses.large_margin, backend.ops, sizes=[2, 2], margin=1.0)
    assert_allclose(evaluate(backend, loss, [[0, 2, 5, 0]], [[1, 0, 1, 0]]), [(3 + 0) / 2])


def test_clipped_surrogate(backend):
    loss = partial(losses.clipped_surrogate, backend.ops, clip_range=0.2)
    ratio, advantage = [1.5, 0.5, 1.5, 0.5, 1.0], [2, 2, -2, -2, 3]
    assert_allclose(evaluate(backend, loss, ratio, advantage), [-2.4, -1, 3, 1.6, -3], rtol=1e-6)
    assert_allclose(gradients(backend, loss, ratio, advantage)[0], [0, -2, 2, 0, -3])


def test_unit_gaussian_divergence(backend):
    divergence = partial(losses.unit_gaussian_divergence, backend.ops)
    result = evaluate(backend, divergence, [[0, 0], [1, 0]], [[0, 0], [0, np.log(2)]])
    assert_allclose(result, [0, 0.5 + 1.5 - np.log(2)], atol=1e-6)


def test_choices_work_group_by_group(backend):
    ops, sizes, values = backend.ops, [2, 3], [[1, 3, 6, 0, 3]]
    assert_allclose(evaluate(backend, partial(choices.greedy, ops, sizes=sizes), values), [[0, 1, 1, 0, 0]])
    assert_allclose(evaluate(backend, partial(choices.expected, ops, sizes=sizes), values, [[1, 0, 0, 0.5, 0.5]]), 1.25)
    assert_allclose(evaluate(backend, partial(choices.dueling, ops, sizes=sizes), [[10]], values), [[9, 11, 13, 7, 10]])
