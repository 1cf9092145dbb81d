import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import special

from tests.maths.tensors import evaluate, gradients

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)

ELEMENTWISE = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "silu": lambda x: x * special.expit(x),
    "softplus": lambda x: np.logaddexp(x, 0),
}
OTHERS = {
    "clip": (lambda op, x: op(x, -0.5, 0.25), X.clip(-0.5, 0.25)),
    "reshape": (lambda op, x: op(x, (-1, 4)), X.reshape(6, 4)),
    "transpose": (lambda op, x: op(x, (2, 0, 1)), X.transpose(2, 0, 1)),
    "stack": (lambda op, x: op([x, 2 * x], 1), np.stack([X, 2 * X], 1)),
    "unstack": (lambda op, x: op(x, 1)[2], X[:, 2]),
    "concat": (lambda op, x: op([x, 2 * x]), np.concatenate([X, 2 * X], -1)),
    "sum": (lambda op, x: op(x, axis=(0, -1)) + op(x), X.sum((0, -1)) + X.sum()),
    "mean": (lambda op, x: op(x, axis=-1) + op(x), X.mean(-1) + X.mean()),
    "minimum": (lambda op, x: op(x, -x), -abs(X)),
    "maximum": (lambda op, x: op(x, -x), abs(X)),
    "max": (lambda op, x: op(x), X.max(-1)),
    "min": (lambda op, x: op(x, 0), X.min(0)),
    "logsumexp": (lambda op, x: op(x + 100, axis=1) - 100, special.logsumexp(X, 1)),
    "where": (lambda op, x: op(x > 0, x, -1) + op(x[0] * 0, np.inf, 2), np.where(X > 0, X, -1) + 2),
    "sort": (lambda op, x: op(x), np.sort(X)),
    "log_softmax": (lambda op, x: op(x + 100), special.log_softmax(X, -1)),
    "one_hot_argmax": (lambda op, x: op(x), np.eye(4)[X.argmax(-1)]),
    "to_float": (lambda op, x: 1 - 2 * op(x > 0), -np.sign(X)),
    "constant": (lambda op, x: x * op(np.arange(4.0), like=x), X * np.arange(4)),
    "stop_gradient": (lambda op, x: op(x), X),
}


def functions_of(module):
    return {name for name, value in vars(module).items() if inspect.isroutine(value) and not name.startswith("_")}


def test_the_back_ends_mirror_each_other(backends):
    torch, tf = backends["torch"], backends["tf"]
    assert functions_of(torch.ops) == functions_of(tf.ops) == ELEMENTWISE.keys() | OTHERS.keys()
    assert set(tf.__all__) - set(torch.__all__) == {"TfEnv"}
    for name in torch.__all__:
        assert getattr(torch, name).__init__ is getattr(tf, name).__init__
    for name in "compile", "narrow", "prepare", "place", "spread", "variable", "read", "write", "polyak", "try_call":
        signatures = [inspect.signature(getattr(backend.runtime, name)) for backend in (torch, tf)]
        assert list(signatures[0].parameters) == list(signatures[1].parameters)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_values_and_slopes(backend, name):
    x = (abs(X) + 0.1 if name in ("log", "lgamma", "digamma") else X).astype(np.float64)
    op, reference = getattr(backend.ops, name), ELEMENTWISE[name]
    assert_allclose(evaluate(backend, op, x), reference(x), rtol=1e-5, atol=1e-6)
    slopes = (reference(x + 1e-6) - reference(x - 1e-6)) / 2e-6
    assert_allclose(gradients(backend, op, x)[0], slopes, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_other_ops(backend, name):
    call, expected = OTHERS[name]
    result = evaluate(backend, lambda x: call(getattr(backend.ops, name), x), X)
    assert (result.dtype, result.shape) == (np.float32, expected.shape)
    assert_allclose(result, expected, atol=2e-5)


def test_ties_and_corners_go_the_same_way(backend):
    ops = backend.ops
    assert_allclose(gradients(backend, ops.minimum, [1, 2, 3], [2, 2, 2]), [[1, 1, 0], [0, 0, 1]])
    assert_allclose(gradients(backend, lambda x: ops.min(x, 0), [[1, 2], [1, 0]]), [[[1, 0], [0, 1]]])
    assert_allclose(gradients(backend, lambda x: ops.where(x > 0, 2 * x, -x), [0, 1]), [[-1, 2]])
    assert_allclose(gradients(backend, ops.logsumexp, X)[0], special.softmax(X, -1), rtol=1e-5)
    assert_allclose(gradients(backend, lambda x: ops.clip(x, 0.0, 1.0), [-1, 0, 0.5, 1, 2]), [[0, 1, 1, 1, 0]])
    assert_allclose(gradients(backend, lambda x: ops.abs(x) + ops.relu(x), [0]), [[0]])
    assert_allclose(gradients(backend, lambda x: x * ops.stop_gradient(x), [3]), [[3]])
    assert_allclose(gradients(backend, lambda x: ops.sort(x)[:2], [3, 1, 2]), [[0, 1, 1]])
    assert_allclose(evaluate(backend, ops.one_hot_argmax, [[0, 1, 1]]), [[0, 1, 0]])


def test_flags_enter_compiled_code_as_floats(backend):
    result = backend.runtime.compile(lambda flag: 0.5 * (1 - flag))(np.array([True, False]))
    assert result.dtype == np.float32
    assert result.tolist() == [0, 0.5]


def test_compiled_code_gives_each_result_in_its_place(backend):
    weight = backend.runtime.variable(np.array([10.0]), "cpu")

    def function(data):
        scaled = data["z"] * weight
        return {"z": scaled, "a": (data["a"], scaled), "empty": {}}, data["z"] - data["a"]

    compiled = backend.runtime.compile(function)
    for value, rows in [(10, 1), (20, 1), (30, 2)]:
        backend.runtime.write(weight, np.array([value], np.float32))
        result = compiled({"z": np.full(rows, 3), "a": np.ones(rows)})
        scaled = [3 * value] * rows
        assert_equal(result, ({"z": scaled, "a": ([1] * rows, scaled), "empty": {}}, [2] * rows))
