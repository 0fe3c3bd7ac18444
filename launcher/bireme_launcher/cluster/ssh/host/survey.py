"""What a host has: its Pythons, addresses and free ports, and which other hosts it reaches."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bireme_launcher.node import procfs

# Those that the Ray we install has wheels for.
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
PYTHON_NAMES = ("python3", "python", *(f"python{version}" for version in reversed(PYTHONS)))
# A socket's path holds 107 bytes, of which Ray and we take about 90.
_LONGEST_TEMP = 18
_REACH_SECONDS = 5


@dataclass(frozen=True)
class Survey:
    machine: str
    # From version to path, the host's default first.
    pythons: dict[str, str]
    # The one that ssh came to is first.
    ips: tuple[str, ...]
    temp: str
    # It says `machine` to whoever connects, for as long as the session lasts.
    beacon: int


def survey(only_this_python: bool) -> Survey:
    # Containers on one kernel count as machines of their own, as they do for Ray.
    boot = procfs.read("/proc/sys/kernel/random/boot_id").decode().strip()
    machine = f"{boot} {os.readlink('/proc/self/ns/net')}"
    others = () if only_this_python else filter(None, map(shutil.which, PYTHON_NAMES))
    temp = tempfile.gettempdir()
    return Survey(
        machine,
        _pythons([sys.executable, *others]),
        _ips(),
        temp if len(os.fsencode(temp)) <= _LONGEST_TEMP else "/tmp",
        _beacon(machine),
    )


def _pythons(paths: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    # A version manager's shim may stand for another Python tomorrow, so each names itself.
    script = "import sys; print('%d.%d ' % sys.version_info[:2] + sys.executable)"
    for path in dict.fromkeys(paths):
        with contextlib.suppress(OSError):
            said = subprocess.run([path, "-c", script], capture_output=True).stdout
            version, _, itself = os.fsdecode(said).strip().partition(" ")
            if version in PYTHONS:
                found.setdefault(version, itself)
    return found


def _ips() -> tuple[str, ...]:
    table = Path("/proc/net/fib_trie").read_text()
    own = re.findall(r"([\d.]+)\n\s+/32 host LOCAL", table)
    by_ssh = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    return tuple(sorted(dict.fromkeys(own), key=lambda ip: ip not in by_ssh))


def _beacon(machine: str) -> int:
    listener = socket.create_server(("", 0))

    def answer() -> None:
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.sendall(machine.encode())

    threading.Thread(target=answer, daemon=True).start()
    port: int = listener.getsockname()[1]
    return port


def reaches(machine: str, ip: str, beacon: int) -> bool:
    """An address such as Docker's may lead somewhere, but to another machine."""
    try:
        with socket.create_connection((ip, beacon), _REACH_SECONDS) as connection:
            return connection.recv(200) == machine.encode()
    except OSError:
        return False


def free_port(first: int, taken: Sequence[int]) -> int:
    port = first
    while True:
        with contextlib.suppress(OSError):
            if port not in taken:
                socket.create_server(("", port)).close()
                return port
        port += 1
