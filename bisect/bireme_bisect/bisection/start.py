"""Making a new bisect, or readying a stored one to go on. Bad input is caught here."""

import dataclasses
import os
import secrets
import time
from collections.abc import Sequence

from bireme_bisect.bisection.command_line import command_line
from bireme_bisect.bisection.journal import BisectJournal, Request, Session
from bireme_bisect.bisection.known.read import read_known
from bireme_bisect.bisection.options import DEFAULT_CONFIDENCE, DEFAULT_MAX_RUNS, Options
from bireme_bisect.bisection.summary import first_result
from bireme_bisect.bisection.validation import check, check_narrowing, check_numbers, with_defaults
from bireme_bisect.git.command import without_credentials
from bireme_bisect.git.dates import resolve_end
from bireme_bisect.git.history import Commits, Ends, find_ends, guesses, listed_commits
from bireme_bisect.git.overlay import take_overlay
from bireme_bisect.git.paths import inside
from bireme_bisect.git.repository import open_repository
from bireme_bisect.git.suspects import Suspect, find_suspects
from bireme_bisect.isolation.environment import differences, fingerprint
from bireme_bisect.isolation.redirect import Redirect
from bireme_bisect.packages.pins import Environments
from bireme_bisect.spaces.commits import CommitSpace
from bireme_bisect.spaces.placements import PlacementSpace
from bireme_bisect.spaces.space import SearchSpace
from bireme_bisect.spaces.values import ValueSpace
from bireme_jobs.bisect_defaults import PLACEMENT
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.env_file import places_of_env_files, with_env_files
from bireme_jobs.spec import BisectDefaults, JobSpec, workdirs
from bireme_launcher.client.launcher import open_backend
from bireme_launcher.store.entry import Entry, home


def create(
    job: JobSpec, options: Options, *, plain: bool, job_words: Sequence[str], address: str | None
) -> tuple[BisectJournal, SearchSpace]:
    """The entry is locked for the caller. `job_words` name the job on a command line."""
    options = with_defaults(options, job.bisect)
    check(options)
    cwd = os.getcwd()
    commits = _commits(job, options, cwd) if options.of_commits else None
    environments = _environments(options, address)
    suspects: tuple[Suspect, ...] = ()
    known = None
    if commits and options.priors is not False:
        suspects = find_suspects(commits, options.suspect)
    if commits and options.known:
        # Before the new bisect exists, or it would be the "last".
        repository, metric = commits.repository, options.metric_name
        known = read_known(options.known, repository, fix=options.fix, metric=metric)
    with BisectJournal.create(job.name, address) as journal:
        entry = journal.entry
        if commits:
            folder, private = entry.path / "overlay", places_of_env_files(job)
            overlay = take_overlay(
                commits.repository, options.pin, cwd, folder, home(), options.patch, private
            )
            # Branches move, so the command that repeats the bisect gives hashes.
            patches = (p.commit[:12] if p.commit else p.name for p in overlay.patches)
            options = dataclasses.replace(options, patch=tuple(patches))
            commits = dataclasses.replace(commits, overlay=overlay)
        request = Request(
            _without_credentials(_with_metric(job, options)),
            _as_stored(options, commits),
            plain,
            command_line(options, commits.ends if commits else None, job_words),
            cwd,
            commits,
            tuple(map(without_credentials, job_words)),
            suspects,
            environments,
        )
        if known:
            journal.write_known(known)
        space = open_space(entry, request)
        journal.write_request(request)
        salt = secrets.token_hex(16)
        session = Session(
            time.time(),
            options.max_runs or DEFAULT_MAX_RUNS,
            options.max_time,
            options.confidence or DEFAULT_CONFIDENCE,
            options.jobs or 1,
            salt,
            _inherited(entry, job, salt),
            options.narrow,
        )
        journal.append(session)
        journal.write_result(first_result(entry, request, space))
    return journal, space


def _as_stored(options: Options, commits: Commits | None) -> Options:
    """With what follows from the others spelled out, so that a later default cannot change it."""
    return dataclasses.replace(
        options,
        repo=commits.repository.name if commits else None,
        priors=bool(commits) and not options.all and options.priors is not False,
        deterministic=options.deterministic or (options.ask and not options.trust_failures),
    )


def open_space(entry: Entry, request: Request) -> SearchSpace:
    job, commits = request.job, request.commits
    if request.environments:
        from bireme_bisect.spaces.environments import EnvironmentSpace

        return EnvironmentSpace(job, request.environments, entry, timed=request.options.timed)
    if request.options.over == PLACEMENT:
        return PlacementSpace(job)
    if commits is None:
        return ValueSpace(job, request.options.over or "")
    repository, workspace = commits.repository, open_backend(entry.address).workspace
    redirect = Redirect(
        job, repository, commits.overlay, os.environ, home(), workspace, plain=request.plain
    )
    return CommitSpace(job, request.options, commits, redirect)


