"""Fixtures for all tests."""

import os
import signal

# The tests run side by side, and their networks are too small to gain from threads.
for variable in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
    os.environ.setdefault(variable, "1")

import pytest  # noqa: E402

import goalrl  # noqa: E402
from goalrl.networks.compute.backends import load_backend  # noqa: E402


@pytest.fixture(scope="session")
def backends():
    """Both back ends by name. TensorFlow must hear of a second CPU device before it first computes."""
    load_backend("tf").runtime.prepare(["cpu:0", "cpu:1"])
    return {name: load_backend(name) for name in ("torch", "tf")}


@pytest.fixture(params=["torch", "tf"])
def backend_name(request, backends):
    return request.param


@pytest.fixture
def backend(backend_name, backends):
    """`goalrl.torch`, then `goalrl.tf`."""
    return backends[backend_name]


@pytest.fixture(autouse=True)
def _seeded():
    goalrl.set_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _hears_ctrl_c():
    """A shell starts its background jobs with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _does_not_wait_for_the_disk():
    """Syncing matters only if the power fails, and takes most of a short run's time. Spawned processes still sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # It too refuses a closed file.
        yield
