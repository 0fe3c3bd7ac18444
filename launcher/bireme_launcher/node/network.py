"""A node's network interfaces, and which of them NCCL should use."""

import contextlib
import os
import pwd
import socket
from collections.abc import Mapping
from pathlib import Path

from bireme_jobs.frameworks.base import NCCL_INTERFACE
from bireme_launcher.protocol.cluster import LOOPBACK

_NCCL_SITE_FILE = "/etc/nccl.conf"
# NCCL picks its interface by any of these.
_NCCL_CHOICES = (NCCL_INTERFACE, "NCCL_COMM_ID")


def interface_of(address: str) -> str | None:
    if address == LOOPBACK:
        return "lo"
    return next((name for name, held in _addresses().items() if address in held), None)


def nccl_knows_better(suggested: str, env: Mapping[str, str]) -> bool:
    """Whether setting NCCL_SOCKET_IFNAME to `suggested` would displace a better choice.

    A variable overrides NCCL's files, in which administrators and images name the fast network.
    """
    if any(name in env or name in _configured(env) for name in _NCCL_CHOICES):
        return True
    # Left alone, NCCL prefers InfiniBand, and Ray's address is often on a slower network.
    return suggested != "=lo" and any(name.startswith("ib") for name in _addresses())


def _configured(env: Mapping[str, str]) -> set[str]:
    """The variables that NCCL's files set."""
    files = [_NCCL_SITE_FILE]
    with contextlib.suppress(KeyError):  # NCCL asks the password file for the home, not $HOME.
        files.append(env.get("NCCL_CONF_FILE") or f"{pwd.getpwuid(os.getuid()).pw_dir}/.nccl.conf")
    names: set[str] = set()
    for file in files:
        with contextlib.suppress(OSError):
            lines = Path(file).read_text("latin-1").split("\n")
            names.update(line.partition("=")[0] for line in lines)
    return names


def _addresses() -> dict[str, list[str]]:
    """The IP addresses of each interface that has any."""
    import psutil  # Ray ships it

    families = (socket.AF_INET, socket.AF_INET6)
    return {
        name: held
        for name, entries in psutil.net_if_addrs().items()
        if (held := [entry.address for entry in entries if entry.family in families])
    }
