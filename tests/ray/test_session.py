import ipaddress
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from goalrl.errors import UsageError
from goalrl.run import latest_checkpoint
from goalrl.run.ray import session as ray_session
from tests.run.parts import CountingEnv, run


class HomeEnv(CountingEnv):
    def reset(self, **options):
        return super().reset(**options)[0], {"home": os.environ["HOME"]}


def test_a_local_start_is_private_and_sigterm_saves_and_leaves_nothing(tmp_path, monkeypatch):
    (temporary := tmp_path / ("too long for a socket " * 4)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    earlier = set(psutil.Process().children(recursive=True))
    environment = dict(os.environ)
    started, hosts = [], set()

    def inspect_and_interrupt(state):
        assert state.replay.infos[0] == {"home": environment["HOME"]}
        started.extend(set(psutil.Process().children(recursive=True)) - earlier)
        pids = {os.getpid(), *(process.pid for process in started)}
        for connection in psutil.net_connections("tcp"):
            if connection.pid in pids and connection.status == psutil.CONN_LISTEN:
                host = ipaddress.ip_address(connection.laddr.ip)
                hosts.add(getattr(host, "ipv4_mapped", None) or host)
        signal.raise_signal(signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        run(env=lambda index: HomeEnv(), workers=1, logdir=tmp_path, callbacks=[inspect_and_interrupt])
    assert latest_checkpoint(tmp_path).name == "ckpt-1"
    assert hosts and all(host.is_loopback for host in hosts)
    assert len(started) > 2
    assert not [process for process in started if process.is_running() and process.status() != "zombie"]
    assert os.environ["HOME"] == environment["HOME"]
    assert signal.getsignal(signal.SIGTERM) == handler


def test_a_local_start_needs_no_settings_from_the_user(monkeypatch, tmp_path):
    from ray._private import ray_constants

    def init(**options):
        assert options["include_dashboard"] is False
        assert Path("~/ray_bootstrap_config.yaml").expanduser().is_file()
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert not ray_constants.ENABLE_RAY_CLUSTER
        raise InterruptedError

    monkeypatch.setattr("ray.init", init)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    with pytest.raises(InterruptedError):
        run(workers=1)
    assert not list(tmp_path.iterdir())
    assert ray_constants.ENABLE_RAY_CLUSTER and "RAY_USAGE_STATS_ENABLED" not in os.environ


def test_rays_private_switch_for_loopback_has_not_moved(monkeypatch):
    from ray._private import ray_constants, services

    assert hasattr(ray_constants, "ENABLE_RAY_CLUSTER"), "Ray has moved a name that run/ray/session.py sets."
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda address: pytest.fail("It is ignored."))
    assert ipaddress.ip_address(services.get_node_ip_address()).is_loopback


def test_rays_private_token_cache_has_not_moved():
    from ray import _raylet

    assert hasattr(_raylet, "AuthenticationTokenLoader"), "Ray has moved a name that run/ray/session.py calls."
    assert callable(_raylet.AuthenticationTokenLoader.instance().reset_cache)


def test_rays_private_switch_turns_its_hook_for_uv_off(monkeypatch):
    from ray._private import worker
    from ray._private.runtime_env import uv_runtime_env_hook

    def init(**options):
        seen.append(worker._maybe_modify_runtime_env(None, False))

    seen = []
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", raising=False)
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "train.py"])
    monkeypatch.setattr(uv_runtime_env_hook, "hook", lambda environment: "another environment")
    monkeypatch.setattr("ray.init", init)
    ray_session._init()
    init()
    assert seen == [None, "another environment"], "Ray has moved a name that run/ray/session.py sets."


@pytest.mark.parametrize("listens", [False, True])
def test_a_silent_address_fails_quickly(listens, monkeypatch, tmp_path):
    monkeypatch.setattr(ray_session, "_ANSWER_SECONDS", 0.2)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        began = time.monotonic()
        with pytest.raises(UsageError, match=f"No Ray cluster answers at '{address}'"):
            run(workers=1, ray_address=address, logdir=tmp_path / "run")
    assert time.monotonic() - began < 5
    assert not (tmp_path / "run").exists()


def test_bad_input_is_refused_before_ray_starts():
    with pytest.raises(UsageError, match="HOST:PORT"):
        run(workers=1, ray_address="no-port")
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot pickle"):
        run(workers=1, env=lambda index: lock)


SPAWNING_SCRIPT = """
import multiprocessing, sys
from goalrl.run.ray.driver import _pickle_factories

def factory():
    return "made"

def send():
    sys.stdout.buffer.write(_pickle_factories(factory, factory))

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=send).start()
"""


def test_a_scripts_functions_reach_workers_from_a_spawned_process(tmp_path):
    (tmp_path / "script.py").write_text(SPAWNING_SCRIPT)
    sent = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, check=True).stdout
    assert [factory() for factory in pickle.loads(sent)] == ["made", "made"]
