"""Looking at the clusters that we made, and ending them."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Literal

from bireme_jobs.errors import ClusterError
from bireme_launcher.cluster.ssh.fleet import Fleet
from bireme_launcher.cluster.ssh.host.ray_node import Member
from bireme_launcher.cluster.ssh.host.serve import Host
from bireme_launcher.cluster.ssh.record import Cluster, Node
from bireme_launcher.cluster.ssh.session import ANSWER_SECONDS, Session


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


def status(cluster: Cluster) -> SshClusterStatus:
    nodes = {node.host: node for node in cluster.nodes}
    members: dict[str, Member] = {}

    def look(session: Session) -> bool:
        node = nodes[session.host]
        session.greet(node.python, or_any=True)
        with session.within(ANSWER_SECONDS):
            if node.head:
                found = session.ask(Host.members, node.id, cluster.dashboard_port, cluster.token)
                members.update({member.ip: member for member in found or ()})
            return session.ask(Host.running, node.id)

    with contextlib.closing(Fleet()) as fleet:
        fleet.open(nodes)
        running, errors = fleet.attempt(look)
    hosts = tuple(
        _host_status(node, running.get(host, False), members.get(node.ip), errors.get(host))
        for host, node in nodes.items()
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
    nodes = {node.host: node for node in cluster.nodes}

    def end(session: Session) -> None:
        node = nodes[session.host]
        session.greet(node.python, or_any=True)
        with session.within(2 * ANSWER_SECONDS):
            session.ask(Host.end, node.id, node.folder)

    with contextlib.closing(Fleet()) as fleet:
        fleet.open(nodes)
        _, errors = fleet.attempt(end)
    left = () if forget else tuple(nodes[host] for host in errors)
    dataclasses.replace(cluster, nodes=left).save()
    return errors
