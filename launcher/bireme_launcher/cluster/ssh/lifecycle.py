"""Looking at the clusters that we made, and ending them."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster.ssh.fleet import Fleet
from bireme_launcher.cluster.ssh.host.ray_node import Member
from bireme_launcher.cluster.ssh.host.serve import Host
from bireme_launcher.cluster.ssh.record import Cluster, Node
from bireme_launcher.cluster.ssh.session import ANSWER_SECONDS, Session

T = TypeVar("T")


@dataclass(frozen=True)
class HostStatus:
    host: str
    ip: str
    head: bool
    # "unjoined": our Ray is running there, but the head does not count it or cannot be asked.
    state: Literal["up", "down", "unjoined", "unreachable"]
    cpus: float | None
    gpus: float | None
    # The folder there that has Ray's logs.
    logs: str
    # Why it is unreachable.
    error: str | None


@dataclass(frozen=True)
class SshClusterStatus:
    address: str
    # Every host is up.
    running: bool
    ray: str
    python: str
    hosts: tuple[HostStatus, ...]


def _visit(
    cluster: Cluster, work: Callable[[Session, Node], T]
) -> tuple[dict[str, T], dict[str, ClusterError]]:
    nodes = {node.host: node for node in cluster.nodes}

    def visit(session: Session) -> T:
        with session.within(2 * ANSWER_SECONDS):
            return work(session, nodes[session.host])

    with contextlib.closing(Fleet()) as fleet:
        missed = fleet.open({host: node.python for host, node in nodes.items()}, or_any=True)
        results, errors = fleet.attempt(visit, [host for host in nodes if host not in missed])
    return results, missed | errors


def status(cluster: Cluster) -> SshClusterStatus:
    members: dict[str, Member] = {}

    def look(session: Session, node: Node) -> bool:
        if node.head:
            found = session.ask(Host.members, node.id, cluster.dashboard_port, cluster.token)
            members.update({member.node: member for member in found})
        return session.ask(Host.running, node.id)

    running, errors = _visit(cluster, look)
    hosts = tuple(
        _host_status(n, running.get(n.host, False), members.get(n.id), errors.get(n.host))
        for n in cluster.nodes
    )
    whole = all(host.state == "up" for host in hosts)
    return SshClusterStatus(cluster.address, whole, cluster.ray, cluster.python, hosts)


def _host_status(
    node: Node, running: bool, member: Member | None, error: ClusterError | None
) -> HostStatus:
    return HostStatus(
        node.host,
        node.ip,
        node.head,
        "unreachable" if error else "down" if not running else "up" if member else "unjoined",
        member.cpus if member else None,
        member.gpus if member else None,
        f"{node.folder}/ray/session_latest/logs",
        error.message if error else None,
    )


def down(cluster: Cluster, *, forget: bool) -> dict[str, ClusterError]:
    """The hosts where it could not be ended. They stay on record, unless we `forget` them."""
    _, errors = _visit(cluster, lambda session, node: session.ask(Host.end, node.id, node.folder))
    left = () if forget else tuple(node for node in cluster.nodes if node.host in errors)
    dataclasses.replace(cluster, nodes=left).save()
    return errors
