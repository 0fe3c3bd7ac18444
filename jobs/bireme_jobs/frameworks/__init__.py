"""Each framework's own variables, and the roles that it knows.

To add one, name it in `spec.Framework` and write a module of that name here, with an `ADAPTER`.
"""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from bireme_jobs.frameworks.base import Adapter, Fault, Layout, Seat, Variables, trainer_roles
from bireme_jobs.spec import JobSpec


def adapter(job: JobSpec) -> Adapter:
    if job.framework is None:
        return Adapter()
    found: Adapter = import_module(f"{__name__}.{job.framework.replace('-', '_')}").ADAPTER
    return _WithSideProcesses(found) if any(r.framework for r in job.roles.values()) else found


def members(job: JobSpec) -> JobSpec:
    """The job as its framework sees it: without the roles that say `framework: none`."""
    return replace(job, roles={name: r for name, r in job.roles.items() if not r.framework})


class _WithSideProcesses(Adapter):
    """Hides them from a framework, so that none has to know of them."""

    def __init__(self, inner: Adapter) -> None:
        self._inner = inner
        self.services_end_by_themselves = inner.services_end_by_themselves
        self.shows_peers_gpus = inner.shows_peers_gpus

    def faults(self, job: JobSpec) -> Iterator[Fault]:
        if not trainer_roles(members(job)):
            yield Fault(
                ("roles", trainer_roles(job)[0], "framework"),
                f"this leaves {job.framework} with no trainer.",
                "Remove it, or remove the job's framework.",
            )
        yield from self._inner.faults(members(job))

    def spare_ports(self, job: JobSpec) -> int:
        return self._inner.spare_ports(members(job))

    def same_port_role(self, job: JobSpec) -> str | None:
        return self._inner.same_port_role(members(job))

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        return self._inner.variables(self._narrowed(layout))

    def defaults(self, layout: Layout, seat: Seat) -> Variables:
        if layout.job.roles[seat.role].framework:
            return {}
        return self._inner.defaults(self._narrowed(layout), seat)

    @staticmethod
    def _narrowed(layout: Layout) -> Layout:
        job = members(layout.job)
        return replace(layout, job=job, seats={name: layout.seats[name] for name in job.roles})


def faults(job: JobSpec) -> Iterator[Fault]:
    for fault in adapter(job).faults(job):
        yield replace(fault, also=(*fault.also, ("framework",)))


def services_end_by_themselves(job: JobSpec) -> bool:
    """Whether a service that exits 0 before the trainers has done nothing wrong."""
    return adapter(job).services_end_by_themselves


def ends_by_itself(job: JobSpec, service: str) -> bool:
    return services_end_by_themselves(job) and not job.roles[service].framework
