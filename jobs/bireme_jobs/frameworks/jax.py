"""JAX: one process for each trainer, and the coordinator in the first.

JAX reads the coordinator's address from a variable, but the number of processes and each one's ID
only from the launchers that it knows. `bireme_jax`, in the job's Python, adds Bireme to those.
"""

from collections.abc import Iterator

from bireme_jobs.frameworks.base import Adapter, Layout, Seat, Variables, endpoint, trainer_roles
from bireme_jobs.spec import JobSpec


class Jax(Adapter):
    def spare_ports(self, job: JobSpec) -> int:
        return 1

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        trainers = layout.of(trainer_roles(layout.job))
        group = {
            "BIREME_JAX": "1",
            "JAX_COORDINATOR_ADDRESS": endpoint(trainers[0].host, layout.spare_port(trainers[0])),
            "JAX_NUM_PROCESSES": str(len(trainers)),
        }
        for number, seat in enumerate(trainers):
            own = {"JAX_PROCESS_ID": str(number)}
            if seat.gpus:
                # They count within CUDA_VISIBLE_DEVICES, which holds only the replica's own.
                own["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(seat.gpus))))
            yield seat, group | own

    def defaults(self, layout: Layout, seat: Seat) -> Variables:
        # JAX would take three quarters of a GPU's memory at its start.
        shares = (layout.job.roles[seat.role].resources.gpus or 0) % 1
        return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if shares else {}


ADAPTER = Jax()
