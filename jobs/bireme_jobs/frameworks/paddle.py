"""PaddlePaddle's fleet: parameter-server mode with a pserver role, collective mode without."""

from collections.abc import Iterator

from bireme_jobs.frameworks.base import (
    Adapter,
    Fault,
    Layout,
    Seat,
    Variables,
    endpoint,
    endpoints,
    places,
    service_roles,
    trainer_roles,
)
from bireme_jobs.spec import JobSpec


def pserver_role(job: JobSpec) -> str | None:
    """The service named pserver or ps, or else the only service."""
    services = service_roles(job)
    return next((name for name in ("pserver", "ps", *services) if name in services), None)


def role_faults(job: JobSpec) -> Iterator[Fault]:
    services = service_roles(job)
    if len(services) > 1 and ("pserver" in services) == ("ps" in services):
        yield Fault(
            ("roles", services[1]),
            f"{job.framework} cannot tell which service holds the parameters.",
            "Name exactly one of them pserver or ps.",
        )
    for name in trainer_roles(job):
        if name.lower() == "ps" or "server" in name.lower():
            yield Fault(
                ("roles", name),
                f"{job.framework} would start this role as trainers, since it is not a service.",
                "Write `service: true` if it holds the parameters; otherwise rename it.",
                also=(("roles", name, "service"),),
            )


class Paddle(Adapter):
    def faults(self, job: JobSpec) -> Iterator[Fault]:
        yield from role_faults(job)
        server = pserver_role(job)
        if server is None or job.roles[server].ready_log:
            return
        if {**job.env, **job.roles[server].env}.get("PADDLE_WITH_GLOO") == "0":
            return
        for name in trainer_roles(job):
            if server in job.roles[name].depends_on:
                yield Fault(
                    ("roles", name, "depends_on"),
                    "Paddle's first pserver opens its port only after the trainers have started, "
                    "so this would wait for ever.",
                    "Remove it: the trainers retry by themselves.",
                )

    def spare_ports(self, job: JobSpec) -> int:
        return 1

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        trainers = layout.of(trainer_roles(layout.job))
        server = pserver_role(layout.job)
        if server is None:
            return _collective(layout, trainers)
        return _parameter_server(layout, layout.of([server]), trainers)

    def defaults(self, layout: Layout, seat: Seat) -> Variables:
        collective_on_cpu = pserver_role(layout.job) is None and not seat.gpus
        defaults = {"PADDLE_DISTRI_BACKEND": "gloo"} if collective_on_cpu else {}
        if len(layout.grants) > 1 and (interface := layout.grants[seat.node].interface):
            defaults["GLOO_SOCKET_IFNAME"] = interface
        return defaults


def _own(seat: Seat) -> Variables:
    variables = {"POD_IP": seat.host, "PADDLE_PORT": str(seat.port)}
    if seat.gpus:
        variables["FLAGS_selected_gpus"] = ",".join(map(str, range(len(seat.gpus))))
    return variables


def _parameter_server(
    layout: Layout, servers: list[Seat], trainers: list[Seat]
) -> Iterator[tuple[Seat, Variables]]:
    common = {
        "PADDLE_PSERVERS_IP_PORT_LIST": endpoints(servers),
        "PADDLE_TRAINER_ENDPOINTS": endpoints(trainers),
        "PADDLE_TRAINERS_NUM": str(len(trainers)),
        # Without gloo, every trainer but the first learns nothing and exits 0.
        "PADDLE_WITH_GLOO": "1",
        "PADDLE_GLOO_RENDEZVOUS": "3",
        "PADDLE_GLOO_HTTP_ENDPOINT": endpoint(servers[0].host, layout.spare_port(servers[0])),
    }
    for seat in servers:
        yield seat, common | _own(seat) | {"TRAINING_ROLE": "PSERVER", "PADDLE_ROLE": "PSERVER"}
    for rank, seat in enumerate(trainers):
        role = {"TRAINING_ROLE": "TRAINER", "PADDLE_ROLE": "TRAINER"}
        yield seat, common | _own(seat) | role | {"PADDLE_TRAINER_ID": str(rank)}


def _collective(layout: Layout, trainers: list[Seat]) -> Iterator[tuple[Seat, Variables]]:
    common = {
        "PADDLE_MASTER": endpoint(trainers[0].host, layout.spare_port(trainers[0])),
        "PADDLE_TRAINER_ENDPOINTS": endpoints(trainers),
        "PADDLE_TRAINERS_NUM": str(len(trainers)),
        "PADDLE_GLOBAL_SIZE": str(len(trainers)),
    }
    for seat, place in places(trainers):
        ranks = {
            "PADDLE_CURRENT_ENDPOINT": seat.endpoint,
            "PADDLE_TRAINER_ID": str(place.rank),
            "PADDLE_GLOBAL_RANK": str(place.rank),
            "PADDLE_LOCAL_RANK": str(place.local_rank),
            "PADDLE_RANK_IN_NODE": str(place.local_rank),
            "PADDLE_LOCAL_SIZE": str(place.local_size),
            "PADDLE_NNODES": str(place.nodes),
        }
        yield seat, common | _own(seat) | ranks


ADAPTER = Paddle()
