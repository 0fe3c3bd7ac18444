"""Bisecting from Python. The keyword arguments are the flags of `bireme bisect`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from bireme.background import detach as start_in_background
from bireme.keywords import Path, fields_for, keyword, several, with_keywords
from bireme.rebuilding import mend
from bireme_bisect.bisection import start
from bireme_bisect.bisection.asking import Question, Word
from bireme_bisect.bisection.job import job_words, load_job
from bireme_bisect.bisection.journal import BisectJournal
from bireme_bisect.bisection.options import OPTIONS, RESUME_OPTIONS, JobFlags, Options
from bireme_bisect.bisection.policy import Progress
from bireme_bisect.bisection.result import BisectResult
from bireme_bisect.narrowing.policy import policy_for
from bireme_bisect.spaces.space import SearchSpace
from bireme_bisect.trials.loop import carry_out
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.overrides import Overrides, spell_overrides
from bireme_jobs.spec import JobSpec
from bireme_launcher.client.launcher import resolve_address

__all__ = ["BisectResult", "bisect", "resume_bisect"]


@with_keywords(map(keyword, OPTIONS.values()))
def bisect(
    job: JobSpec | Path | None = None,
    *,
    command: str | Sequence[Path] = (),
    set: Overrides = (),
    address: str | None = None,
    detach: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> BisectResult:
    """Find the commit, the value, the package or the layer that makes a job fail.

        result = bireme.bisect(command="pytest tests/test_ps.py", good="v1.4", bad="main")
        if result.outcome == "found":
            print(result.culprits[0].commit)

    Times are seconds, or text such as "10m". `progress` is called with the result so far after
    each run. Ctrl-C ends it in order, and the result's state is then "stopped".

    Raises InputError for bad input, and ClusterError if the cluster cannot run the job.
    """
    flags, given = (
        JobFlags(**fields_for(JobFlags, options)),
        Options(**fields_for(Options, options)),
    )
    _check_attended(given, detach)
    job = job if job is None or isinstance(job, JobSpec) else os.fspath(job)
    command = command if isinstance(command, str) else several(command)
    spec = load_job(job, command, spell_overrides(set), flags)
    words = job_words(spec, command, flags)
    journal, space = start.create(
        spec, given, plain=job is None, job_words=words, address=resolve_address(address)
    )
    with journal.first_session():
        return _go(journal, space, detach, progress)


@with_keywords(map(keyword, RESUME_OPTIONS))
def resume_bisect(
    id: str,
    *,
    accept_environment: bool = False,
    detach: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> BisectResult:
    """Go on with a bisect that was stopped, was killed or spent its budget.

    No finished run is repeated. `max_runs` and `max_time` are totals; without them, a spent
    budget is granted once more. A bisect that has its answer gives it again, unless a higher
    `confidence` is asked for, or `narrow`.

    Raises InputError if the virtualenv, the program or a variable that the commands name has
    changed, unless `accept_environment` is set.
    """
    journal = BisectJournal.find(id, "`bireme list` shows the bisects.")
    limits = Options(**fields_for(Options, options))
    with journal.entry.controlled():
        mend(journal)
        _check_attended(journal.request().options, detach)
        space = start.renew(journal, limits, accept_environment=accept_environment)
        return _go(journal, space, detach, progress) if space else journal.result()


def _check_attended(options: Options, detach: bool) -> None:
    if options.ask and detach:
        raise InputError("--ask and --detach do not go together.", "Leave out --detach.")


def _ask(question: Question, stopping: Callable[[], bool]) -> Word | None:
    from bireme.views.terminal.ask import ask

    return ask(question, stopping)


def _go(
    journal: BisectJournal, space: SearchSpace, detach: bool, progress: Progress | None
) -> BisectResult:
    background = start_in_background if detach else None
    result = carry_out(journal, lambda: policy_for(journal, space, progress, _ask), background)
    if progress and not detach:
        progress(result)
    return result
