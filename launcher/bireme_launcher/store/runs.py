"""A stored run's job, events and result."""

import dataclasses

from bireme_jobs.errors import BiremeError
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plain import from_plain
from bireme_jobs.spec import JobSpec
from bireme_launcher.result import RunResult
from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import FORMAT, Entry
from bireme_launcher.store.files import Journal, read_json, write_json
from bireme_launcher.store.history import History, located
from bireme_launcher.store.recorder import Recorder, Watcher


def read_events(entry: Entry) -> list[events.Event]:
    return [events.from_record(record) for record in Journal(entry.path / layout.EVENTS).read()]


def read_job(entry: Entry) -> JobSpec | None:
    """None for a run that ended before it had stored anything."""
    record = read_json(entry.path / layout.JOB)
    return from_plain(JobSpec, record["job"]) if record else None


def write_job(entry: Entry, job: JobSpec) -> None:
    write_json(entry.path / layout.JOB, {"format": FORMAT, "job": job})


def write_refusal(entry: Entry, error: BiremeError) -> None:
    """End a detached run that could not start: there is no terminal to say it on."""
    from bireme_jobs.failures.signature import make_failure

    recorder = Recorder(entry, Watcher())
    fault = events.Fault.of(error)
    diagnosis = Diagnosis(make_failure(fault.kind, fault.message), advice=fault.hint)
    recorder.record(events.Diagnosed(diagnosis, fault.of_cluster))
    recorder.finish(events.Ended("failed"))


def read_result(entry: Entry, *, alive: bool | None = None) -> RunResult:
    """`alive` is what a controller on another machine said of itself."""
    # Asked first, or a run that ends between the two looks would seem to have died.
    alive = entry.alive if alive is None else alive
    if record := read_json(entry.path / layout.RESULT):
        result = from_plain(RunResult, record["result"])
    else:
        result = History(entry.id, entry.name, read_events(entry)).result()
    if not result.finished and not alive:
        from bireme_jobs.failures.signature import make_failure

        message = "The process that controlled the run died, and its replicas were ended with it"
        failure = make_failure("controller_lost", message)
        result = dataclasses.replace(
            result, state="failed", failure=failure, cluster_fault=True, waiting_for=None
        )
    return located(result, str(entry.path))
