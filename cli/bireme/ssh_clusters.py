"""Starting, looking at and ending clusters of machines that the user can ssh to."""

from collections.abc import Callable
from dataclasses import dataclass

from bireme import stored
from bireme_jobs.errors import BiremeError, ClusterError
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
    # The IDs of what could not be stopped in order and fetched, and why.
    unfetched: dict[str, str]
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
    stopped, unfetched = _stop(going, say)
    left = {host: error.message for host, error in lifecycle.down(cluster, forget=forget).items()}
    return Ended(cluster.address, tuple(n.host for n in cluster.nodes), stopped, unfetched, left)


def _stop(going: list[str], say: Callable[[str], None]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Stopping also fetches logs and output. Returns what we stopped, and what we failed to."""
    failed: dict[str, str] = {}
    for wait in (False, True):
        for identity in going:
            if wait:
                say(f"waiting for {identity}")
            try:
                stored.stop(identity, wait=wait)
                failed.pop(identity, None)
            except BiremeError as error:
                failed[identity] = error.message
    # Some had ended by themselves, and only were not fetched yet.
    ended = {row.id for row in stored.list_stored(None) if row.state == "stopped"}
    return tuple(one for one in going if one in ended and one not in failed), failed
