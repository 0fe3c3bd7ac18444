"""Keeping a command from waiting for ever on a local cluster that has a stopped process.

Time is counted in looks, not read off the clock, so a laptop's sleep or a Ctrl-Z counts as one.
"""

import contextlib
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from bireme_jobs.errors import NodeLost
from bireme_launcher.cluster.local import members
from bireme_launcher.cluster.local.members import Stopped
from bireme_launcher.cluster.rpc import RpcClient
from bireme_launcher.protocol.calls import Call, R
from bireme_launcher.protocol.cluster import ToNode

_LOOK = 1.0
# Longer than a node's poll, so that a run which still gets its answers is never given up.
_PATIENCE = 10


class Frozen(NodeLost):
    """The cluster lives and cannot answer, so no other can take its place."""


class WatchedClient(RpcClient):
    """While it is open, it wakes what stays stopped, and hangs up if that does not help."""

    def __init__(
        self, connection: socket.socket, why_gone: Callable[[], str], folder: Path, log: Path
    ) -> None:
        super().__init__(connection, why_gone)
        self._looks_in_vain = 0
        threading.Thread(target=self._watch, args=(folder, log), daemon=True).start()

    def submit(self, call: Call[R]) -> Future[R]:
        # A job that runs sends a poll for each answer. One that queues has nothing to lose.
        if isinstance(call, ToNode):
            self._looks_in_vain = 0
        return super().submit(call)

    def _watch(self, folder: Path, log: Path) -> None:
        before: set[Stopped] = set()
        time.sleep(_LOOK)
        while not self.closed:
            now = members.stopped(folder)
            still, before = now & before, now
            for stopped in still:
                wake(stopped, log)
            self._looks_in_vain = self._looks_in_vain + 1 if still else 0
            if self._looks_in_vain >= _PATIENCE:
                self.fail(_frozen(min(still, key=lambda stopped: stopped.member.pid)))
            time.sleep(_LOOK)


def wake(stopped: Stopped, log: Path) -> None:
    stopped.member.send(signal.SIGCONT)
    if not stopped.tracer:
        with contextlib.suppress(OSError), log.open("a") as file:
            print(f"{time.ctime()}: woke the {stopped.member}, which was stopped", file=file)


def _frozen(stopped: Stopped) -> Frozen:
    holder = f"a debugger (process {stopped.tracer})" if stopped.tracer else "something"
    # No separate hint: a run's failure keeps only the message.
    return Frozen(
        f"the local cluster's {stopped.member} is frozen: {holder} keeps it stopped. "
        "Let it go on, or end the cluster with `bireme cluster down --local`."
    )
