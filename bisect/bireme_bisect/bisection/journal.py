"""A bisect's folder: the question, a journal of every run, and the result so far.

request.json   what was asked, with the job and the ends resolved
journal.jsonl  one record for each run, and one each time the bisect starts or resumes
result.json    derived from those two
overlay/       pinned and untracked files, as they were at the start
runs/N/        each run, as `bireme run` would store it
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.result import BisectResult
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.history import Ends
from bireme_bisect.git.overlay import Overlay
from bireme_bisect.git.repository import Repository
from bireme_bisect.trials.records import parsed, stamped
from bireme_jobs.errors import InputError
from bireme_jobs.spec import JobSpec
from bireme_launcher.store.entry import Entry, Journal
from bireme_launcher.store.files import read_json, write_json


@dataclass(frozen=True)
class Commits:
    repository: Repository
    ends: Ends
    skipped: tuple[str, ...] = ()
    # The caller's folder within the repository, to which `--path` is relative.
    prefix: str = ""
    overlay: Overlay = dataclasses.field(default_factory=Overlay)


@dataclass(frozen=True)
class Request:
    job: JobSpec
    options: Options
    # The job was made from a command on the command line.
    plain: bool
    command: str
    cwd: str
    # None under `--over`.
    commits: Commits | None = None
    # The part of `command` that names the job.
    job_words: tuple[str, ...] = ()


@dataclass(frozen=True)
class Session:
    """A start or a resumption, with the limits that hold from then on."""

    started: float
    max_runs: int
    max_time: float | None
    confidence: float
    jobs: int
    # Salted hashes of what the job inherits. Without a salt, nothing was noted.
    salt: str = ""
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Past:
    sessions: tuple[Session, ...]
    trials: tuple[Trial, ...]
    # Spent in the sessions, each counted to the end of its last run.
    seconds: float


def write_request(entry: Entry, request: Request) -> None:
    write_json(entry.path / "request.json", stamped(request))


def read_request(entry: Entry) -> Request:
    path = entry.path / "request.json"
    record = read_json(path)
    if record is None:
        raise InputError(f"Bisect {entry.id} was stopped before it began.", "Start it again.")
    return parsed(Request, record, path)


def append(entry: Entry, record: Session | Trial) -> None:
    kind = "trial" if isinstance(record, Trial) else "session"
    # A long run is worth a wait for the disk.
    durable = isinstance(record, Trial) and record.ended - record.started > 5
    _journal(entry).append({"record": kind, **stamped(record)}, durable=durable)


def read_past(entry: Entry) -> Past:
    journal = _journal(entry)
    sessions: list[Session] = []
    trials: list[Trial] = []
    spent: dict[int, float] = {}
    for record in journal.read():
        if record.get("record") == "session":
            sessions.append(parsed(Session, record, journal.path))
        elif record.get("record") == "trial":
            trials.append(parsed(Trial, record, journal.path))
            spent[len(sessions)] = max(trials[-1].ended - sessions[-1].started, 0.0)
    return Past(tuple(sessions), tuple(trials), sum(spent.values()))


def write_result(entry: Entry, result: BisectResult) -> None:
    write_json(entry.path / "result.json", stamped(result))
    culprits = ", ".join(result.short(c.commit or c.value or "") for c in result.culprits)
    state = result.outcome if result.state == "finished" else result.state
    entry.write_summary(state, culprits or result.message or f"{result.runs} runs")


def read_result(entry: Entry) -> BisectResult:
    """As it stands now. A bisect whose process has died is "stopped"."""
    # Asked first, or a bisect that finishes between the two steps would look killed.
    alive = entry.alive
    path = entry.path / "result.json"
    record = read_json(path)
    if record is None:
        result = BisectResult(entry.id, entry.name, "pending", str(entry.path))
    else:
        result = parsed(BisectResult, record, path)
    if alive or result.finished:
        return result
    trials = read_past(entry).trials
    return dataclasses.replace(
        result,
        state="stopped",
        reason="stopped",
        message="Its process was killed.",
        hint=f"`bireme resume {entry.id}` goes on from there.",
        runs=sum(trial.counts for trial in trials),
        builds=sum(trial.builds for trial in trials),
        running=(),
        waiting_for=None,
        seconds_to_go=None,
    )


def _journal(entry: Entry) -> Journal:
    return Journal(entry.path / "journal.jsonl")
