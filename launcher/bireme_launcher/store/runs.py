"""A stored run's job, events and result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bireme_jobs.errors import BiremeError, InputError
from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.plain import from_plain
from bireme_jobs.spec import JobSpec
from bireme_launcher.result import RunResult
from bireme_launcher.store import events, layout
from bireme_launcher.store.condensed import read_condensed
from bireme_launcher.store.entry import FORMAT, Entry
from bireme_launcher.store.files import Journal, read_json, read_note, write_json
from bireme_launcher.store.history import History, located
from bireme_launcher.store.recorder import Recorder, Watcher, reopen
from bireme_launcher.store.vitals import with_vitals


def read_events(entry: Entry) -> Iterator[events.Event]:
    return map(events.from_record, Journal(entry.path / layout.EVENTS).records())


def read_job(entry: Entry) -> JobSpec | None:
    """None for a run that ended before it had stored anything."""
    record = read_json(entry.path / layout.JOB)
    return from_plain(JobSpec, record["job"]) if record else None


def write_job(entry: Entry, job: JobSpec) -> None:
    write_json(entry.path / layout.JOB, {"format": FORMAT, "job": job})


@dataclass(frozen=True)
class Origin:
    """What it takes to launch a run again."""

    job: JobSpec
    commit: str | None = None
    repo: str | None = None


def write_origin(entry: Entry, origin: Origin) -> None:
    write_json(entry.path / layout.ORIGIN, {"format": FORMAT, "origin": origin})


def read_origin(entry: Entry, result: RunResult) -> Origin:
    if record := read_json(entry.path / layout.ORIGIN):
        return from_plain(Origin, record["origin"])
    if result.commit:
        why = "an earlier release stored it, with no note of its repository"
    elif job := read_job(entry):
        return Origin(job)
    else:
        why = "it ended before it had stored its job"
    raise InputError(f"{entry.id} cannot be resumed: {why}.", "Start it again with `bireme run`.")


def has_begun(entry: Entry) -> bool:
    return (entry.path / layout.AWAY).exists() or any(read_events(entry))


def mark_resumed(entry: Entry) -> None:
    """For a run that another process is about to go on with, so that it does not look ended."""
    reopen(entry)
    Journal(entry.path / layout.EVENTS).append(events.to_record(events.Resumed()))


def write_refusal(entry: Entry, error: BiremeError) -> None:
    """End a detached run that could not start: there is no terminal to say it on."""
    from bireme_jobs.failures.signature import make_failure

    recorder = Recorder(entry, Watcher(), read_condensed(entry.path))
    fault = events.Fault.of(error)
    diagnosis = Diagnosis(make_failure(fault.kind, fault.message), advice=fault.hint)
    recorder.record(events.Diagnosed(diagnosis, fault.of_cluster))
    recorder.finish(events.Ended("failed"))


def read_history(entry: Entry) -> History:
    return History(entry.id, entry.name, read_condensed(entry.path))


def read_result(entry: Entry, *, alive: bool | None = None) -> RunResult:
    """`alive` is what a controller on another machine said of itself."""
    # Asked first, or a run that ends between the two looks would seem to have died.
    alive = entry.alive if alive is None else alive
    # It is derived from the journal, so a cut one loses nothing.
    record = read_note(entry.path / layout.RESULT)
    if record and "attempts" in record["result"]:
        result = from_plain(RunResult, record["result"])
    else:
        result = read_history(entry).result(alive=alive)
        if record:  # an earlier release's, which stands as it was written
            stored, last = from_plain(RunResult, record["result"]), result.restarts
            replicas = tuple(replace(replica, attempt=last) for replica in stored.replicas)
            result = replace(stored, replicas=replicas, attempts=result.attempts)

    ends_later = result.state == "succeeded" or (alive and result.finished)
    if ends_later and not record and (entry.path / layout.AWAY).exists():
        result = replace(result, state="running", ended=None)  # its output is still on its way
    return located(result if result.finished else with_vitals(result, entry.path), str(entry.path))
