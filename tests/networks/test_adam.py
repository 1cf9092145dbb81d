import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from goalrl.errors import UsageError

START = np.array([[1.0, -2.0], [0.5, 3.0]], np.float32)
# Gradients near Adam's epsilon show where it is added.
SCALE = np.array([[1.0, 10.0], [1e-8, 1e-7]], np.float32)


def reference(steps, max_norm):
    weight = torch.tensor(START, requires_grad=True)
    optimizer = torch.optim.Adam([weight], lr=0.1)
    for _ in range(steps):
        weight.grad = 2 * torch.tensor(SCALE) * weight.detach()
        if max_norm:
            torch.nn.utils.clip_grad_norm_([weight], max_norm)
        optimizer.step()
    return weight.detach().numpy()


def descend(backend, start, steps, max_norm, state=None):
    weight = backend.runtime.variable(start, "cpu")
    optimizer = backend.Adam({"weight": weight}, max_norm)
    if state:
        optimizer.load(state)
    step = backend.runtime.compile(
        lambda x: optimizer.minimize(lambda: (backend.ops.sum(x * weight * weight), {}), 0.1)[0]
    )
    for _ in range(steps):
        step(SCALE)
    return backend.runtime.read(weight), optimizer.save()


@pytest.mark.parametrize("max_norm", [None, 35.0])
def test_steps_match_pytorchs_own_adam(backend, max_norm):
    assert_allclose(descend(backend, START, 6, max_norm)[0], reference(6, max_norm), atol=1e-5)


def test_the_state_crosses_back_ends(backends):
    halfway, state = descend(backends["tf"], START, 3, None)
    assert_allclose(descend(backends["torch"], halfway, 3, None, state)[0], reference(6, None), atol=1e-5)


def test_a_missing_gradient_or_no_weights_is_an_error(backend):
    used, idle = (backend.runtime.variable(START, "cpu") for _ in range(2))
    with pytest.raises(UsageError, match=r"No gradient of the loss reaches the weights \['idle'\]"):
        backend.Adam({"used": used, "idle": idle}).minimize(lambda: (backend.ops.sum(used), {}), 0.1)
    assert_allclose(backend.runtime.read(used), START)
    with pytest.raises(UsageError, match="trainable"):
        backend.Adam({})


def test_polyak(backend):
    target, source = (backend.runtime.variable(np.array(values), "cpu") for values in ([0.0, 8.0], [4.0, 0.0]))
    backend.runtime.compile(lambda: backend.runtime.polyak([target], [source], 0.25) or ())()
    assert_allclose(backend.runtime.read(target), [1, 6])
