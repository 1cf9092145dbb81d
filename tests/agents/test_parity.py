"""The two back ends, and one device and two, compute the same update."""

import pytest

from tests.agents.parts import SMALL, TWO_DEVICES, assert_close, gradients, played_batch, small_agent


def assert_same_update(one, other, batch):
    """Compare priorities, losses, and all that is saved: weights, targets, moments and random states."""
    results = [dict(zip(("outs", "metrics"), agent.train(None, batch)[1:], strict=True)) for agent in (one, other)]
    assert_close(*results, tolerance=1e-5)
    assert_close(gradients(one), gradients(other), tolerance=2e-6)
    assert_close(one.save(), other.save(), tolerance=2e-5)


@pytest.mark.parametrize("name", SMALL)
def test_back_ends_agree_and_continue_from_each_others_state(backends, name):
    on_torch, on_tf = (small_agent(name, backend_name) for backend_name in backends)
    batches = [played_batch(on_torch, seed) for seed in range(4)]
    on_tf.load(on_torch.save())
    assert_same_update(on_torch, on_tf, batches[0])
    assert all(any(array.any() for array in part.values()) for part in gradients(on_tf).values())

    on_torch.train(None, batches[1])
    on_tf.load(on_torch.save())
    assert_same_update(on_torch, on_tf, batches[2])

    heir = small_agent(name, "torch")
    heir.load(on_tf.save())
    assert_same_update(heir, on_tf, batches[3])


@pytest.mark.parametrize("name", ["dqn", "ddpg", "recurrent_ppo"])
def test_the_gradient_over_two_devices_equals_that_on_one(backend_name, name):
    # The back ends agree on one device, so the quicker one to start can stand for both.
    plain = {"foresight": 0, "nearing": 0} if name == "ddpg" else {}  # Several devices have no foresight.
    one, two = small_agent(name, "torch", **plain), small_agent(name, backend_name, **TWO_DEVICES)
    batch = played_batch(one, seed=0, size=7)
    two.load(one.save())
    assert_same_update(one, two, batch)
