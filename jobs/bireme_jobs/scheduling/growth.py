"""Nodes that are not there yet: which a job would use, and how to ask an autoscaler for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bireme_jobs.errors import ClusterError
from bireme_jobs.plan import Amounts, Autoscaler, Bundle, Node, NodeType
from bireme_jobs.scheduling.fitting import Counts, Demand, Room, Size, capacity, within
from bireme_jobs.scheduling.needs import Layout, Needs, amounts_of, size_of
from bireme_jobs.scheduling.shares import WHOLE
from bireme_jobs.spec import JobSpec
from bireme_jobs.wording import counted

# Few machines have more GPUs.
_GPUS = 8 * WHOLE
_PLENTY = 1 << 62


@dataclass(frozen=True)
class Group:
    """Room that is wanted all at once. Its bundles name no replicas."""

    bundles: tuple[Bundle, ...]
    # Each on a node of its own. Otherwise the autoscaler packs them as it likes.
    spread: bool


@dataclass(frozen=True)
class Request:
    """One way to tell an autoscaler what a job needs."""

    groups: tuple[Group, ...]
    # It leaves out something that the job needs, so the nodes that it brings may not do.
    vague: bool = False
    # Held meanwhile, so that nodes which are up cannot meet it.
    blocks: tuple[Group, ...] = ()


class Largest:
    """The cluster when its autoscaler has started all that it may."""

    def __init__(self, needs: Needs, autoscaler: Autoscaler, at_least: int = 0) -> None:
        types = autoscaler.node_types or ()
        self._most = autoscaler.most
        # A limit may be in the billions, and a job has no use for more nodes than replicas.
        enough = min(autoscaler.most, max(needs.replicas, at_least))
        self.rooms = [
            room
            for kind in types
            for room in [needs.room(kind.total, kind.gpu_types)] * min(kind.most, enough)
        ]
        # What is asked for. The rest can be checked only when the nodes are there.
        self.needs = needs if needs.fit(self.rooms) else _declared(needs, types)

    def fit(self) -> Layout | None:
        found = self.needs.fit(self.rooms)
        return found if found and len(found) <= self._most else None

    def refusal(self) -> ClusterError:
        hint = "Raise the autoscaler's max_workers, or ask for less."
        if found := self.needs.fit(self.rooms):
            limit = f"the autoscaler allows {self._most}"
            return ClusterError(f"The job needs {counted(len(found), 'node')}; {limit}.", hint)
        if not self.rooms:
            return ClusterError("The head offers no CPUs, and the autoscaler adds no node.", hint)
        error = self.needs.refusal(self.rooms)
        counting = "That counts every node that the autoscaler can add."
        return ClusterError(f"{error.message} {counting}", error.hint)


def _declared(needs: Needs, types: Sequence[NodeType]) -> Needs:
    """Without what the node types are silent about, since an autoscaler takes that to be absent.

    A node finds its own memory and type of GPU when it starts.
    """
    named = {name for kind in types for name in kind.gpu_types}
    any_gpu = any(kind.total.gpus and not kind.gpu_types for kind in types)
    any_memory = not all(kind.total.memory for kind in types)

    def declared(demand: Demand) -> Demand:
        size = demand.size.changed("memory", 0) if any_memory else demand.size
        unnamed = any_gpu and demand.gpu_type not in named
        return replace(demand, size=size, gpu_type=None if unnamed else demand.gpu_type)

    return Needs(needs.job, tuple(map(declared, needs.demands)), declared(needs.setup))


def imagine(needs: Needs, rooms: Sequence[Room]) -> list[Room]:
    """These nodes, and more like those that hold each role; where none does, large ones."""
    imagined = list(rooms)
    usable = [room for room in dict.fromkeys(rooms) if capacity(needs.setup, room)]
    for demand in needs.demands:
        gpus = max(demand.size.gpus, needs.setup.size.gpus)
        size = dict.fromkeys(needs.parts, _PLENTY) | {"gpus": gpus and max(gpus, _GPUS)}
        types = tuple(filter(None, (demand.gpu_type, needs.setup.gpu_type)))
        alike = [room for room in usable if capacity(demand, room)]
        best = max(alike or [Room(Size.having(size), types)], key=lambda r: capacity(demand, r))
        imagined += [best] * -(-demand.replicas // capacity(demand, best))
    return imagined


def requests(
    job: JobSpec, nodes: Sequence[Node], autoscaler: Autoscaler | None, *, exclusive: bool
) -> Iterator[Request]:
    """What to ask for, best first. Each is tried when the one before has brought nothing."""
    needs = Needs.of(job)
    live = [needs.room(node.total, node.gpu_types) for node in nodes]
    if autoscaler is None:
        # For the sake of one that we did not find, or of somebody who reads `ray status`.
        yield from _laid_out(needs, imagine(needs, live), vague=False)
    elif autoscaler.node_types is not None:
        largest = Largest(needs, autoscaler)
        if largest.fit():
            vague = largest.needs != needs
            yield from _laid_out(largest.needs, largest.rooms, vague=vague, whole=exclusive)
    else:
        # KubeRay's node types name no type of GPU unless their owner adds it.
        untyped = [replace(demand, gpu_type=None) for demand in (*needs.demands, needs.setup)]
        loose = Needs(job, tuple(untyped[:-1]), untyped[-1])
        for asked, vague in [(needs, False), (loose, True)][: 1 + (loose != needs)]:
            if exclusive:
                yield from _laid_out(asked, live, vague=vague, whole=True)
            yield from _laid_out(asked, imagine(asked, []), vague=vague)
            yield Request(_by_replica(asked), vague)


def elsewhere(request: Request, nodes: Sequence[Node]) -> Request | None:
    """The request in a form that these nodes cannot meet; None if they cannot as it is.

    It then needs some CPU, and all the CPUs that they have free are taken.
    """
    groups = tuple(replace(g, bundles=tuple(map(_with_cpu, g.bundles))) for g in request.groups)
    wanted = {(size_of(b.amounts), b.gpu_type) for group in groups for b in group.bundles}
    blocks = tuple(
        Group((Bundle((), Amounts(node.free.cpus, custom={f"node:{node.host}": 0.001})),), False)
        for node in nodes
        if any(within(s, size_of(node.free)) and t in (None, *node.gpu_types) for s, t in wanted)
    )
    return Request(groups, request.vague, blocks) if blocks else None


def _with_cpu(bundle: Bundle) -> Bundle:
    return replace(bundle, amounts=replace(bundle.amounts, cpus=bundle.amounts.cpus or 0.001))


def _bundle(needs: Needs, counts: Counts, cpus: int = 0) -> Bundle:
    size = needs.reserved(counts)
    return Bundle((), amounts_of(size._replace(cpus=cpus or size.cpus)), needs.gpu_type(counts))


def _laid_out(
    needs: Needs, rooms: Sequence[Room], *, vague: bool, whole: bool = False
) -> Iterator[Request]:
    """With `whole`, each bundle takes all of a node's CPUs, which no node that is in use has."""
    if layout := needs.fit(rooms):
        bundles = [_bundle(needs, c, rooms[node].size.cpus * whole) for node, c in layout.items()]
        yield Request((Group(tuple(bundles), spread=len(bundles) > 1),), vague)


def _by_replica(needs: Needs) -> tuple[Group, ...]:
    """A bundle for each replica suits nodes of any size."""
    # Setup runs once on a node, so it must not be counted for every replica.
    bare = replace(needs, setup=replace(needs.setup, size=Size(0, 0, 0)))
    groups, packed = [], list[Bundle]()
    for role, demand in enumerate(needs.demands):
        one = tuple(int(other == role) for other in range(len(needs.demands)))
        if demand.spread and demand.replicas > 1:
            groups.append(Group((_bundle(needs, one),) * demand.replicas, spread=True))
        else:
            packed += [_bundle(needs, one), *[_bundle(bare, one)] * (demand.replicas - 1)]
    return (*groups, Group(tuple(packed), spread=False)) if packed else tuple(groups)
