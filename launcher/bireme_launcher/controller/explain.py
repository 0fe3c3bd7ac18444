"""From how an attempt ended to the failure that we name."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from bireme_jobs.failures.advice import advise
from bireme_jobs.failures.blame import blame
from bireme_jobs.failures.model import Diagnosis, Ending, Failure, Part
from bireme_jobs.failures.reader import Log, read_stalled
from bireme_jobs.failures.signature import make_failure, sign
from bireme_jobs.spec import JobSpec
from bireme_launcher.controller.supervisor import Verdict
from bireme_launcher.protocol.cluster import LOOPBACK
from bireme_launcher.store.events import Exited, Fault

_TAIL = 1 << 20


def of_attempt(
    job: JobSpec, verdict: Verdict, endings: Mapping[str, Ending], dumps: Mapping[str, int]
) -> Diagnosis:
    if verdict.reason == "failed":
        early = {n: dataclasses.replace(endings[n], early=True) for n in verdict.replicas}
        return blame(list({**endings, **early}.values()))
    # Of several that hang, the one that stands apart is likely what the others wait for.
    late = [name for name in verdict.replicas if name in endings]
    places = {n: read_stalled(Path(endings[n].log), dumps[n]) for n in late if n in dumps}
    stands = [places.get(name, (None, ()))[0] for name in late]
    name = min(late, key=lambda n: stands.count(places.get(n, (None, ()))[0]))
    ending, (location, stack) = endings[name], places.get(name, (None, ()))
    role = job.roles[ending.role]
    awaited = f"printed nothing like {role.ready_log!r}" if role.ready_log else "opened no port"
    message = {
        "timeout": f"The job was not done after {job.timeout or 0:g} s",
        "stalled": f"No trainer wrote anything for {job.stall_timeout or 0:g} s",
        "not_ready": f"{ending.role} {awaited} in {role.ready_timeout:g} s",
    }[verdict.reason]
    failure = make_failure(
        verdict.reason,
        message,
        key=verdict.reason,
        role=ending.role,
        index=ending.index,
        log=ending.log,
        stack=stack,
        location=location,
    )
    parts: dict[str, Part] = {
        n: "ok" if e.stopped_at is None else "stopped" for n, e in endings.items()
    }
    step = Log.tail(ending.log, _TAIL, dumps.get(name)).last_step(None)
    return Diagnosis(failure, {**parts, name: "cause"}, step)


def of_fault(fault: Fault, host: str, endings: Mapping[str, Ending]) -> Diagnosis:
    message = fault.message.rstrip(".")
    if fault.kind == "node_lost":
        message = f"Lost {'the cluster' if host == LOOPBACK else f'the node at {host}'}: {message}"
    parts: dict[str, Part] = {
        name: "stopped" if e.stopped_at is not None else "echo" if e.exit_code else "ok"
        for name, e in endings.items()
    }
    return Diagnosis(make_failure(fault.kind, message, key=fault.kind), parts, advice=fault.hint)


def of_setup(exited: Exited, log: Path, timeout: float | None) -> Diagnosis:
    """`timeout` is given if setup ran into it."""
    if timeout:
        message = f"Setup was not done after {timeout:g} s"
        return Diagnosis(make_failure("setup_failed", message, key="timeout", log=str(log)))
    found = blame([Ending("setup", 0, str(log), exited.exit_code, exited.signal)]).failure
    assert found
    signature = sign("setup_failed", found.signature)
    return Diagnosis(
        dataclasses.replace(
            found, kind="setup_failed", signature=signature, secondary=False, role=None, index=None
        )
    )


def completed(diagnosis: Diagnosis, job: JobSpec, folder: Path) -> Diagnosis:
    """With advice, and with its log's path relative to the run's folder."""
    failure: Failure | None = diagnosis.failure
    if failure is None:
        return diagnosis
    log = failure.log and os.path.relpath(folder / failure.log, folder)
    failure = dataclasses.replace(failure, log=log)
    advice = diagnosis.advice or advise(failure, job)
    return dataclasses.replace(diagnosis, failure=failure, advice=advice)
