"""How much of a cluster one run takes, so that a sweep starts only those that it has room for."""

from collections.abc import Sequence
from dataclasses import dataclass

from bireme_jobs.plan import Autoscaler, Node
from bireme_jobs.scheduling import packing
from bireme_jobs.spec import JobSpec


@dataclass(frozen=True)
class Share:
    """Each is a part of 1."""

    # Of what the cluster can reserve.
    reserved: float
    # Of what nothing keeps account of: the cores and GPUs that a job uses without naming them.
    loose: float = 0.0

    def __add__(self, other: "Share") -> "Share":
        return Share(self.reserved + other.reserved, self.loose + other.loose)

    @property
    def fits(self) -> bool:
        return max(self.reserved, self.loose) <= 1 + 1e-9


def share_of(
    job: JobSpec,
    nodes: Sequence[Node],
    *,
    inherits: bool,
    loose: bool,
    autoscaler: Autoscaler | None = None,
) -> Share:
    """Raises ClusterError if the job can never fit. Without `loose`, only reservations count."""
    packing.pack(job, nodes, autoscaler=autoscaler)
    copies = packing.copies(job, nodes, autoscaler)
    reserved = 1 / copies if copies else 0.0
    if not loose:
        return Share(reserved)
    if takes_callers_gpus(job, nodes, inherits=inherits):
        return Share(reserved, 1.0)
    # A core for each replica, and of one node, since nothing spreads runs that reserve nothing.
    roles = [r for r in job.roles.values() if not r.resources.cpus and not r.resources.gpus]
    cores = max([1.0, *(node.total.cpus for node in nodes)])
    return Share(reserved, min(sum(role.replicas for role in roles) / cores, 1.0))


def takes_callers_gpus(job: JobSpec, nodes: Sequence[Node], *, inherits: bool) -> bool:
    """Two such runs would fill the same GPU, and fail for that. Declared GPUs have no type."""
    named = any(role.resources.gpus is not None for role in job.roles.values())
    return inherits and not named and any(node.gpu_types and node.total.gpus for node in nodes)
