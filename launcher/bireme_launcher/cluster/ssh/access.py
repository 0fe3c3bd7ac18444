"""Reaching a cluster that we made: its token, and a tunnel to its dashboard."""

from collections.abc import Callable
from dataclasses import dataclass, field

from bireme_launcher.cluster.ssh import record


@dataclass(frozen=True)
class Access:
    # On loopback, to use in place of the address. It refuses connections once ssh has ended.
    url: str
    token: str = field(repr=False)
    close: Callable[[], None]


def open_access(address: str) -> Access | None:
    """None unless we made the cluster at this address. The tunnel ends with this process."""
    if (cluster := record.find(address)) is None:
        return None
    from bireme_launcher.cluster.ssh.tunnel import Tunnel

    tunnel = Tunnel(cluster)
    return Access(f"http://127.0.0.1:{tunnel.port}", cluster.token, tunnel.close)
