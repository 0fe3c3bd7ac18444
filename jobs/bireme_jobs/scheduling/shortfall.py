"""Why a job does not fit, and what would."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bireme_jobs.errors import ClusterError
from bireme_jobs.scheduling.fitting import CUSTOM, Demand, Room, capacity, fit, parts
from bireme_jobs.scheduling.shares import WHOLE
from bireme_jobs.spec import JobSpec
from bireme_jobs.wording import counted, listing, shorten


def _bare(part: str, amount: int) -> str:
    if part != "memory":
        return f"{amount / WHOLE:.10g}"
    unit, scale = ("Gi", 2**30) if amount >= 2**30 else ("Mi", 2**20)
    # Rounded down, so that asking for this much succeeds.
    return f"{amount * 10 // scale / 10:.10g}{unit}"


def _named(part: str, amount: int, gpu_type: str | None = None) -> str:
    if part == "memory":
        return f"{_bare(part, amount)} of memory"
    if part.startswith(CUSTOM):
        return f"{_bare(part, amount)} of {shorten(part.removeprefix(CUSTOM))}"
    noun = "CPU" if part == "cpus" else f"{gpu_type} GPU" if gpu_type else "GPU"
    return counted(amount / WHOLE, noun)


def _set(key: str, part: str, amount: int) -> str:
    name, value = part.removeprefix(CUSTOM), _bare(part, amount)
    # A dot would divide the key.
    if "." in name:
        part, value = "custom", f"{{{json.dumps(name)}: {value}}}"
    return "--set " + shlex.quote(f"{key}.{part}={value}")


def _whole(demand: Demand) -> str:
    sizes = demand.size.amounts().items()
    return listing([_named(part, n, demand.gpu_type) for part, n in sizes] or ["a place"])


def _typed(demand: Demand, rooms: Sequence[Room]) -> list[Room]:
    return [room for room in rooms if not demand.gpu_type or demand.gpu_type in room.gpu_types]


def _lacking(demand: Demand, rooms: Sequence[Room]) -> Iterator[tuple[str, int, int]]:
    """(part, needed, the most on a node) for each part that no node has enough of."""
    for part, needed in demand.size.amounts().items():
        most = max((room.size.of(part) for room in _typed(demand, rooms)), default=0)
        if needed > most:
            yield part, needed, most


def explain(
    job: JobSpec, demands: Mapping[str, Demand], setup: Demand, rooms: Sequence[Room]
) -> ClusterError:
    if not rooms:
        return ClusterError(
            "The cluster has no node to run on: its head offers no CPUs, and no worker has joined.",
            "If workers are on their way, pass --wait-for-nodes.",
        )
    for name, demand in (("", setup), *demands.items()):
        if not any(capacity(demand, room) for room in rooms):
            key = f"roles.{name}.resources" if name else "setup.resources"
            return _too_large(name or "setup", key, demand, rooms)
    usable = [room for room in rooms if capacity(setup, room)]
    among = "" if len(usable) == len(rooms) else f" with the {_whole(setup)} that setup needs"
    for name, demand in demands.items():
        seats = sum(capacity(demand, room) for room in usable)
        if seats < demand.replicas and (demand.spread or not seats):
            why = "spread" if job.roles[name].spread else "each Paddle v2 pserver has its own host"
            return ClusterError(
                f"{name} needs {counted(demand.replicas, 'node')} ({why}); "
                f"the cluster has {seats}{among} that can hold a replica."
                if seats
                else f"{name} needs {_whole(demand)} on one node; no node{among} has that.",
                _advice(job, demands, usable),
            )
    return ClusterError(_in_all(demands, usable, among), _advice(job, demands, usable))


def _too_large(name: str, key: str, demand: Demand, rooms: Sequence[Room]) -> ClusterError:
    if not _typed(demand, rooms):
        types = sorted({kind for room in rooms for kind in room.gpu_types})
        return ClusterError(
            f"{name} needs GPUs of type {demand.gpu_type}; "
            f"the cluster has {listing(types) if types else 'none with a type'}.",
            f"Try --set {key}.gpu_type={max(types, key=len, default='')}",
        )
    for part, needed in demand.size.custom:
        if not any(room.size.of(part) for room in rooms):
            return ClusterError(
                f"{name} needs {_named(part, needed)}; no node has that custom resource.",
                "Check its name and letter case against `ray status`: a node gets one only from "
                f"`ray start --resources`. To run without it, try {_set(key, part, 0)}",
            )
    if lacking := list(_lacking(demand, rooms)):
        needs = listing(_named(part, needed, demand.gpu_type) for part, needed, _ in lacking)
        has = listing(_bare(part, most) for part, _, most in lacking)
        sets = " ".join(_set(key, part, most) for part, _, most in lacking)
        return ClusterError(
            f"{name} needs {needs} on one node; the largest node has {has}.", f"Try {sets}"
        )
    # Each part is there, but on different nodes.
    best = max(_typed(demand, rooms), key=lambda r: (min(r.size.gpus, demand.size.gpus), r.size))
    short = [(p, best.size.of(p)) for p, n in demand.size.amounts().items() if best.size.of(p) < n]
    return ClusterError(
        f"{name} needs {_whole(demand)} on one node; the closest node has only "
        f"{listing(_named(part, has) for part, has in short)}.",
        "Try " + " ".join(_set(key, part, has) for part, has in short),
    )


def _in_all(demands: Mapping[str, Demand], rooms: Sequence[Room], among: str) -> str:
    cluster = f"the nodes{among} have" if among else "the cluster has"
    for part in parts(demand.size for demand in demands.values()):
        each = {name: d.size.of(part) * d.replicas for name, d in demands.items()}
        needed, has = sum(each.values()), sum(room.size.of(part) for room in rooms)
        if needed > has:
            users = [name for name, amount in each.items() if amount]
            who = f"{listing(users)} need{'s' if len(users) == 1 else ''}"
            return f"{who} {_named(part, needed)} in all; {cluster} {_bare(part, has)}."
    for name, demand in demands.items():
        if (seats := sum(capacity(demand, room) for room in rooms)) < demand.replicas:
            return (
                f"{name} needs {demand.replicas} times {_whole(demand)}; "
                f"{cluster} room for {seats}."
            )
    return (
        f"{listing(demands)} each fit, but no way was found to put them together "
        f"on {counted(len(rooms), 'node')}{among}."
    )


def _fits(demands: Mapping[str, Demand], rooms: Sequence[Room]) -> bool:
    # Advice takes dozens of tries, and a refusal should come at once.
    return fit(list(demands.values()), rooms, patience=200) is not None


def _advice(job: JobSpec, demands: Mapping[str, Demand], rooms: Sequence[Room]) -> str:
    """A change that has been tried, and fits."""

    def fits(name: str, changed: Demand) -> bool:
        return _fits({**demands, name: changed}, rooms)

    for name, demand in demands.items():
        if job.roles[name].spread and fits(name, replace(demand, spread=False)):
            return f"Try --set roles.{name}.spread=false"
    for name, demand in sorted(demands.items(), key=lambda item: -item[1].replicas)[:4]:
        fitting, failing = 0, demand.replicas
        while failing - fitting > 1:
            middle = (fitting + failing) // 2
            if fits(name, replace(demand, replicas=middle)):
                fitting = middle
            else:
                failing = middle
        if fitting:
            return f"Try --set roles.{name}.replicas={fitting}"
    for part in parts(demand.size for demand in demands.values()):
        if sets := _shrunk(demands, rooms, part):
            return f"Try {sets}"
    return "Ask for fewer replicas or resources, or add nodes."


def _shrunk(demands: Mapping[str, Demand], rooms: Sequence[Room], part: str) -> str | None:
    """The same, smaller amount of one resource for every role that asks for more."""
    users = [demand for demand in demands.values() if demand.size.of(part)]
    if not users:
        return None
    amount = sum(room.size.of(part) for room in rooms) // sum(d.replicas for d in users)
    units = (2**30, 2**20) if part == "memory" else (WHOLE, WHOLE // 100)
    amount = next((amount // unit * unit for unit in units if amount >= unit), 0)
    smaller = {
        name: replace(demand, size=demand.size.changed(part, amount))
        for name, demand in demands.items()
        if demand.size.of(part) > amount
    }
    if not amount or not smaller or not _fits({**demands, **smaller}, rooms):
        return None
    return " ".join(_set(f"roles.{name}.resources", part, amount) for name in smaller)


def waiting_for(bundles: Sequence[Demand], free: Sequence[Room]) -> str:
    largest_first = sorted(bundles, key=lambda b: (b.size.gpus, b.size), reverse=True)
    for bundle in dict.fromkeys(largest_first):
        for part, needed, most in _lacking(bundle, free):
            verb = "are" if part != "memory" and most > WHOLE else "is"
            has = _bare(part, most) if most else "none"
            return f"{_named(part, needed, bundle.gpu_type)} on one node; {has} {verb} free"
        # Any bundle that is at least as large competes for the same nodes.
        rivals = sum(
            capacity(bundle, Room(b.size, (b.gpu_type,) if b.gpu_type else ())) for b in bundles
        )
        if (ready := sum(capacity(bundle, room) for room in free)) < rivals:
            nodes = "one node" if rivals == 1 else f"each of {rivals} nodes"
            have = "no node has" if not ready else f"{ready} {'has' if ready == 1 else 'have'}"
            return f"{_whole(bundle)} on {nodes}; {have} that free"
    return f"Ray to reserve {counted(len(bundles), 'node')}"


def in_all(demands: Sequence[Demand]) -> str:
    """What a job's replicas take together: "16 GPUs and 32 CPUs"."""
    gpu_type, *others = {demand.gpu_type for demand in demands if demand.size.gpus} or {None}
    totals = [
        _named(part, total, None if others else gpu_type)
        for part in parts(demand.size for demand in demands)
        if (total := sum(demand.size.of(part) * demand.replicas for demand in demands))
    ]
    return listing(totals or [f"room for {counted(sum(d.replicas for d in demands), 'replica')}"])
