"""Ports that two jobs never share."""

import random
import socket

from bireme_jobs.errors import ClusterError
from bireme_launcher.protocol.cluster import LOOPBACK

# Above Ray's worker ports and below the kernel's ephemeral ones, so that neither takes one of
# ours between our check and the replica's bind.
FIRST, LAST = 20000, 32767


class Ports:
    """Consecutive free ports, ours until `close` or our death.

    A claim is a name in the abstract socket namespace. That has the very scope of a port (one
    network namespace, every user and cluster in it), and the kernel frees it when we die.
    """

    def __init__(self, host: str, count: int, first: int | None = None) -> None:
        """They begin at `first` if they can."""
        # Replicas may listen on every address, but the local cluster touches loopback alone.
        self._address = host if host == LOOPBACK else ""
        self._claims: list[socket.socket] = []
        span = LAST - FIRST + 1
        start = first - FIRST if first else random.SystemRandom().randrange(span)
        for step in range(span + count):
            port = FIRST + (start + step) % span
            if port == FIRST:
                self.close()
            if not self._claim(port):
                self.close()
            elif len(self._claims) >= count:
                self.numbers = tuple(range(port - count + 1, port + 1))
                return
        self.close()
        raise ClusterError(f"this node has no {count} free ports in a row in {FIRST}-{LAST}.")

    def _claim(self, port: int) -> bool:
        self._claims.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        with socket.socket() as probe:
            try:
                self._claims[-1].bind(f"\0bireme-port-{port}")
                probe.bind((self._address, port))
            except OSError:
                return False
        return True

    def close(self) -> None:
        for claim in self._claims:
            claim.close()
        self._claims = []


def accepts(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=0.5).close()
    except OSError:
        return False
    return True
