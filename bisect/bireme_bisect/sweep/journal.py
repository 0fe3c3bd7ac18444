"""A sweep's folder. Its result is derived from these whenever it is read.

request.json   the job, the grid and the repeats
journal.jsonl  one record for each run that has ended
standing.json  whether it goes on, and what the cluster could not run
runs/N/        each run, as `bireme run` would store it
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bireme_bisect.sweep.result import SweepResult, SweepRun, SweepState
from bireme_bisect.sweep.summary import summarise
from bireme_bisect.trials.records import parsed, stamped
from bireme_jobs.errors import InputError
from bireme_jobs.spec import JobSpec
from bireme_launcher.store.entry import Entry, Journal
from bireme_launcher.store.files import read_json, write_json


@dataclass(frozen=True)
class Request:
    job: JobSpec
    over: Mapping[str, tuple[str, ...]]
    repeat: int
    # Runs at a time. None: as many as there is room for.
    jobs: int | None
    command: str
    cwd: str


@dataclass(frozen=True)
class SweepStatus:
    state: SweepState = "pending"
    # Spent on it, over all its resumptions.
    seconds: float = 0.0
    # By the cell's position, as text.
    not_run: Mapping[str, str] = field(default_factory=dict)
    message: str | None = None
    hint: str | None = None
    warnings: tuple[str, ...] = ()
    waiting_for: str | None = None


def write_request(entry: Entry, request: Request) -> None:
    write_json(entry.path / "request.json", stamped(request))


def read_request(entry: Entry) -> Request:
    path = entry.path / "request.json"
    record = read_json(path)
    if record is None:
        raise InputError(f"Sweep {entry.id} was stopped before it began.", "Start it again.")
    return parsed(Request, record, path)


def append(entry: Entry, run: SweepRun) -> None:
    # A long run is worth a wait for the disk.
    _journal(entry).append(stamped(run), durable=run.ended - run.started > 5)


def read_runs(entry: Entry) -> list[SweepRun]:
    journal = _journal(entry)
    return [parsed(SweepRun, record, journal.path) for record in journal.read()]


def write_standing(entry: Entry, standing: SweepStatus, headline: str = "") -> None:
    write_json(entry.path / "standing.json", stamped(standing))
    entry.write_summary(standing.state, headline)


def read_standing(entry: Entry) -> SweepStatus:
    path = entry.path / "standing.json"
    return parsed(SweepStatus, read_json(path) or {}, path)


def read_result(entry: Entry) -> SweepResult:
    """As it stands now. A sweep whose process has died is "stopped"."""
    # Asked first, or a sweep that finishes between the two steps would look killed.
    alive = entry.alive
    standing = read_standing(entry)
    if not alive and standing.state in ("pending", "running"):
        standing = replace(
            standing, state="stopped", message="Its process was killed.", waiting_for=None
        )
    return result_of(entry, standing)


def result_of(entry: Entry, standing: SweepStatus) -> SweepResult:
    request = read_request(entry)
    cut_short = standing.state in ("stopped", "failed")
    onwards = f"`bireme resume {entry.id}` makes the runs that are missing." if cut_short else None
    question = SweepResult(
        entry.id,
        entry.name,
        standing.state,
        str(entry.path),
        request.over,
        request.repeat,
        seconds=standing.seconds,
        message=standing.message,
        hint=standing.hint or onwards,
        warnings=standing.warnings,
        waiting_for=standing.waiting_for,
        command=request.command,
        cwd=request.cwd,
    )
    not_run = {int(cell): reason for cell, reason in standing.not_run.items()}
    return summarise(question, sorted(read_runs(entry), key=lambda run: run.number), not_run)


def _journal(entry: Entry) -> Journal:
    return Journal(entry.path / "journal.jsonl")
