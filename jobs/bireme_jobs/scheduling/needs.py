"""A job and a cluster's nodes in the terms of `fitting`, and its answer as bundles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bireme_jobs import frameworks
from bireme_jobs.errors import ClusterError
from bireme_jobs.plan import Amounts, Bundle
from bireme_jobs.scheduling import shortfall
from bireme_jobs.scheduling.fitting import (
    CUSTOM,
    Counts,
    Demand,
    Room,
    Size,
    capacity,
    fit,
    load,
    parts,
)
from bireme_jobs.scheduling.shares import WHOLE, steps
from bireme_jobs.spec import JobSpec, Resources

# Counts for each node that is used, by its position among the rooms.
Layout = dict[int, Counts]


def size_of(amounts: Amounts | Resources) -> Size:
    named = {"cpus": steps(amounts.cpus), "gpus": steps(amounts.gpus)}
    named |= {CUSTOM + name: steps(amount) for name, amount in amounts.custom.items()}
    return Size.having(named | {"memory": int(amounts.memory or 0)})


def amounts_of(size: Size) -> Amounts:
    custom = {part.removeprefix(CUSTOM): amount / WHOLE for part, amount in size.custom}
    return Amounts(size.cpus / WHOLE, size.gpus / WHOLE, size.memory, custom)


@dataclass(frozen=True)
class Needs:
    job: JobSpec
    # One for each role.
    demands: tuple[Demand, ...]
    setup: Demand

    @staticmethod
    def of(job: JobSpec) -> "Needs":
        apart = frameworks.adapter(job).same_port_role(job)
        demands = tuple(
            _demand(role.resources, role.replicas, role.spread or name == apart)
            for name, role in job.roles.items()
        )
        setup = job.setup.resources if job.setup else Resources()
        return Needs(job, demands, _demand(setup, 1, False))

    @property
    def replicas(self) -> int:
        return sum(demand.replicas for demand in self.demands)

    @cached_property
    def parts(self) -> list[str]:
        return parts(demand.size for demand in (*self.demands, self.setup))

    def room(self, amounts: Amounts, gpu_types: Sequence[str]) -> Room:
        # Nodes that differ only in what the job does not name are alike.
        size = size_of(amounts)
        return Room(Size.having({part: size.of(part) for part in self.parts}), tuple(gpu_types))

    def fit(self, rooms: Sequence[Room]) -> Layout | None:
        usable = [node for node, room in enumerate(rooms) if capacity(self.setup, room)]
        found = fit(self.demands, [rooms[node] for node in usable])
        return found and {usable[node]: counts for node, counts in found.items()}

    def reserved(self, counts: Counts) -> Size:
        # Setup has ended when the replicas start.
        size = load(self.demands, counts)
        return Size.having({p: max(size.of(p), self.setup.size.of(p)) for p in self.parts})

    def gpu_type(self, counts: Counts) -> str | None:
        present = [demand for demand, count in zip(self.demands, counts, strict=True) if count]
        return next((d.gpu_type for d in (*present, self.setup) if d.gpu_type), None)

    def bundles(self, layout: Layout) -> tuple[Bundle, ...]:
        # The trainers' nodes come first, so that ranks run on from node to node.
        services = [role.service for role in self.job.roles.values()]
        roles = sorted(range(len(services)), key=services.__getitem__)
        placed = dict.fromkeys(self.job.roles, 0)
        bundles = []
        for counts in sorted(layout.values(), key=lambda c: [c[r] for r in roles], reverse=True):
            replicas = []
            for name, count in zip(self.job.roles, counts, strict=True):
                replicas += [(name, placed[name] + offset) for offset in range(count)]
                placed[name] += count
            amounts = amounts_of(self.reserved(counts))
            bundles.append(Bundle(tuple(replicas), amounts, self.gpu_type(counts)))
        return tuple(bundles)

    def refusal(self, rooms: Sequence[Room]) -> ClusterError:
        demands = dict(zip(self.job.roles, self.demands, strict=True))
        return shortfall.explain(self.job, demands, self.setup, rooms)


def _demand(resources: Resources, replicas: int, spread: bool) -> Demand:
    gpu_type = resources.gpu_type if resources.gpus else None
    return Demand(size_of(resources), replicas, spread, gpu_type)
