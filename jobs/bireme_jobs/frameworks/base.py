"""What a framework is told about a job, and what it answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bireme_jobs.plan import Grant
from bireme_jobs.spec import JobSpec

Variables = dict[str, str]

NCCL_INTERFACE = "NCCL_SOCKET_IFNAME"


@dataclass(frozen=True)
class Fault:
    """Something wrong with the key at `path`, perhaps together with those in `also`."""

    path: tuple[str, ...]
    message: str
    hint: str | None = None
    also: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Seat:
    """Where one replica runs."""

    role: str
    index: int
    node: int
    host: str
    port: int
    gpus: tuple[str, ...]

    @property
    def endpoint(self) -> str:
        return endpoint(self.host, self.port)


@dataclass(frozen=True)
class Layout:
    job: JobSpec
    # Each role's replicas, in index order.
    seats: Mapping[str, Sequence[Seat]]
    # The GPUs that each replica sees, its own among them.
    visible: Mapping[Seat, tuple[str, ...]]
    grants: Sequence[Grant]
    attempt: int

    def of(self, roles: Iterable[str]) -> list[Seat]:
        return [seat for role in roles for seat in self.seats[role]]

    def spare_port(self, seat: Seat, number: int = 0) -> int:
        """One of the `Adapter.spare_ports` on the seat's node. They lead its grant."""
        return self.grants[seat.node].ports[number]


class Adapter:
    """A job with no framework. Each framework overrides what it needs."""

    services_end_by_themselves = False
    # Whether a replica with one GPU sees those of its role's other replicas on the node.
    shows_peers_gpus = False

    def faults(self, job: JobSpec) -> Iterator[Fault]:
        return iter(())

    def spare_ports(self, job: JobSpec) -> int:
        """Ports on each node beyond one for each replica."""
        return 0

    def same_port_role(self, job: JobSpec) -> str | None:
        """A role whose replicas all listen on the first spare port, and so need a host each."""
        return None

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        return iter(())

    def defaults(self, layout: Layout, seat: Seat) -> Variables:
        """Variables that give way to what the replica inherits."""
        return {}


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def endpoints(seats: Iterable[Seat]) -> str:
    return ",".join(seat.endpoint for seat in seats)


def trainer_roles(job: JobSpec) -> list[str]:
    return [name for name, role in job.roles.items() if not role.service]


def service_roles(job: JobSpec) -> list[str]:
    return [name for name, role in job.roles.items() if role.service]


@dataclass(frozen=True)
class Place:
    """A seat's position in a group of seats."""

    rank: int
    local_rank: int
    local_size: int
    node_rank: int
    nodes: int


def places(seats: Sequence[Seat]) -> Iterator[tuple[Seat, Place]]:
    by_node: dict[int, dict[Seat, int]] = {}
    for seat in seats:
        local = by_node.setdefault(seat.node, {})
        local[seat] = len(local)
    node_ranks = {node: rank for rank, node in enumerate(by_node)}
    for rank, seat in enumerate(seats):
        local = by_node[seat.node]
        yield seat, Place(rank, local[seat], len(local), node_ranks[seat.node], len(by_node))


def at_most_one(job: JobSpec, role: str) -> Iterator[Fault]:
    if role in job.roles and job.roles[role].replicas > 1:
        yield Fault(("roles", role, "replicas"), f"{job.framework} takes only one {role}.")