def _commits(job: JobSpec, options: Options, cwd: str) -> Commits:
    repository = open_repository(options.repo, (cwd, *workdirs(job).values()), home())
    tree, paths = repository.tree, options.path or options.suspect
    prefix = os.path.relpath(cwd, tree) if paths and tree and inside(cwd, tree) else ""
    skipped = listed_commits(repository, options.skip, "--skip")
    older: list[str] = []
    if options.walks_back:
        new = resolve_end(repository, options.bad or "", "--bad")
        first, *older = guesses(repository, new, options.path, prefix)
        ends = Ends((first,), new)
    elif options.fixed is not None and options.broken is not None:
        ends = find_ends(repository, [options.broken], options.fixed, ("--broken", "--fixed"))
    else:
        ends = find_ends(repository, options.good, options.bad or "", ("--good", "--bad"))
    return Commits(repository, ends, skipped, prefix, older=tuple(older))


def _environments(options: Options, address: str | None) -> Environments | None:
    if options.good_env is None or options.bad_env is None:
        return None
    if open_backend(address).caller(os.environ) is None:
        raise InputError(
            "--good-env builds its environments on this machine, so it needs the local cluster.",
            "Add --address local. On another cluster, try one package's releases with "
            "--over setup.env.VERSION=V1,V2,...",
        )
    # Late, since other bisects have no use for what it imports.
    from bireme_bisect.packages.comparing import compare

    return compare(options.good_env, options.bad_env)


def _with_metric(job: JobSpec, options: Options) -> JobSpec:
    name, _, pattern = (options.metric or "").partition("=")
    if not pattern:
        return job
    if name in ("duration", "peak_memory"):
        raise InputError(f"--metric: {name} is built in.", "Give your own another name.")
    return dataclasses.replace(job, metrics={**job.metrics, name: pattern})


def _without_credentials(job: JobSpec) -> JobSpec:
    """A repository's URL may hold a token."""
    overrides = tuple(map(without_credentials, job.overrides))
    return dataclasses.replace(job, bisect=BisectDefaults(), overrides=overrides)


def _inherited(entry: Entry, job: JobSpec, salt: str) -> dict[str, str]:
    caller = open_backend(entry.address).caller(os.environ)
    return fingerprint(with_env_files(job, os.environ), caller.environ if caller else None, salt)


def check_repository(entry: Entry, commits: Commits) -> None:
    repository = commits.repository
    for folder in (repository.tree, repository.git_dir):
        if folder and not os.path.isdir(folder):
            raise InputError(
                f"The repository of bisect {entry.id} has moved or is gone: there is no {folder}.",
                "Put it back there to resume, or start a new bisect where it is now.",
            )
    for commit in (commits.ends.new, *commits.ends.old):
        if repository.find(commit) is None:
            raise InputError(
                f"{repository.name} no longer has {commit[:12]}, an end of bisect {entry.id}.",
                "Fetch that commit to resume, or start a new bisect.",
            )


def renew(
    journal: BisectJournal, limits: Options, *, accept_environment: bool = False
) -> SearchSpace | None:
    """Open a new session; None if there is nothing left to do.

    A budget that is spent, and not named in `limits`, is granted once more.
    """
    check_numbers(limits)
    entry, result, sessions = journal.entry, journal.result(), journal.sessions()
    if not sessions:
        raise journal.never_began()
    first, last, seconds = sessions[0], sessions[-1], journal.seconds()
    request = journal.request()
    if limits.narrow:
        check_narrowing(dataclasses.replace(request.options, narrow=True))
    # Asked for again, a narrowing tries once more what it could not reach.
    narrows = limits.narrow and bool(result.culprits)
    if not (result.resumable or narrows) and (limits.confidence or 0) <= last.confidence:
        return None
    runs = sum(trial.counts for trial in journal.trials())
    if limits.max_runs is not None and limits.max_runs <= runs:
        raise InputError(
            f"--max-runs counts all of a bisect's runs, and {entry.id} has made {runs}.",
            "Give a higher number.",
        )
    if limits.max_time is not None and limits.max_time <= seconds:
        raise InputError(
            f"--max-time counts all of a bisect's time; {entry.id} has had {seconds:.0f}s.",
            "Give a longer time.",
        )
    if request.commits:
        check_repository(entry, request.commits)
    salt = last.salt or secrets.token_hex(16)
    inherited = _inherited(entry, request.job, salt)
    changed = differences(last.environment, inherited)
    if changed and last.salt and runs and not accept_environment:
        raise InputError(
            f"This is not the environment that bisect {entry.id} ran in: {'; '.join(changed)}. "
            "New runs could not be compared with the old.",
            "Restore it, or add --accept-environment if the difference cannot change a result.",
        )
    space = open_space(entry, request)
    max_time = last.max_time
    if max_time and (result.reason == "max_time" or seconds >= max_time):
        max_time = seconds + (first.max_time or max_time)
    session = Session(
        time.time(),
        limits.max_runs or (runs + first.max_runs if runs >= last.max_runs else last.max_runs),
        limits.max_time or max_time,
        limits.confidence or last.confidence,
        limits.jobs or last.jobs,
        salt,
        inherited,
        limits.narrow or last.narrow,
    )
    journal.append(session)
    waiting = dataclasses.replace(
        result, state="pending", outcome="inconclusive", reason=None, message=None, hint=None
    )
    journal.write_result(waiting)
    return space
