"""The local cluster's own processes, as /proc shows them. Replicas are not among them."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bireme_launcher.node import procfs

# All of them inherit this variable, whose value is the cluster's temporary folder. Unlike a stored
# process ID, it cannot come to mean somebody else's process.
MARK = "BIREME_LOCAL_CLUSTER"

# By a part of the command line. The first that fits counts, since a raylet's holds a worker's.
_ROLES = {
    b"bireme_launcher.cluster.local.daemon\0": "daemon",
    b"/gcs_server\0": "GCS",
    b"/raylet/raylet\0": "raylet",
    b"/default_worker.py\0": "agent",
    b"ray::": "agent",
}
# These end by themselves when the others have, and a reaper must live to kill its replicas.
_HELPER = "helper"


@dataclass(frozen=True)
class Member:
    pid: int
    role: str

    def __str__(self) -> str:
        return f"{self.role} (process {self.pid})"

    def send(self, number: signal.Signals) -> None:
        with contextlib.suppress(OSError):
            os.kill(self.pid, number)


@dataclass(frozen=True)
class Stopped:
    """Two that are equal show that the process has not run in between."""

    member: Member
    switches: int
    # The debugger that holds it, or 0 if a signal stopped it.
    tracer: int


def _read(pid: int, name: str) -> bytes:
    return procfs.read(f"/proc/{pid}/{name}")


def _pids() -> Iterator[int]:
    return (int(name) for name in os.listdir("/proc") if name.isdigit())


def _member(pid: int, folder: Path) -> Member | None:
    if os.fsencode(f"{MARK}={folder}") not in _read(pid, "environ").split(b"\0"):
        return None
    words = _read(pid, "cmdline")
    return Member(pid, next((role for part, role in _ROLES.items() if part in words), _HELPER))


def stopped(folder: Path) -> set[Stopped]:
    """One that is only slow, or waits for the disk, is not stopped."""
    found = set()
    for pid in _pids():
        state = _read(pid, "stat").rpartition(b")")[2][1:2]
        if state in (b"T", b"t") and (member := _member(pid, folder)):
            status = _read(pid, "status")
            switches = _number(status, b"\nvoluntary_ctxt_switches:")
            found.add(Stopped(member, switches, _number(status, b"\nTracerPid:")))
    return found


def _number(status: bytes, key: bytes) -> int:
    return int(status.partition(key)[2].partition(b"\n")[0] or 0)


def end(folder: Path) -> None:
    """End all but the caller, stopped or not, and with them the replicas."""
    # Bounded, because a process that is stuck in a driver cannot die.
    for _ in range(750):
        left = [m for pid in _pids() if pid != os.getpid() and (m := _member(pid, folder))]
        if not left:
            return
        for member in left:
            member.send(signal.SIGCONT if member.role == _HELPER else signal.SIGKILL)
        time.sleep(0.02)
