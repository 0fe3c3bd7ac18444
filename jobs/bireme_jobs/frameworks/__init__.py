"""Each framework's own variables, and the roles that it knows.

To add one, name it in `spec.Framework` and write a module of that name here, with an `ADAPTER`.
"""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from bireme_jobs.frameworks.base import Adapter, Fault
from bireme_jobs.spec import JobSpec


def adapter(job: JobSpec) -> Adapter:
    if job.framework is None:
        return Adapter()
    found: Adapter = import_module(f"{__name__}.{job.framework.replace('-', '_')}").ADAPTER
    return found


def faults(job: JobSpec) -> Iterator[Fault]:
    for fault in adapter(job).faults(job):
        yield replace(fault, also=(*fault.also, ("framework",)))


def services_end_by_themselves(job: JobSpec) -> bool:
    """Whether a service that exits 0 before the trainers has done nothing wrong."""
    return adapter(job).services_end_by_themselves
