"""From bundles, and what the nodes granted for them, to each replica's command and variables."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from bireme_jobs import frameworks
from bireme_jobs.errors import ClusterError
from bireme_jobs.frameworks.base import (
    NCCL_INTERFACE,
    Layout,
    Place,
    Seat,
    Variables,
    endpoints,
    places,
)
from bireme_jobs.limits import MAX_VARIABLE_BYTES
from bireme_jobs.plan import Bundle, Grant, Plan, ReplicaPlan
from bireme_jobs.scheduling.shares import share_out, steps
from bireme_jobs.spec import JobSpec, endpoints_variable
from bireme_jobs.wording import counted

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def ports_needed(job: JobSpec, bundle: Bundle) -> int:
    return frameworks.adapter(job).spare_ports(job) + len(bundle.replicas)


def needs_same_ports(job: JobSpec) -> bool:
    """Whether every node's grant must begin at the same port."""
    role = frameworks.adapter(job).same_port_role(job)
    return role is not None and job.roles[role].replicas > 1


def setup_gpus(job: JobSpec, grant: Grant) -> tuple[str, ...]:
    return grant.gpus[: math.ceil(job.setup.resources.gpus or 0)] if job.setup else ()


def thread_counts(cpus: float | None) -> Variables:
    """The variables that hold numerical libraries to the cores that were reserved."""
    return dict.fromkeys(_THREAD_COUNTS, str(max(1, math.floor(cpus)))) if cpus else {}


def make_plan(
    job: JobSpec,
    bundles: Sequence[Bundle],
    grants: Sequence[Grant],
    *,
    keep_callers_gpus: bool,
    attempt: int = 0,
) -> Plan:
    """With `keep_callers_gpus`, a job in which no role names `gpus` sees what the caller sees."""
    adapter = frameworks.adapter(job)
    layout = _layout(job, bundles, grants, attempt)
    hands_out_gpus = not keep_callers_gpus or any(
        role.resources.gpus is not None for role in job.roles.values()
    )
    # Built once: all replicas then share these strings, which grow with their number.
    peers = {endpoints_variable(name): endpoints(seats) for name, seats in layout.seats.items()}
    framework = dict(adapter.variables(layout))
    replicas = []
    for name, role in job.roles.items():
        common = peers | thread_counts(role.resources.cpus)
        if role.placement:
            common["BIREME_PLACEMENT"] = json.dumps(list(role.placement.items()))
        if role.staleness:
            common["BIREME_STALENESS"] = str(role.staleness)
        for seat, place in places(layout.seats[name]):
            env = _identity(seat, place, role.replicas) | common
            if hands_out_gpus:
                env |= _gpus(seat, layout.visible[seat])
            env |= {**framework.get(seat, {}), **job.env, **role.env}
            defaults = adapter.defaults(layout, seat)
            if job.framework and not role.framework and (link := grants[seat.node].interface):
                # NCCL takes the first interface that it finds, which peers may not reach.
                # Without "=", eth1 would also match eth10.
                defaults[NCCL_INTERFACE] = f"={link}"
            if (sharing := len(bundles[seat.node].replicas)) > 1:
                # Each would otherwise start a thread for every core of the node.
                defaults["OMP_NUM_THREADS"] = str(max(1, grants[seat.node].cores // sharing))
            if seat.index == 0:
                _check_sizes(name, env)
            replicas.append(
                ReplicaPlan(
                    role=name,
                    index=seat.index,
                    node=seat.node,
                    host=seat.host,
                    port=seat.port,
                    gpus=seat.gpus,
                    command=role.command,
                    env=env,
                    defaults={key: value for key, value in defaults.items() if key not in env},
                )
            )
    return Plan(tuple(bundles), tuple(replicas))


def _layout(
    job: JobSpec, bundles: Sequence[Bundle], grants: Sequence[Grant], attempt: int
) -> Layout:
    adapter = frameworks.adapter(job)
    seats: dict[str, list[Seat]] = {name: [] for name in job.roles}
    shown: dict[tuple[str, int], dict[str, None]] = {}
    for node, (bundle, grant) in enumerate(zip(bundles, grants, strict=True)):
        for seat in _seats(job, node, bundle, grant):
            seats[seat.role].append(seat)
            shown.setdefault((seat.role, node), {}).update(dict.fromkeys(seat.gpus))
    # Of several MIG instances, CUDA would give every replica the first.
    shared = {
        key: tuple(gpus)
        for key, gpus in shown.items()
        if not any(gpu.startswith("MIG-") for gpu in gpus)
    }
    visible = {}
    for group in seats.values():
        group.sort(key=lambda seat: seat.index)
        for seat in group:
            member = not job.roles[seat.role].framework
            with_peers = adapter.shows_peers_gpus and member and len(seat.gpus) == 1
            visible[seat] = (with_peers and shared.get((seat.role, seat.node))) or seat.gpus
    if role := adapter.same_port_role(job):
        _check_same_port(role, seats[role])
    return Layout(job, seats, visible, grants, attempt)


def _seats(job: JobSpec, node: int, bundle: Bundle, grant: Grant) -> Iterator[Seat]:
    adapter = frameworks.adapter(job)
    counts = Counter(name for name, _ in bundle.replicas)
    taken, _ = share_out([(steps(r.resources.gpus), counts[n]) for n, r in job.roles.items()])
    firsts = {
        name: iter([gpu for gpu, sharing in pairs for _ in range(sharing)])
        for name, pairs in zip(job.roles, taken, strict=True)
    }
    spare, same_port = adapter.spare_ports(job), adapter.same_port_role(job)
    for position, (name, index) in enumerate(bundle.replicas):
        count = math.ceil(job.roles[name].resources.gpus or 0)
        first = next(firsts[name], 0)
        if first + count > len(grant.gpus):
            raise ClusterError(
                f"{grant.host} granted {counted(len(grant.gpus), 'GPU')}, "
                f"too few for {name}.{index}."
            )
        port = grant.ports[0 if name == same_port else spare + position]
        yield Seat(name, index, node, grant.host, port, tuple(grant.gpus[first : first + count]))


def _check_same_port(role: str, seats: Sequence[Seat]) -> None:
    hint = f"Try --set roles.{role}.replicas=1"
    if len({seat.host for seat in seats}) < len(seats):
        raise ClusterError(f"Each {role} needs a host of its own, and two nodes share one.", hint)
    if len({seat.port for seat in seats}) > 1:
        raise ClusterError(f"Each {role} needs the same port, and the nodes gave others.", hint)


def _identity(seat: Seat, place: Place, replicas: int) -> Variables:
    return {
        "BIREME_ROLE": seat.role,
        "BIREME_INDEX": str(seat.index),
        "BIREME_REPLICAS": str(replicas),
        "BIREME_LOCAL_INDEX": str(place.local_rank),
        "BIREME_LOCAL_REPLICAS": str(place.local_size),
        "BIREME_HOST": seat.host,
        "BIREME_PORT": str(seat.port),
        "BIREME_NODE_INDEX": str(place.node_rank),
        "BIREME_NODES": str(place.nodes),
    }


def _gpus(seat: Seat, visible: tuple[str, ...]) -> Variables:
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(visible),
        "BIREME_GPUS": ",".join(str(visible.index(gpu)) for gpu in seat.gpus),
    }


def _check_sizes(role: str, env: Variables) -> None:
    for name, value in env.items():
        if (size := len(f"{name}={value}".encode())) > MAX_VARIABLE_BYTES:
            raise ClusterError(
                f"{role} would get {size:,} bytes in {name}, and Linux passes under 128 KiB.",
                "Use fewer replicas, or fewer placement patterns.",
            )
