"""A sweep's folder. Its result is derived from the files whenever it is read.

Beside what every journal has, standing.json says whether it goes on and what could not be run.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from bireme_bisect.sweep.result import SweepResult, SweepRun, SweepState
from bireme_bisect.sweep.summary import summarise
from bireme_bisect.trials.journal import KILLED, Journal
from bireme_jobs.errors import BiremeError
from bireme_jobs.spec import JobSpec
from bireme_launcher.store.entry import Entry, Summary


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
    derived_name = "standing.json"
    request_type, record_type = Request, SweepRun

    def write_status(self, status: SweepStatus, headline: str = "") -> None:
        self._write(self.derived_name, status)
        self.entry.write_summary(status.state, headline)

    def _status(self) -> SweepStatus:
        status = self._read(self.derived_name, SweepStatus)
        return status or (self._rebuilt() if self.damaged else SweepStatus())

    def _rebuilt(self) -> SweepStatus:
        """The journal has all but the warnings, and why a cell could not be run."""
        request, trials = self.request(), sorted(self.trials(), key=lambda run: run.started)
        seconds = reached = 0.0
        for run in trials:
            seconds += max(run.ended - max(run.started, reached), 0)
            reached = max(reached, run.ended)
        planned = math.prod(map(len, request.over.values())) * request.repeat
        if sum(run.counts for run in trials) >= planned:
            return SweepStatus("finished", seconds)
        if self.entry.alive:
            return SweepStatus("running", seconds)
        message = f"{self.derived} is damaged, so why it ended is not known."
        hint = f"`bireme resume {self.entry.id}` makes the missing runs, and rebuilds that file."
        return SweepStatus("stopped", seconds, message=message, hint=hint)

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


def summary_of(result: SweepResult) -> Summary:
    first = result.findings[0].conclusion if result.findings else "no failures"
    return Summary(result.state, f"{result.runs} of {result.planned} runs: {first}")


def read_result(entry: Entry) -> SweepResult:
    return SweepJournal(entry).result()
