"""The `paddle.v2` API, whose trainers know their pservers by host alone."""

import math
import re
from collections.abc import Iterator

from bireme_jobs.frameworks.base import Adapter, Fault, Layout, Seat, Variables, trainer_roles
from bireme_jobs.frameworks.paddle import pserver_role, role_faults
from bireme_jobs.spec import JobSpec

_PORT_COUNTS = ("PORTS_NUM", "PORTS_NUM_FOR_SPARSE")
# `paddle.init` reads the first; scripts often read the second and pass it on.
_PREFIXES = ("PADDLE_INIT_", "PADDLE_")


def _settings(job: JobSpec, flag: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Wherever the job sets a flag itself."""
    tables = [(("roles", name, "env"), role.env) for name, role in job.roles.items()]
    for path, env in [*tables, (("env",), job.env)]:
        for name in (prefix + flag for prefix in _PREFIXES):
            if name in env:
                yield (*path, name), env[name]


def _port_count(job: JobSpec, flag: str) -> int:
    return max((int(value) for _, value in _settings(job, flag)), default=1)


class PaddleV2(Adapter):
    def faults(self, job: JobSpec) -> Iterator[Fault]:
        yield from role_faults(job)
        for flag in _PORT_COUNTS:
            for path, value in _settings(job, flag):
                if not re.fullmatch("[0-9]{1,2}", value):
                    yield Fault(path, "expected a number of ports, from 0 to 99.")

    def spare_ports(self, job: JobSpec) -> int:
        return max(1, sum(_port_count(job, flag) for flag in _PORT_COUNTS))

    def same_port_role(self, job: JobSpec) -> str | None:
        return pserver_role(job)

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        job = layout.job
        server = pserver_role(job)
        servers = layout.of([server] if server else [])
        trainers = layout.of(trainer_roles(job))
        common = {flag: str(_port_count(job, flag)) for flag in _PORT_COUNTS}
        # Despite its name, this counts trainers.
        common["NUM_GRADIENT_SERVERS"] = str(len(trainers))
        if servers:
            common["PSERVERS"] = ",".join(seat.host for seat in servers)
            common["PORT"] = str(servers[0].port)
        for seat in servers:
            yield seat, _prefixed(common | {"USE_GPU": "0"}) | {"TRAINING_ROLE": "PSERVER"}
        for rank, seat in enumerate(trainers):
            threads = max(1, math.floor(job.roles[seat.role].resources.cpus or 1))
            own = {
                "TRAINER_ID": str(rank),
                "USE_GPU": "1" if seat.gpus else "0",
                "TRAINER_COUNT": str(len(seat.gpus) or threads),
            }
            yield seat, _prefixed(common | own) | {"TRAINING_ROLE": "TRAINER"}


def _prefixed(flags: Variables) -> Variables:
    return {prefix + flag: value for prefix in _PREFIXES for flag, value in flags.items()}


ADAPTER = PaddleV2()
