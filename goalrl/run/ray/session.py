"""Starts a private Ray on this machine, or joins a cluster, and leaves nothing behind.

Ray reads some of its variables only when it is imported, which the user may have done already, and has no public way
to change them later. The private names that stand in for one are all in this file, and each has a test.
"""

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

from goalrl.errors import UsageError, require

_ANSWER_SECONDS = 3.0
_EXIT_SECONDS = 3.0
# A socket's path may have 103 bytes, of which Ray's own folders take up to 68.
_LONGEST_TEMPORARY_FOLDER = 35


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
        if address in (None, "", "local"):
            yield stack.enter_context(_local_ray())
        else:
            stack.callback(ray.shutdown)
            _join(str(address))
            yield {}


def _init(**options: object) -> None:
    """`ray.init`, without its hook for uv and its handler of SIGTERM."""
    from unittest import mock

    import ray
    from ray._private import ray_constants

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        # Under `uv run` the hook would upload the current folder, and build each worker another environment.
        if "RAY_ENABLE_UV_RUN_RUNTIME_ENV" not in os.environ:
            stack.enter_context(mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        ray.init(logging_level=logging.ERROR, **options)


def _join(address: str) -> None:
    try:
        if address != "auto":
            _knock(address)
        _init(address=address)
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
    socket.create_connection((host, port), timeout=_ANSWER_SECONDS).close()
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        grpc = require("grpc", "ray")
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        with grpc.insecure_channel(target, options=[("grpc.enable_http_proxy", 0)]) as channel:
            try:
                grpc.channel_ready_future(channel).result(timeout=_ANSWER_SECONDS)
            except grpc.FutureTimeoutError:
                raise ConnectionError("something else listens there") from None


@contextlib.contextmanager
def _local_ray() -> Iterator[dict[str, str]]:
    """A Ray that listens on loopback and contacts nothing."""
    import psutil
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
        if len(os.fsencode(os.environ.get("RAY_TMPDIR", os.environ.get("TMPDIR", "")))) > _LONGEST_TEMPORARY_FOLDER:
            variables["RAY_TMPDIR"] = "/tmp"
        # This process read the variable for loopback when it imported Ray.
        clusters_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with _environment(variables):
                _forget_token()
                # With no CPUs on offer, Ray starts no idle processes. Workers reserve none.
                _init(address="local", num_cpus=0, include_dashboard=False)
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
