"""Connecting to somebody's Ray cluster, through a driver process of our own."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
from urllib.parse import urlsplit

from bireme_jobs.errors import ClusterError, InputError, NodeLost
from bireme_launcher.cluster.remote.calls import ClientServerDied, Connect
from bireme_launcher.cluster.rpc import RpcClient

_TAIL = 1 << 16


def check_reachable(address: str) -> None:
    """Ray retries a dead address for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        parts, host, port = urlsplit(""), None, None
    if parts.scheme not in ("", "ray") or not host or not port:
        raise InputError(
            f'"{address}" is no address of a Ray cluster.',
            "Give HOST:PORT from one of its nodes (port 6379 by default), or ray://HOST:PORT "
            "(10001) from anywhere. The dashboard's http:// address will not do.",
        )
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError as error:
        raise ClusterError(
            f"nothing answers at {address}: {error.strerror or error}.",
            "Check the address, and that the cluster is up.",
        ) from error


def connect(address: str) -> RpcClient:
    if address != "auto":
        check_reachable(address)
    # Now and then gRPC aborts in the head's fork, and the next client is served as usual.
    with contextlib.suppress(ClientServerDied):
        return _connect(address)
    return _connect(address)


def _connect(address: str) -> RpcClient:
    ours, theirs = socket.socketpair()
    # It stays open for as long as the client may call `why_gone`.
    log = tempfile.TemporaryFile()  # noqa: SIM115
    with theirs:
        subprocess.run(
            [
                sys.executable,
                "-m",
                "bireme_launcher.cluster.remote.driver",
                address,
                str(theirs.fileno()),
            ],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=(theirs.fileno(),),
            # Out of reach of the terminal's Ctrl-C and Ctrl-Z.
            start_new_session=True,
            check=False,
        )

    def why_gone() -> str:
        size = os.fstat(log.fileno()).st_size
        tail = os.pread(log.fileno(), _TAIL, max(0, size - _TAIL)).decode(errors="replace")
        # Ray's last error, without the stack that follows it.
        errors = re.findall(r"(?m)^\[[^]]* [CE] \d+ \d+\] \S+ (.{1,200})", tail)
        return f"the connection to {address} ended" + (f" ({errors[-1]})" if errors else "")

    client = RpcClient(ours, why_gone)
    try:
        client.ask(Connect())
    except BaseException as error:
        client.close()
        if isinstance(error, NodeLost):
            raise ClusterError(f"cannot connect to {address}: {error.message}.") from error
        raise
    return client
