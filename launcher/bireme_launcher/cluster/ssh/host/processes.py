"""Starting processes that carry a node's id, and ending those and no others."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from bireme_jobs.errors import ClusterError
from bireme_launcher.node import procfs

# A pid proves nothing after a reboot, and Ray's processes can outlive their parent.
MARK = "BIREME_RAY_NODE"
_ENDING_SECONDS = 15


class Starter:
    def __init__(self, node: str) -> None:
        self.node = node
        self._lock = threading.Lock()
        self._closed = False

    def start(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] = os.environ
    ) -> "subprocess.Popen[bytes]":
        with self._lock, log.open("wb") as file:
            if self._closed:
                raise ClusterError("it was interrupted.")
            return subprocess.Popen(
                command,
                env={**env, MARK: self.node},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def close(self) -> None:
        """End all that was started, and start no more."""
        with self._lock:
            self._closed = True
        end(self.node)


def marked(node: str) -> list[int]:
    return [pid for pid in _pids() if procfs.variable(pid, MARK) == node]


def end(node: str) -> None:
    deadline, doomed = time.monotonic() + _ENDING_SECONDS, set[tuple[int, bytes]]()
    while True:
        stats = {pid: stat for pid in _pids() if (stat := _stat(pid)) and procfs.lives(pid)}
        # With its start time, a pid names one process for good.
        ours = set(marked(node)) | {pid for pid, stat in stats.items() if (pid, stat[19]) in doomed}
        # A process that sets its title, as Ray's workers do, overwrites its variables.
        while children := {pid for pid, stat in stats.items() if int(stat[1]) in ours} - ours:
            ours |= children
        if not ours:
            return
        if time.monotonic() > deadline:
            raise ClusterError(f"process {min(ours)} ({procfs.program(min(ours))}) will not end.")
        for pid in ours & stats.keys():
            doomed.add((pid, stats[pid][19]))
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)


def last_words(log: Path) -> str:
    lines = procfs.read(str(log)).decode(errors="replace").splitlines()
    return "\n".join([f"  {line[:300]}" for line in lines if line.strip()][-8:])


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _stat(pid: int) -> list[bytes]:
    return procfs.read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
