"""Bisecting from Python. The keyword arguments are the flags of `bireme bisect`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from bireme.background import detach as start_in_background
from bireme_bisect.bisection import engine, journal, start
from bireme_bisect.bisection.job_flags import JobFlags
from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.result import BisectResult
from bireme_jobs.errors import BiremeError, InputError
from bireme_jobs.jobfile.overrides import Overrides, spell_overrides
from bireme_jobs.spec import JobSpec
from bireme_jobs.units import parse_duration
from bireme_launcher.client.launcher import resolve_address
from bireme_launcher.controller.stopping import StopRequest, stop_on_signals
from bireme_launcher.store.entry import Entry

__all__ = ["BisectResult", "bisect", "resume_bisect"]

Path = str | os.PathLike[str]


def bisect(
    job: JobSpec | Path | None = None,
    *,
    command: str | Sequence[Path] = (),
    good: str | Sequence[str] = (),
    bad: str | None = None,
    broken: str | None = None,
    fixed: str | None = None,
    over: str | None = None,
    repo: Path | None = None,
    first_parent: bool = False,
    path: Path | Sequence[Path] = (),
    skip: str | Sequence[str] = (),
    pin: Path | Sequence[Path] = (),
    deterministic: bool = False,
    trust_failures: bool = False,
    match: str | None = None,
    any_failure: bool = False,
    metric: str | None = None,
    all: bool = False,
    verify_revert: bool = False,
    confidence: float | None = None,
    max_runs: int | None = None,
    max_time: float | str | None = None,
    jobs: int | None = None,
    share_nodes: bool | None = None,
    set: Overrides = (),
    setup: str | None = None,
    inputs: str | Sequence[str] = (),
    incremental: bool | None = None,
    share_build: bool = False,
    timeout: float | str | None = None,
    cpus: float | None = None,
    gpus: float | None = None,
    address: str | None = None,
    detach: bool = False,
    progress: Callable[[BisectResult], None] | None = None,
) -> BisectResult:
    """Find the commit, or the value of a key, at which a job or a command changed.

        result = bireme.bisect(command="pytest tests/test_ps.py", good="v1.4", bad="main")
        if result.outcome == "found":
            print(result.culprits[0].commit)

    Times are seconds, or text such as "10m". `progress` is called with the result so far after
    each run. Ctrl-C ends it in order, and the result's state is then "stopped".

    Raises InputError for bad input, and ClusterError if the cluster cannot run the job.
    """
    flags = JobFlags(
        job if job is None or isinstance(job, JobSpec) else os.fspath(job),
        command if isinstance(command, str) else _several(command),
        spell_overrides(set),
        setup,
        _several(inputs),
        incremental,
        share_build,
        _seconds("--timeout", timeout),
        cpus,
        gpus,
    )
    options = Options(
        repo=None if repo is None else os.fspath(repo),
        good=_several(good),
        bad=bad,
        broken=broken,
        fixed=fixed,
        over=over,
        deterministic=deterministic,
        trust_failures=trust_failures,
        match=match,
        any_failure=any_failure,
        metric=metric,
        confidence=confidence,
        max_runs=max_runs,
        max_time=_seconds("--max-time", max_time),
        jobs=jobs,
        first_parent=first_parent,
        path=_several(path),
        skip=_several(skip),
        pin=_several(pin),
        all=all,
        verify_revert=verify_revert,
        share_nodes=share_nodes,
    )
    spec = flags.load()
    entry, scope = start.create(
        spec,
        options,
        plain=job is None,
        job_words=flags.words(spec),
        address=resolve_address(address),
    )
    stop = StopRequest()
    try:
        with entry.controlled():
            if detach:
                return _detach(entry)
            with stop_on_signals(stop):
                return engine.carry_out(entry, scope, stop, progress)
    except BiremeError:
        # There is nothing in it to look at or to resume.
        with suppress(BiremeError, OSError):
            if not journal.read_past(entry).trials:
                entry.delete()
        raise


def resume_bisect(
    id: str,
    *,
    confidence: float | None = None,
    max_runs: int | None = None,
    max_time: float | str | None = None,
    jobs: int | None = None,
    accept_environment: bool = False,
    detach: bool = False,
    progress: Callable[[BisectResult], None] | None = None,
) -> BisectResult:
    """Go on with a bisect that was stopped, was killed or spent its budget.

    No finished run is repeated. `max_runs` and `max_time` are totals; without them, a spent
    budget is granted once more. A bisect that has its answer gives it again, unless a higher
    `confidence` is asked for.

    Raises InputError if the virtualenv, the program or a variable that the commands name has
    changed, unless `accept_environment` is set.
    """
    entry = Entry.find(id)
    if entry.kind != "bisect":
        raise InputError(
            f"{entry.id} is a {entry.kind}, not a bisect.", "`bireme list` shows the bisects."
        )
    limits = Options(
        confidence=confidence,
        max_runs=max_runs,
        max_time=_seconds("--max-time", max_time),
        jobs=jobs,
    )
    stop = StopRequest()
    with entry.controlled():
        scope = start.renew(entry, limits, accept_environment=accept_environment)
        if scope is None:
            return journal.read_result(entry)
        if detach:
            return _detach(entry)
        with stop_on_signals(stop):
            return engine.carry_out(entry, scope, stop, progress)


def _detach(entry: Entry) -> BisectResult:
    result = journal.read_result(entry)
    start_in_background(entry)
    return result


def _several(value: Path | Sequence[Path]) -> tuple[str, ...]:
    items = (value,) if isinstance(value, str | os.PathLike) else value
    return tuple(os.fspath(item) for item in items)


def _seconds(flag: str, value: float | str | None) -> float | None:
    try:
        return parse_duration(value) if isinstance(value, str) else value
    except InputError as error:
        raise InputError(f"{flag}: {error.message}", error.hint) from None
