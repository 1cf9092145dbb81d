"""Starts a private Ray on this machine, or joins a cluster, and leaves nothing behind."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path

from goalrl.errors import UsageError

_ANSWER_SECONDS = 3.0
_EXIT_SECONDS = 3.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\x00\x00\x00\x04\x00\x00\x00\x00\x00"
_HTTP2_SETTINGS_TYPE = b"\x04"


@contextlib.contextmanager
def ray_session(address: str | None) -> Iterator[dict[str, str]]:
    """Be connected to Ray. Gives the environment variables that workers need.

    A connection that the user has made already is used, and left open.
    """
    import ray

    if ray.is_initialized():
        yield {}
        return
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Ray installs a handler of its own and never removes it.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        if address in (None, "", "local"):
            yield stack.enter_context(_local_ray())
        else:
            stack.callback(ray.shutdown)
            _join(str(address))
            yield {}


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":
            _knock(address)
        ray.init(address=address, logging_level=logging.ERROR)
    except OSError as error:
        raise UsageError(
            f"No Ray cluster answers at {address!r} ({error}). Start one with `ray start --head`, "
            "or leave out ray_address to run the workers on this machine."
        ) from None


def _knock(address: str) -> None:
    """Raise OSError unless a gRPC server, as Ray's is, answers soon. Ray itself would retry for minutes."""
    try:
        parts = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or (10001 if parts.scheme == "ray" else None)
    except ValueError:
        host = port = None
    if not host or not port:
        raise UsageError(f"ray_address must be 'HOST:PORT', 'ray://HOST:PORT' or 'auto', not {address!r}.")
    with socket.create_connection((host, port), timeout=_ANSWER_SECONDS) as connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return
        connection.sendall(_HTTP2_GREETING)
        if connection.recv(9)[3:4] != _HTTP2_SETTINGS_TYPE:
            raise ConnectionError("something else listens there")


@contextlib.contextmanager
def _local_ray() -> Iterator[dict[str, str]]:
    """A Ray that listens on loopback and contacts nothing."""
    import psutil
    import ray
    from ray._private import ray_constants

    me = psutil.Process()
    earlier = set(me.children())
    daemons = None
    with tempfile.TemporaryDirectory(prefix="goalrl-ray-") as home:
        # Without this file in its home, Ray asks cloud metadata addresses where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        homes = {"HOME": home, "USERPROFILE": home}
        real_homes = {name: os.environ[name] for name in homes if name in os.environ}
        variables = {
            **homes,
            "PYTHONUSERBASE": site.getuserbase(),
            # Ray would keep its token in that home, where workers, which get the real one, cannot find it.
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this keeps Ray on loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        # This process read that variable when it imported Ray.
        clusters_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with _environment(variables):
                _forget_token()
                # With no CPUs on offer, Ray starts no idle processes. Workers reserve none.
                ray.init(address="local", num_cpus=0, include_dashboard=False, logging_level=logging.ERROR)
            daemons = set(me.children()) - earlier
            yield real_homes
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = clusters_enabled
            _shut_down(set(me.children()) - earlier if daemons is None else daemons)
            _forget_token()


def _forget_token() -> None:
    """Have Ray read its token anew: it keeps the first one that it saw. Older releases have no tokens."""
    from ray import _raylet

    if hasattr(_raylet, "AuthenticationTokenLoader"):
        _raylet.AuthenticationTokenLoader.instance().reset_cache()


def _shut_down(daemons: set) -> None:
    """Stop Ray, and see that the processes it started, and theirs, are gone."""
    import psutil
    import ray

    processes = list(daemons)
    for daemon in daemons:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += daemon.children(recursive=True)
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=_EXIT_SECONDS)


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
