"""A sweep's folder. Its result is derived from the files whenever it is read.

Beside what every journal has, standing.json says whether it goes on and what could not be run.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from bireme_bisect.sweep.result import SweepResult, SweepRun, SweepState
from bireme_bisect.sweep.summary import summarise
from bireme_bisect.trials.journal import KILLED, Journal
from bireme_jobs.errors import BiremeError
from bireme_jobs.spec import JobSpec
from bireme_launcher.store.entry import Entry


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


class SweepJournal(Journal[Request, SweepRun, SweepResult]):
    kind = "sweep"
    tags: ClassVar = {None: SweepRun}
    request_type, record_type = Request, SweepRun

    def write_status(self, status: SweepStatus, headline: str = "") -> None:
        self._write("standing.json", status)
        self.entry.write_summary(status.state, headline)

    def _status(self) -> SweepStatus:
        return self._read("standing.json", SweepStatus) or SweepStatus()

    def seconds(self) -> float:
        return self._status().seconds

    def fail(self, error: BiremeError) -> None:
        status = replace(self._status(), state="failed", waiting_for=None)
        self.write_status(replace(status, message=error.message, hint=error.hint), error.message)

    def _stored_result(self) -> SweepResult:
        entry, status, request = self.entry, self._status(), self.request()
        question = SweepResult(
            entry.id,
            entry.name,
            status.state,
            str(entry.path),
            request.over,
            request.repeat,
            seconds=status.seconds,
            message=status.message,
            hint=status.hint or (self._onwards if status.state in ("stopped", "failed") else None),
            warnings=status.warnings,
            waiting_for=status.waiting_for,
            command=request.command,
            cwd=request.cwd,
        )
        not_run = {int(cell): reason for cell, reason in status.not_run.items()}
        return summarise(question, sorted(self.trials(), key=lambda run: run.number), not_run)

    def _killed(self, result: SweepResult) -> SweepResult:
        return replace(
            result, state="stopped", message=KILLED, hint=self._onwards, waiting_for=None
        )

    @property
    def _onwards(self) -> str:
        return f"`bireme resume {self.entry.id}` makes the runs that are missing."


def read_result(entry: Entry) -> SweepResult:
    return SweepJournal(entry).result()
