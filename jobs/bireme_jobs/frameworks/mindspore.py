"""MindSpore's dynamic cluster: one scheduler, workers, and in older versions pservers."""

from collections.abc import Iterator

from bireme_jobs.frameworks.base import Adapter, Fault, Layout, Seat, Variables, at_most_one
from bireme_jobs.spec import SERVICE_NAMES, JobSpec


def _workers(job: JobSpec) -> list[str]:
    return [n for n, role in job.roles.items() if not role.service and n not in SERVICE_NAMES]


class MindSpore(Adapter):
    services_end_by_themselves = True

    def faults(self, job: JobSpec) -> Iterator[Fault]:
        if "scheduler" not in job.roles:
            yield Fault(
                ("roles",),
                "mindspore needs a role named scheduler.",
                "Add one that runs the same command as the workers.",
            )
        if not _workers(job):
            yield Fault(("roles",), "mindspore needs a role of workers.")
        yield from at_most_one(job, "scheduler")

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        scheduler = layout.seats["scheduler"][0]
        workers = layout.of(_workers(layout.job))
        servers = layout.of(name for name in layout.job.roles if name in ("pserver", "ps"))
        common = {
            "MS_SCHED_HOST": scheduler.host,
            "MS_SCHED_PORT": str(scheduler.port),
            "MS_WORKER_NUM": str(len(workers)),
        }
        if servers:
            common["MS_SERVER_NUM"] = str(len(servers))
        yield scheduler, common | {"MS_ROLE": "MS_SCHED"}
        for seat in servers:
            yield seat, common | {"MS_ROLE": "MS_PSERVER"}
        for rank, seat in enumerate(workers):
            ranks = {"MS_NODE_ID": str(rank), "RANK_ID": str(rank), "RANK_SIZE": str(len(workers))}
            yield seat, common | {"MS_ROLE": "MS_WORKER"} | ranks


ADAPTER = MindSpore()
