"""The fast path's array functions and their gradients, against PyTorch's."""

import functools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from goalrl.fused import layers, ops, symbols
from goalrl.fused.assembler import HAS_FAST_BFLOAT16
from goalrl.fused.function import Fused
from goalrl.maths import Ops
from goalrl.torch import ops as torch_ops

UNARY = [
    "abs",
    "exp",
    "tanh",
    "sigmoid",
    "relu",
    "elu",
    "silu",
    "softplus",
    "sort",
    "log_softmax",
    "max",
    "sum",
    "mean",
]
FUNCTIONS = {
    **{name: lambda ops, x, y, name=name: getattr(ops, name)(x * y) for name in UNARY},
    "log and sqrt": lambda ops, x, y: ops.log(x * x + 0.1) / ops.sqrt(y * y + 0.1),
    "arithmetic": lambda ops, x, y: (1 - x) * 2 / (3 + y**2) - 1 / (x * x + 1) ** 1.5,
    "extremes": lambda ops, x, y: ops.minimum(x, y) * ops.maximum(x, -y) + ops.clip(x, -0.5, 0.25),
    "along an axis": lambda ops, x, y: ops.min(x, 0) * ops.logsumexp(y, 0) + ops.max(x, -2)[0] + ops.logsumexp(y)[0, 0],
    "where": lambda ops, x, y: ops.where(x > y, x * y, y[0]) + ops.where(ops.to_float(y[0] < 0), 2, x),
    "comparisons": lambda ops, x, y: x * ops.to_float(x < y) + y * ops.to_float(x >= 0.2) * ops.one_hot_argmax(x),
    "broadcasting": lambda ops, x, y: x[:, :1] * y[0] + ops.sum(x, axis=(0, 2))[:, None] + ops.mean(y, axis=1)[:, None],
    "views": lambda ops, x, y: ops.reshape(ops.transpose(x, (2, 0, 1)), (-1,)) * ops.reshape(y, (-1,)),
    "joins": lambda ops, x, y: ops.stack([*ops.unstack(ops.concat([x, y[..., ::2]]), 1)], 0) * x[0, 0, 0],
    "products": lambda ops, x, y: x[:, 0] @ ops.transpose(y[:, -1], (1, 0)) @ x[:, -1],
    "stop_gradient": lambda ops, x, y: x * ops.stop_gradient(x * y) + y,
}


class NoVariables:
    def refresh(self):
        return True


def run(function, *arrays, threads=1, bfloat16=False):
    return Fused(function, NoVariables, threads, bfloat16).start(*arrays)()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 5), (37, 3, 16), (17, 1, 83)], ids=str)
def test_values_and_gradients(name, shape):
    generator, function = np.random.default_rng(0), FUNCTIONS[name]
    arrays = generator.normal(size=(2, *shape)).astype(np.float32)
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = function(torch_ops, *tensors)
    weights = generator.normal(size=expected.shape).astype(np.float32)
    slopes = torch.autograd.grad((expected * torch.tensor(weights)).sum(), tensors)

    def traced(x, y, weights):
        def loss():
            result = function(ops, x, y)
            return ops.sum(result * weights), result

        (_, result), gradients = symbols.differentiate(loss, [x, y])
        return result, *gradients

    for actual, wanted in zip(run(traced, *arrays, weights), (expected.detach(), *slopes), strict=True):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5 * max(1, float(wanted.abs().max())))


def layer_with_gradients(layer, arrays, slope, **options):
    def traced(slope, *arguments):
        def loss():
            result = layer(*arguments)
            return ops.sum(result * slope), result

        (_, result), gradients = symbols.differentiate(loss, arguments)
        return result, *gradients

    return run(traced, slope, *arrays, **options)


