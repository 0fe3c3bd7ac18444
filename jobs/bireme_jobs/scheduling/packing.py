"""A job's replicas, grouped into one bundle for each node."""

from collections.abc import Sequence
from dataclasses import replace

from bireme_jobs import frameworks
from bireme_jobs.plan import Amounts, Bundle, Node
from bireme_jobs.scheduling import shortfall
from bireme_jobs.scheduling.fitting import Counts, Demand, Room, Size, capacity, fit, load, within
from bireme_jobs.scheduling.shares import WHOLE, steps
from bireme_jobs.spec import JobSpec, Resources

# More copies than anyone runs at once.
_MANY = 1024


def pack(
    job: JobSpec, nodes: Sequence[Node], *, wait_for_nodes: bool = False
) -> tuple[Bundle, ...]:
    """Lay the job out on what is free now, or else on the whole cluster, where it will queue.

    Raises ClusterError if it can never fit. With `wait_for_nodes`, it is laid out on further
    nodes instead, for an autoscaler to add.
    """
    demands, setup = _demands(job), _setup(job)
    whole = [_room(node, node.total) for node in nodes]
    for rooms in ([_room(node, node.free) for node in nodes], whole):
        if found := _fit(demands, setup, rooms):
            return _bundles(job, demands, setup, list(found.values()))
    if wait_for_nodes and (found := _fit(demands, setup, whole + _imagine(demands, setup, whole))):
        return _bundles(job, demands, setup, list(found.values()))
    raise shortfall.explain(job, dict(zip(job.roles, demands, strict=True)), setup, whole)


def copies(job: JobSpec, nodes: Sequence[Node]) -> int | None:
    """How many runs of the job the whole cluster holds at once; None if it reserves nothing."""
    demands, setup = _demands(job), _setup(job)
    if not any(any(demand.size) for demand in (*demands, setup)):
        return None
    rooms = [_room(node, node.total) for node in nodes]
    for count in range(_MANY):
        if not (found := _fit(demands, setup, rooms)):
            return count
        for node, counts in found.items():
            rooms[node] = _without(rooms[node], _reserved(demands, setup, counts))
    return _MANY


def waiting_for(bundles: Sequence[Bundle], nodes: Sequence[Node]) -> str:
    """What a queued job lacks, to follow "waiting for": "4 GPUs on one node; 1 is free"."""
    wanted = [Demand(_size(bundle.amounts), 1, True, bundle.gpu_type) for bundle in bundles]
    return shortfall.waiting_for(wanted, [_room(node, node.free) for node in nodes])


def _size(amounts: Amounts | Resources) -> Size:
    return Size(steps(amounts.cpus), steps(amounts.gpus), int(amounts.memory or 0))


def _room(node: Node, amounts: Amounts) -> Room:
    return Room(_size(amounts), tuple(node.gpu_types))


def _demand(resources: Resources, replicas: int, spread: bool) -> Demand:
    return Demand(
        _size(resources), replicas, spread, resources.gpu_type if resources.gpus else None
    )


def _demands(job: JobSpec) -> list[Demand]:
    apart = frameworks.adapter(job).same_port_role(job)
    return [
        _demand(role.resources, role.replicas, role.spread or name == apart)
        for name, role in job.roles.items()
    ]


def _setup(job: JobSpec) -> Demand:
    return _demand(job.setup.resources if job.setup else Resources(), 1, False)


def _fit(demands: list[Demand], setup: Demand, rooms: list[Room]) -> dict[int, Counts] | None:
    usable = [node for node, room in enumerate(rooms) if capacity(setup, room)]
    found = fit(demands, [rooms[node] for node in usable])
    return found and {usable[node]: counts for node, counts in found.items()}


def _reserved(demands: list[Demand], setup: Demand, counts: Counts) -> Size:
    # Setup has ended when the replicas start.
    return Size(*map(max, load(demands, counts), setup.size))


def _without(room: Room, size: Size) -> Room:
    cpus, gpus, memory = (has - needs for has, needs in zip(room.size, size, strict=True))
    # What is left of a GPU is of no use if the next copy does not fit on it.
    if size.gpus and gpus % WHOLE < size.gpus < WHOLE:
        gpus -= gpus % WHOLE
    return replace(room, size=Size(cpus, gpus, memory))


def _imagine(demands: list[Demand], setup: Demand, rooms: list[Room]) -> list[Room]:
    """More nodes like those that hold each role; where none does, nodes that hold one replica."""
    imagined = []
    for demand in demands:
        gpu_type = demand.gpu_type or setup.gpu_type
        least = Room(Size(*map(max, demand.size, setup.size)), (gpu_type,) if gpu_type else ())
        alike = [r for r in rooms if within(least.size, r.size) and capacity(setup, r)]
        best = max([*alike, least], key=lambda room: capacity(demand, room))
        imagined += [best] * -(-demand.replicas // capacity(demand, best))
    return imagined


def _bundles(
    job: JobSpec, demands: list[Demand], setup: Demand, layout: list[Counts]
) -> tuple[Bundle, ...]:
    # The trainers' nodes come first, so that ranks run on from node to node.
    services = [role.service for role in job.roles.values()]
    roles = sorted(range(len(demands)), key=services.__getitem__)
    layout.sort(key=lambda counts: [counts[role] for role in roles], reverse=True)
    placed = dict.fromkeys(job.roles, 0)
    bundles = []
    for counts in layout:
        replicas = []
        for name, count in zip(job.roles, counts, strict=True):
            replicas += [(name, placed[name] + offset) for offset in range(count)]
            placed[name] += count
        size = _reserved(demands, setup, counts)
        present = [demand for demand, count in zip(demands, counts, strict=True) if count]
        bundles.append(
            Bundle(
                tuple(replicas),
                Amounts(size.cpus / WHOLE, size.gpus / WHOLE, size.memory),
                next((d.gpu_type for d in (*present, setup) if d.gpu_type), None),
            )
        )
    return tuple(bundles)
