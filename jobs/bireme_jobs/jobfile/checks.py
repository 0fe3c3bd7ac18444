"""Faults that lie between keys, found before anything is launched."""

import graphlib
import math
from collections.abc import Iterator, Mapping

from bireme_jobs import frameworks
from bireme_jobs.frameworks.base import Fault
from bireme_jobs.limits import MAX_REPLICAS, MAX_ROLES
from bireme_jobs.spec import PSERVER, JobSpec, endpoints_variable, key_of, setups
from bireme_jobs.wording import counted, quote, suggest


def faults(job: JobSpec) -> Iterator[Fault]:
    """Only the first is to be trusted: each check assumes that those before it passed."""
    own = (_roles, _order, _setup, _gpus, _tables, _secrets, _metrics, _bisect)
    for check in (*own, frameworks.faults):
        yield from check(job)


def _roles(job: JobSpec) -> Iterator[Fault]:
    if not job.roles:
        yield Fault(("roles",), "there is no role.", "Add one, with a command.")
    if len(job.roles) > MAX_ROLES:
        yield Fault(("roles",), f"the limit is {MAX_ROLES} roles, and there are {len(job.roles)}.")
    if (total := sum(role.replicas for role in job.roles.values())) > MAX_REPLICAS:
        yield Fault(
            ("roles",),
            f"the limit is {MAX_REPLICAS:,} replicas in a job, and there are {total:,}.",
            also=tuple(("roles", name, "replicas") for name in job.roles),
        )
    seen: dict[str, str] = {}
    for name in job.roles:
        variable = endpoints_variable(name)
        if (other := seen.setdefault(variable, name)) != name:
            yield Fault(("roles", name), f"this and {other} would share {variable}.", "Rename one.")
    if all(role.service for role in job.roles.values()):
        yield Fault(
            ("roles",),
            "every role is a service, so nothing says when the job is done.",
            "Add a trainer, or write `service: false` in the role that ends by itself.",
            also=tuple(("roles", name, "service") for name in job.roles),
        )


def _order(job: JobSpec) -> Iterator[Fault]:
    for name, role in job.roles.items():
        for other in role.depends_on:
            if other not in job.roles:
                yield Fault(
                    ("roles", name, "depends_on"),
                    f"there is no role {quote(other)}.",
                    suggest(other, job.roles, "roles"),
                )
    try:
        graphlib.TopologicalSorter({n: r.depends_on for n, r in job.roles.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        yield Fault(
            ("roles", cycle[0], "depends_on"),
            f"a cycle, so none of these could start: {' -> '.join(cycle)}.",
            also=tuple(("roles", name, "depends_on") for name in cycle),
        )


def _setup(job: JobSpec) -> Iterator[Fault]:
    if job.setup and all(role.setup for role in job.roles.values()):
        yield Fault(
            ("setup",),
            "this would never run: a role's own setup replaces the job's, and every role has one.",
            "Add its command to the roles' setups.",
            also=tuple(("roles", name, "setup") for name in job.roles),
        )


def _gpus(job: JobSpec) -> Iterator[Fault]:
    setup_type = job.setup.resources.gpu_type if job.setup else None
    for name, role in job.roles.items():
        resources = ("roles", name, "resources")
        count = math.ceil(role.resources.gpus or 0)
        if role.resources.gpu_type and role.resources.gpus is None:
            yield Fault((*resources, "gpu_type"), "the role asks for no GPU.", "Add `gpus: 1`.")
        if setup_type and count and role.resources.gpu_type not in (None, setup_type):
            yield Fault(
                (*resources, "gpu_type"),
                f"setup runs on the same nodes, and asks for {setup_type}.",
                also=(("setup", "resources", "gpu_type"),),
            )
        for pattern, device in role.placement.items():
            if device.startswith("gpu:") and (index := int(device.removeprefix("gpu:"))) >= count:
                has = f"{counted(count, 'GPU')}, counted from 0" if count else "no GPU"
                yield Fault(
                    ("roles", name, "placement", pattern),
                    f"there is no {device}: a replica of {name} has {has}.",
                    f"Choose another device, or set roles.{name}.resources.gpus to {index + 1}.",
                    also=((*resources, "gpus"),),
                )
    if job.setup and setup_type and job.setup.resources.gpus is None:
        yield Fault(("setup", "resources", "gpu_type"), "setup asks for no GPU.", "Add `gpus: 1`.")


def _tables(job: JobSpec) -> Iterator[Fault]:
    for name, role in job.roles.items():
        served = [("placement", p) for p, device in role.placement.items() if device == PSERVER]
        for key in (*served, *[("staleness",)] * bool(role.staleness)):
            if fault := _unserved(job, name, ("roles", name, *key)):
                yield fault


def _unserved(job: JobSpec, name: str, path: tuple[str, ...]) -> Fault | None:
    """Why the role's tables could not reach pservers."""
    if (servers := job.roles.get(PSERVER)) is None:
        example = f"`{PSERVER}: {{command: python -m bireme_worker.pserver}}`"
        return Fault(path, f"the job has no role named {PSERVER}.", f"Add {example} to its roles.")
    if job.framework != "torch":
        hint = "Write `framework: torch` at the top level."
        return Fault(path, "only PyTorch's tables can go to pservers.", hint, (("framework",),))
    if not servers.service:
        hint, also = f"Remove `service: false` from {PSERVER}.", (("roles", PSERVER, "service"),)
        return Fault(path, "the pservers run until they are stopped.", hint, also)
    if job.roles[name].service:
        hint, also = "Put this in the trainers' role.", (("roles", name, "service"),)
        return Fault(path, f"{name} is a service, and only trainers use pservers.", hint, also)
    if apart := next((it for it in (name, PSERVER) if job.roles[it].framework), None):
        hint, also = f"Remove `framework: none` from {apart}.", (("roles", apart, "framework"),)
        return Fault(path, f"{apart} is kept out of every rendezvous.", hint, also)
    return None


def _secrets(job: JobSpec) -> Iterator[Fault]:
    tables: list[tuple[tuple[str, ...], Mapping[str, str]]] = [(("env",), job.env)]
    tables += [((*key_of(owner, "setup"), "env"), s.env) for owner, s in setups(job).items()]
    for path, env in [*tables, *((("roles", n, "env"), r.env) for n, r in job.roles.items())]:
        for name in job.secrets:
            if name in env:
                yield Fault(
                    (*path, name),
                    f"{name} is also under secrets.",
                    "Keep one: env is stored with the run, and a secret comes from your "
                    "environment.",
                    also=(("secrets",),),
                )


def _metrics(job: JobSpec) -> Iterator[Fault]:
    for name in ("duration", "peak_memory"):
        if name in job.metrics:
            yield Fault(("metrics", name), "this metric is built in.", "Give yours another name.")


def _bisect(job: JobSpec) -> Iterator[Fault]:
    given = job.bisect
    ranges = [("good", "bad"), ("broken", "fixed"), ("over",)]
    for groups in (
        ranges,
        [("deterministic",), ("trust_failures",)],
        [("match",), ("any_failure",)],
    ):
        used = [keys for group in groups if (keys := [k for k in group if getattr(given, k)])]
        if len(used) > 1:
            first, second = used[0][0], used[1][0]
            yield Fault(
                ("bisect", second),
                f"this cannot go with {first}.",
                "Keep one of them.",
                also=(("bisect", first),),
            )