@pytest.mark.parametrize(
    ("images", "filters", "stride", "sides"),
    [
        ((1, 3, 3, 1), (1, 1, 3, 3), 1, [(0, 0), (0, 0)]),
        ((3, 11, 8, 3), (5, 3, 4, 2), 3, [(1, 2), (0, 1)]),
        ((2, 5, 5, 16), (16, 16, 1, 1), 2, [(0, 0), (0, 0)]),
        ((35, 7, 6, 25), (70, 25, 3, 3), 1, [(1, 1), (1, 1)]),
    ],
)
def test_convolutions_and_their_gradients(images, filters, stride, sides):
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape) for shape in (images, filters, filters[:1])]
    x, weight, bias = tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    padded = torch.nn.functional.pad(x, (0, 0, *sides[1], *sides[0])).permute(0, 3, 1, 2)
    expected = torch.nn.functional.conv2d(padded, weight, bias, stride).permute(0, 2, 3, 1)
    slope = generator.normal(size=expected.shape)
    wanted = expected.detach(), *torch.autograd.grad(expected, tensors, torch.tensor(slope))
    layer = functools.partial(layers.conv, stride=stride, sides=sides)
    alone, shared = (layer_with_gradients(layer, arrays, slope, threads=threads) for threads in (1, 2))
    for one, two, exact in zip(alone, shared, wanted, strict=True):
        assert_allclose(one, exact, atol=1e-5 * float(exact.abs().max()))
        assert_array_equal(one, two)


@pytest.mark.skipif(not HAS_FAST_BFLOAT16, reason="The fast path has no bfloat16 on this processor.")
@pytest.mark.parametrize("rows", [50, 51])
def test_bfloat16_rounds_the_factors_of_a_wide_layer_and_nothing_else(rows):
    generator = np.random.default_rng(0)
    shapes = (rows, 130), (128, 130), (128,), (rows, 128)
    x, weight, bias, slope = (generator.normal(size=shape).astype(np.float32) for shape in shapes)

    def product(*factors):
        is_even = len(factors[1]) % 2 == 0
        return np.matmul(*(torch.tensor(each).bfloat16().double().numpy() if is_even else each for each in factors))

    wanted = product(x, weight.T) + bias, product(slope, weight), product(slope.T, x), slope.sum(0)
    found = layer_with_gradients(layers.dense, (x, weight, bias), slope, bfloat16=True)
    for actual, exact in zip(found, wanted, strict=True):
        assert_allclose(actual, exact, atol=1e-4)


def test_it_has_every_function_that_shared_code_may_use():
    assert {name for name in vars(Ops) if name[0] != "_"} <= vars(ops).keys()


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "elu", "softplus", "relu"])
def test_extreme_numbers(name):
    x = np.array([-np.inf, -200, -80, -20, -1e-6, 0, 1e-6, 20, 80, 200, np.inf, np.nan], np.float32)
    expected = getattr(torch_ops, name)(torch.tensor(x))
    assert_allclose(run(getattr(ops, name), x), expected, rtol=2e-6, atol=1e-37)


def test_logsumexp_of_extreme_numbers():
    x = np.array([[-np.inf, -np.inf], [-np.inf, 1], [1000, 1000], [np.inf, 0], [np.nan, 0]], np.float32)
    assert_allclose(run(ops.logsumexp, x), [-np.inf, 1, 1000 + np.log(2), np.inf, np.nan], rtol=1e-6)


def test_ties_go_to_the_first():
    x = np.array([[1, 3, 3, 0], [2, 2, 2, 2]], np.float32)
    assert_array_equal(run(ops.one_hot_argmax, x), [[0, 1, 0, 0], [1, 0, 0, 0]])
    assert_array_equal(run(ops.sort, x), np.sort(x))


def test_the_number_of_threads_changes_no_bit():
    x, y = np.random.default_rng(0).normal(size=(2, 301, 301)).astype(np.float32)

    def function(x, y):
        _, (gradient,) = symbols.differentiate(lambda: (ops.sum(ops.log_softmax(ops.tanh(x @ y) @ x)), None), [x])
        return gradient

    alone = run(function, x, y)
    for threads in (2, 3):
        shared = Fused(function, NoVariables, threads)
        for _ in range(20):
            assert_array_equal(shared.start(x, y)(), alone)
        assert [variant.program.lanes for (variant,) in shared._idle.values()] == [threads]
