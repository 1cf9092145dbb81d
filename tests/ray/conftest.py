"""A real Ray that contacts nothing beyond loopback."""

import signal
from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One Ray at a time: two that start together fight over ports and cores.
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("ray"))


@pytest.fixture(scope="module", autouse=True)
def loopback_only(tmp_path_factory):
    # One home for all modules, since Ray keeps its token there and reads it once.
    home = tmp_path_factory.getbasetemp() / "ray-home"
    home.mkdir(exist_ok=True)
    # Without this file, Ray asks cloud metadata addresses where it is, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # In case Ray was imported before the variable was set.
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        yield


@pytest.fixture(scope="module")
def ray_cluster(loopback_only):
    """The address of two nodes on this machine. This process is connected, so runs with workers use them."""
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    handler = signal.getsignal(signal.SIGTERM)  # Ray sets its own at each start, which would outlive the cluster.
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(address=cluster.address)
        signal.signal(signal.SIGTERM, handler)
        yield cluster.address
    finally:
        ray.shutdown()
        cluster.shutdown()
        signal.signal(signal.SIGTERM, handler)
