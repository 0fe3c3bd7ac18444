"""What a bisect keeps in its folder, beside what every journal has.

journal.jsonl  also a record each time the bisect starts or resumes, and for each verdict of `--ask`
known.json     the results of `--known`, as they were at the start
result.json    the result so far, derived from the request and the journal
packages.json  under `--good-env`, what each installed release requires
overlay/       pinned and untracked files, as they were at the start
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from bireme_bisect.bisection.asking import Said
from bireme_bisect.bisection.known_results import Known
from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.result import BisectResult
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.history import Commits
from bireme_bisect.git.suspects import Suspect
from bireme_bisect.packages.pins import Environments
from bireme_bisect.trials.journal import KILLED, Journal
from bireme_jobs.errors import BiremeError
from bireme_jobs.spec import JobSpec
from bireme_launcher.store.entry import Entry, Summary


@dataclass(frozen=True)
class Request:
    job: JobSpec
    options: Options
    # The job was made from a command on the command line.
    plain: bool
    command: str
    cwd: str
    # None under `--over` and `--good-env`.
    commits: Commits | None = None
    # The part of `command` that names the job.
    job_words: tuple[str, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    environments: Environments | None = None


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
    environment: Mapping[str, str] = field(default_factory=dict)
    narrow: bool = False


class BisectJournal(Journal[Request, Trial, BisectResult]):
    kind = "bisect"
    tags: ClassVar = {"session": Session, "trial": Trial, "said": Said}
    derived_name = "result.json"
    request_type, record_type = Request, Trial

    def sessions(self) -> list[Session]:
        return [record for record in self.records() if isinstance(record, Session)]

    def said(self) -> list[Said]:
        return [record for record in self.records() if isinstance(record, Said)]

    def write_known(self, known: Known) -> None:
        self._write("known.json", known)

    def known(self) -> Known:
        """They only steer, so a bisect goes on without them if their file is damaged."""
        return self._read("known.json", Known) or Known()

    def seconds(self) -> float:
        """Each session is counted to the end of its last run."""
        spent: dict[float, float] = {}
        for record in self.records():
            if isinstance(record, Session):
                started = record.started
            elif isinstance(record, Trial):
                spent[started] = max(record.ended - started, 0.0)
        return sum(spent.values())

    def write_result(self, result: BisectResult) -> None:
        self._write(self.derived_name, result)
        summary = summary_of(result)
        self.entry.write_summary(summary.state, summary.headline)

    def fail(self, error: BiremeError) -> None:
        self.write_result(failed(self._killed(self._stored_result()), error))

    def _stored_result(self) -> BisectResult:
        pending = BisectResult(self.entry.id, self.entry.name, "pending", str(self.entry.path))
        return self._read(self.derived_name, BisectResult) or pending

    def _killed(self, result: BisectResult) -> BisectResult:
        trials = self.trials()
        return replace(
            result,
            state="stopped",
            reason="stopped",
            message=KILLED,
            hint=f"Run `bireme resume {result.id}` to continue.",
            runs=sum(trial.counts for trial in trials),
            builds=sum(trial.builds for trial in trials),
            running=(),
            waiting_for=None,
            seconds_to_go=None,
        )


def summary_of(result: BisectResult) -> Summary:
    culprits = ", ".join(map(result.named, result.culprits))
    state = result.outcome if result.state == "finished" else result.state
    return Summary(state, culprits or result.message or f"{result.runs} runs")


def failed(result: BisectResult, error: BiremeError) -> BisectResult:
    return replace(result, state="failed", reason="error", message=error.message, hint=error.hint)


def read_result(entry: Entry) -> BisectResult:
    return BisectJournal(entry).result()
