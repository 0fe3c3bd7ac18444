"""A job's replicas, grouped into one bundle for each node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bireme_jobs.plan import Autoscaler, Bundle, Node
from bireme_jobs.scheduling import growth, shortfall
from bireme_jobs.scheduling.fitting import Demand, Room, Size, capacity
from bireme_jobs.scheduling.needs import Needs, size_of
from bireme_jobs.scheduling.shares import WHOLE
from bireme_jobs.spec import JobSpec

# More copies than anyone runs at once.
_MANY = 1024


def pack(
    job: JobSpec,
    nodes: Sequence[Node],
    *,
    wait_for_nodes: bool = False,
    autoscaler: Autoscaler | None = None,
) -> tuple[Bundle, ...]:
    """Lay the job out on what is free now, or else on the whole cluster, where it will queue.

    Failing that, the layout is a forecast, on nodes that the autoscaler or `wait_for_nodes`
    promises. Raises ClusterError if the job can never fit.
    """
    if bundles := on_live_nodes(job, nodes):
        return bundles
    needs = Needs.of(job)
    whole = [needs.room(node.total, node.gpu_types) for node in nodes]
    if autoscaler and autoscaler.node_types is not None:
        largest = growth.Largest(needs, autoscaler)
        if found := largest.fit():
            return needs.bundles(found)
        if not wait_for_nodes:
            raise largest.refusal()
    if (wait_for_nodes or autoscaler) and (found := needs.fit(growth.imagine(needs, whole))):
        return needs.bundles(found)
    raise needs.refusal(whole)


def on_live_nodes(job: JobSpec, nodes: Sequence[Node]) -> tuple[Bundle, ...]:
    """Empty if the job does not fit on these nodes, even when they are idle."""
    return _on(job, nodes, free=True) or _on(job, nodes, free=False)


def on_free_room(job: JobSpec, nodes: Sequence[Node]) -> tuple[Bundle, ...]:
    """Empty if the job cannot start now."""
    return _on(job, nodes, free=True)


def _on(job: JobSpec, nodes: Sequence[Node], *, free: bool) -> tuple[Bundle, ...]:
    needs = Needs.of(job)
    rooms = [needs.room(node.free if free else node.total, node.gpu_types) for node in nodes]
    return needs.bundles(needs.fit(rooms) or {})


def copies(job: JobSpec, nodes: Sequence[Node], autoscaler: Autoscaler | None = None) -> int | None:
    """How many runs of the job the cluster holds at once, when it has grown all that it can.

    None if the job reserves nothing, or the cluster's limit is not known.
    """
    needs = Needs.of(job)
    if not any(any(demand.size) for demand in (*needs.demands, needs.setup)):
        return None
    live = _copies(needs, [needs.room(n.total, n.gpu_types) for n in nodes], len(nodes))
    if not autoscaler:
        return live
    if autoscaler.node_types is None:
        return None
    largest = growth.Largest(needs, autoscaler, at_least=_MANY)
    return max(live, _copies(largest.needs, largest.rooms, autoscaler.most))


def most_nodes(nodes: Sequence[Node], autoscaler: Autoscaler | None) -> int | None:
    """None if the cluster's limit is not known."""
    if autoscaler is None:
        return len(nodes)
    if autoscaler.node_types is None:
        return None
    return max(len(nodes), min(autoscaler.most, sum(kind.most for kind in autoscaler.node_types)))


def _copies(needs: Needs, rooms: Sequence[Room], most_nodes: int) -> int:
    untouched, begun = Counter(rooms), list[Room]()
    for count in range(_MANY):
        # Of like nodes, one copy can use no more than it has replicas.
        fresh = [room for room, n in untouched.items() for _ in range(min(n, needs.replicas))]
        offered = begun + fresh
        if not (found := needs.fit(offered)):
            return count
        untouched.subtract(offered[node] for node in found if node >= len(begun))
        if len(rooms) - untouched.total() > most_nodes:
            return count
        left = [room for node, room in enumerate(begun) if node not in found]
        left += [_without(offered[node], needs.reserved(counts)) for node, counts in found.items()]
        begun = [room for room in left if any(capacity(demand, room) for demand in needs.demands)]
    return _MANY


def waiting_for(bundles: Sequence[Bundle], nodes: Sequence[Node]) -> str:
    """What a queued job lacks, to follow "waiting for": "4 GPUs on one node; 1 is free"."""
    wanted = [Demand(size_of(bundle.amounts), 1, True, bundle.gpu_type) for bundle in bundles]
    return shortfall.waiting_for(wanted, [Room(size_of(n.free), n.gpu_types) for n in nodes])


def _without(room: Room, size: Size) -> Room:
    left = {part: has - size.of(part) for part, has in room.size.amounts().items()}
    # What is left of a GPU is of no use if the next copy does not fit on it.
    if size.gpus and left["gpus"] % WHOLE < size.gpus < WHOLE:
        left["gpus"] -= left["gpus"] % WHOLE
    return replace(room, size=Size.having(left))
