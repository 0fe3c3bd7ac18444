"""Ending an attached run when its command dies.

From the head, a dead command looks just like a broken link. Only this machine can tell them apart,
so a small process here waits for the command's end and then tells the cluster.
"""

import contextlib
import subprocess
import sys
import time

_TRIES_FOR = 3600.0


class Tether:
    def __init__(self, address: str, actor: str) -> None:
        # A shell, since it has nothing to do unless we die.
        command = [sys.executable, "-m", __name__, address, actor]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read line || ("$@" &)', "bireme-tether", *command],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def untie(self) -> None:
        self._process.communicate(b"\n")

    def pull(self) -> None:
        """Act as if we had died."""
        self._process.communicate()


def main(address: str, actor: str) -> None:
    from bireme_jobs.errors import ClusterError
    from bireme_launcher.cluster.remote import calls, connection
    from bireme_launcher.protocol.calls import wait_for

    until, pause = time.monotonic() + _TRIES_FOR, 2.0
    while time.monotonic() < until:
        with (
            contextlib.suppress(ClusterError),
            contextlib.closing(connection.connect(address)) as to,
        ):
            wait_for(to.submit(calls.ToController(actor, calls.Retire())), 60)
            return
        time.sleep(pause)
        pause = min(pause * 1.2, 30)  # each try may start a job there


if __name__ == "__main__":
    main(*sys.argv[1:])
