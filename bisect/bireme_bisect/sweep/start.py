"""Making a new sweep, or readying a stored one to go on. Every cell is checked before any runs."""

import dataclasses
import os
import shlex
from collections.abc import Sequence

from bireme_bisect.git.command import without_credentials
from bireme_bisect.sweep.grid import Axis, make_grid
from bireme_bisect.sweep.journal import Request, SweepJournal, SweepStatus
from bireme_jobs.errors import InputError
from bireme_jobs.spec import BisectDefaults, JobSpec
from bireme_launcher.client.secrets import read_secrets

MAX_RUNS = 1_000_000


def create(
    job: JobSpec, axes: Sequence[Axis], repeat: int, jobs: int | None, address: str | None
) -> SweepJournal:
    """The entry is locked for the caller."""
    check_count("--repeat", repeat)
    check_count("-j", jobs)
    grid = make_grid(job, axes)
    cells = grid.cells()
    if len(cells) * repeat > MAX_RUNS:
        raise InputError(
            f"That is {len(cells) * repeat:,} runs, and a sweep makes at most {MAX_RUNS:,}.",
            "Lower --repeat.",
        )
    for cell in cells:
        read_secrets(grid.job(cell), os.environ)
    words = ["bireme", "sweep", os.path.relpath(job.file) if job.file else "JOB"]
    for override in job.overrides:
        words += ["--set", override]
    for key, values in axes:
        stepped = isinstance(values, range) and abs(values.step) == 1
        spelled = f"{values[0]}..{values[-1]}" if stepped else ",".join(map(str, values))
        words += ["--over", f"{key}={spelled}"]
    words += ["--repeat", str(repeat)] if repeat > 1 else []
    words += ["-j", str(jobs)] if jobs else []
    # The defaults of `bisect` are of no use here, and their repository's URL may hold a token.
    stored = dataclasses.replace(job, bisect=BisectDefaults())
    command = without_credentials(shlex.join(words))
    with SweepJournal.create(job.name, address) as journal:
        journal.write_request(Request(stored, grid.over, repeat, jobs, command, os.getcwd()))
    return journal


def renew(journal: SweepJournal, jobs: int | None) -> bool:
    """False if there is nothing left to do."""
    result = journal.result()
    if result.state == "finished" and result.runs >= len(result.cells) * result.repeat:
        return False
    journal.write_status(SweepStatus(seconds=result.seconds))
    if jobs:
        journal.write_request(dataclasses.replace(journal.request(), jobs=jobs))
    return True


def check_count(flag: str, value: int | None) -> None:
    if value is not None and (not isinstance(value, int) or value < 1):
        raise InputError(f"{flag} is {value}, but must be a whole number above 0.")
