"""Starting, looking at and ending clusters of machines that the user can ssh to."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from bireme import stored
from bireme_jobs.errors import ClusterError
from bireme_jobs.wording import listing
from bireme_launcher.cluster.ssh import choices, lifecycle, record, starting
from bireme_launcher.cluster.ssh.lifecycle import SshClusterStatus
from bireme_launcher.cluster.ssh.record import Cluster, Options


@dataclass(frozen=True)
class Ended:
    address: str
    hosts: tuple[str, ...]
    # The IDs of what had to be stopped first.
    stopped: tuple[str, ...]
    # The hosts where Ray may still be running, and why.
    left: dict[str, str]


def up(hosts: str, options: Options, say: Callable[[str], None]) -> SshClusterStatus:
    return lifecycle.status(starting.up(choices.parse_hosts(hosts), options, say))


def status(hosts: str | None) -> list[SshClusterStatus]:
    return [lifecycle.status(cluster) for cluster in _having(hosts)]


def down(hosts: str | None, *, forget: bool, say: Callable[[str], None]) -> list[Ended]:
    if not _having(hosts):
        return []
    with record.changing(say):
        return [_down(cluster, forget, say) for cluster in _having(hosts)]


def check_ended(ended: list[Ended]) -> None:
    if left := {host: why for cluster in ended for host, why in cluster.left.items()}:
        raise ClusterError(
            "\n".join([*left.values(), f"Ray may still be running on {listing(left)}."]),
            f"Try again with `bireme cluster down --hosts {','.join(left)}`, and add --forget "
            "for a host that is gone for good.",
        )


def _having(hosts: str | None) -> list[Cluster]:
    """Those that have any of these hosts; all for None."""
    if hosts is None:
        return record.clusters()
    names = choices.parse_hosts(hosts)
    return [c for c in record.clusters() if any(node.host in names for node in c.nodes)]


def _down(cluster: Cluster, forget: bool, say: Callable[[str], None]) -> Ended:
    going = [
        row.id
        for row in stored.list_stored(None)
        if row.state in ("pending", "running", "detached")
        and row.address
        and record.find(row.address) == cluster
    ]
    stopped = []
    # Stopping a run also fetches its logs and output. A cluster that cannot do that still ends.
    with contextlib.suppress(ClusterError):
        for identity in going:
            say(f"stopping {identity}")
            stored.stop(identity, wait=False)
        for identity in going:
            stored.stop(identity)
            stopped.append(identity)
    left = {host: error.message for host, error in lifecycle.down(cluster, forget=forget).items()}
    return Ended(cluster.address, tuple(n.host for n in cluster.nodes), tuple(stopped), left)
