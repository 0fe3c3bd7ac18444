"""Loading and running jobs from Python."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bireme.keywords import Path, fields_for, keyword, with_keywords
from bireme_bisect.bisection.job import load_job
from bireme_bisect.bisection.options import JobFlags
from bireme_jobs.errors import BiremeError, ClusterError, InputError, classify
from bireme_jobs.jobfile import loader
from bireme_jobs.jobfile.arguments import with_arguments
from bireme_jobs.jobfile.overrides import Overrides, spell_overrides
from bireme_jobs.options import option_words, options_of
from bireme_jobs.plan import Plan
from bireme_jobs.spec import JobSpec
from bireme_launcher.client.handle import open_handle
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.client.secrets import read_secrets
from bireme_launcher.controller.stopping import StopRequest, stop_on_signals
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.result import RunResult
from bireme_launcher.store import layout, runs
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.events import Warned
from bireme_launcher.store.files import stamp
from bireme_launcher.store.recorder import Watcher

Job = JobSpec | str | os.PathLike[str]
# The job as it is run, its checkout, and the variables that it inherits.
_Aimed = tuple[JobSpec, Checkout | None, Mapping[str, str]]
_PENDING: Mapping[str, Any] = {"state": "pending", "failure": None, "advice": None, "ended": None}
_JOB_FLAGS = [keyword(option) for option in options_of(JobFlags).values()]
# Beside a job file, these flags are short for --set.
_KEYS = {
    "setup": "setup.command",
    "inputs": "setup.inputs",
    "share_build": "setup.share",
    "timeout": "timeout",
}


def load(job: Job, *, set: Overrides = ()) -> JobSpec:
    """Read and check a job file. `set` is as `--set`: {"env.BATCH": 128}, or ["env.BATCH=128"].

    Raises InputError, naming the file and line.
    """
    overrides = spell_overrides(set)
    if isinstance(job, JobSpec):
        return loader.with_overrides(job, overrides) if overrides else job
    return loader.load(os.fspath(job), overrides)


def _word(word: Path | float) -> str:
    return os.fspath(word) if isinstance(word, os.PathLike) else str(word)


def asked(
    job: Job | None,
    command: str | Sequence[Path],
    args: Sequence[Path | float],
    set: Overrides,
    options: Mapping[str, Any],
) -> JobSpec:
    """The job that a call of `run` describes, with the words that repeat it."""
    if isinstance(args, str | os.PathLike):
        raise InputError("args is a list of words.", 'Write it like args=["--lr", "0.1"].')
    words = list(map(_word, args))
    flags = JobFlags(**fields_for(JobFlags, options))
    if (job is None) == (not command):
        raise InputError("Give either a job or a command.", "A job's arguments go in args.")
    if job is None:
        command = command if isinstance(command, str) else tuple(map(_word, command))
        spec = with_arguments(load_job(None, command, spell_overrides(set), flags), words)
        whole = next(iter(spec.roles.values())).command if words else command
        words = [whole] if isinstance(whole, str) else list(whole)
        return dataclasses.replace(spec, words=(*option_words(flags), "--", *words))
    given = {n: v for n in _KEYS if (v := getattr(flags, n)) != getattr(JobFlags, n)}
    overrides = [*spell_overrides(set), *spell_overrides({_KEYS[n]: v for n, v in given.items()})]
    flags = dataclasses.replace(flags, **{name: getattr(JobFlags, name) for name in given})
    spec = with_arguments(load_job(load(job, set=overrides), (), (), flags), words)
    words = [*option_words(flags), *(["--", *words] if words else [])]
    return dataclasses.replace(spec, words=tuple(words)) if words and spec.file else spec


@with_keywords(_JOB_FLAGS)
def plan(
    job: Job | None = None,
    *,
    args: Sequence[Path | float] = (),
    command: str | Sequence[Path] = (),
    set: Overrides = (),
    address: str | None = None,
    wait_for_nodes: bool = False,
    **options: Any,
) -> Plan:
    """Who would run where, with which variables. Nothing is started or reserved."""
    from bireme_launcher.client.preview import preview

    spec = asked(job, command, args, set, options)
    read_secrets(spec, os.environ)
    with Launcher(address, wait_for_nodes=wait_for_nodes) as launcher:
        return preview(spec, launcher)


@with_keywords(_JOB_FLAGS)
def run(
    job: Job | None = None,
    *,
    args: Sequence[Path | float] = (),
    command: str | Sequence[Path] = (),
    set: Overrides = (),
    address: str | None = None,
    wait_for_nodes: bool = False,
    commit: str | None = None,
    repo: str | os.PathLike[str] | None = None,
    detach: bool = False,
    quiet: bool = True,
    **options: Any,
) -> RunResult:
    """Run a job to its end, or with `detach` only start it. The arguments are the command's flags.

        bireme.run("job.yaml", args=["--lr", 0.1])
        bireme.run(command="python train.py", replicas=4, framework="torch")

    A job that fails is a result, not an exception. Raises InputError for bad input, and
    ClusterError if the cluster can never run the job. Ctrl-C stops the job in order, and the
    result's state is then "stopped". Unless `quiet`, the replicas' output goes to standard error.
    """
    from bireme.views.terminal.live import Live

    with contextlib.nullcontext(Watcher()) if quiet else Live(stderr=True) as watcher:
        at = (commit, None if repo is None else os.fspath(repo))
        spec = asked(job, command, args, set, options)
        return launch(spec, address, wait_for_nodes, at, detach, watcher)


def launch(
    job: JobSpec,
    address: str | None,
    wait_for_nodes: bool,
    at: tuple[str | None, str | None],
    detach: bool,
    watcher: Watcher,
) -> RunResult:
    """`at` is the commit and its repository."""
    if at[1] and not at[0]:
        raise InputError("--repo says where --commit is found.", "Give --commit too.")
    with Launcher(address, wait_for_nodes=wait_for_nodes) as launcher:
        return _launch(launcher, job, at, None, detach, watcher)


def resume_run(id: str, *, detach: bool = False, quiet: bool = True) -> RunResult:
    """Go on with a run that failed or was stopped: the same job and output, and the next attempt.

    Raises InputError if there is nothing to go on with. The rest is as for `run`.
    """
    from bireme.views.terminal.live import Live

    with contextlib.nullcontext(Watcher()) if quiet else Live(stderr=True) as watcher:
        return resume(Entry.find(id), detach, watcher)


def resume(entry: Entry, detach: bool, watcher: Watcher) -> RunResult:
    if entry.kind != "run" or entry.is_child:
        whole = entry.id.partition(".")[0]
        raise InputError(f"{entry.id} is no run of its own.", f"Try: bireme resume {whole}")
    if not (entry.path / layout.AWAY).exists() and runs.read_result(entry).state == "succeeded":
        raise InputError(f"{entry.id} has succeeded, so there is nothing to resume.")
    with open_handle(entry) as handle:
        if handle.refresh():
            raise InputError(f"{entry.id} is still running.", f"`bireme stop {entry.id}` ends it.")
    # All that it lacked may have been its output.
    if (result := runs.read_result(entry, alive=False)).state == "succeeded":
        return result
    for place in runs.read_history(entry).stranded.values():
        if place.disk_full or place.node is None:
            raise ClusterError(
                f"its output is still on {place.host}: {place.reason}",
                "It would start from an older checkpoint. Mend that, and resume again.",
            )
        watcher.event(Warned(f"It goes on without the last output of {place.host}, which is lost."))
    origin = runs.read_origin(entry, result)
    for warning in result.warnings:  # such as of a checkpoint that may be cut
        watcher.event(Warned(f"from before: {warning}"))
    if (edited := stamp(origin.job.file or "")) and edited[1] / 1e9 > entry.created:
        watcher.event(Warned(f"{origin.job.file} has changed, but the job runs as it was stored."))
    with Launcher(entry.address or "local") as launcher, entry.controlled():
        return _launch(launcher, origin.job, (origin.commit, origin.repo), entry, detach, watcher)


def _launch(
    launcher: Launcher,
    job: JobSpec,
    at: tuple[str | None, str | None],
    resumed: Entry | None,
    detach: bool,
    watcher: Watcher,
) -> RunResult:
    with _aimed(job, at, launcher, watcher) as (aimed, checkout, environ):
        entry = resumed or Entry.create("run", job.name, launcher.address)
        try:
            if not detach:
                return _carry_out(launcher, job, entry, (aimed, checkout, environ), watcher)
            pending = dataclasses.replace(runs.read_result(entry), **_PENDING)
            with launcher.slot() as slot:
                submitted = slot.submit(aimed, entry, checkout, environ)
            _note_origin(entry, job, checkout)
            if submitted:
                entry.unlock()
                return pending
            from bireme_launcher.client.preview import preview

            preview(aimed, launcher)
        except (BiremeError, KeyboardInterrupt):
            if not resumed and not runs.has_begun(entry):  # so there is nothing to keep
                entry.delete()
            raise
    # Only now, when the checkout is free for the new process to take.
    from bireme.background import detach as start_in_background

    if resumed:
        runs.mark_resumed(entry)
    start_in_background(entry)
    return pending


def _note_origin(entry: Entry, job: JobSpec, checkout: Checkout | None) -> None:
    if checkout:
        runs.write_origin(entry, runs.Origin(job, checkout.commit, checkout.project))


def run_stored(entry: Entry) -> None:
    """What a detached run on the local cluster does."""
    with entry.controlled(), Launcher("local") as launcher:
        try:
            origin = runs.read_origin(entry, runs.read_result(entry))
            with _aimed(origin.job, (origin.commit, origin.repo), launcher, Watcher()) as aimed:
                _carry_out(launcher, origin.job, entry, aimed, Watcher())
        except Exception as error:
            runs.write_refusal(entry, classify(error))


def _carry_out(
    launcher: Launcher, job: JobSpec, entry: Entry, aimed: _Aimed, watcher: Watcher
) -> RunResult:
    stop = StopRequest()
    launcher.nodes()  # connects, while Ctrl-C still ends the wait at once
    _note_origin(entry, job, aimed[1])
    with stop_on_signals(stop), launcher.slot() as slot:
        return slot.run(aimed[0], entry, aimed[1], aimed[2], stop, watcher)


@contextlib.contextmanager
def _aimed(
    job: JobSpec, at: tuple[str | None, str | None], launcher: Launcher, watcher: Watcher
) -> Iterator[_Aimed]:
    read_secrets(job, os.environ)
    if at[0] is None:
        yield job, None, os.environ
        return
    from bireme_bisect.isolation.commit_run import at_commit

    def warn(message: str) -> None:
        watcher.event(Warned(message))

    with at_commit(job, at[0], at[1], launcher.backend.workspace, warn) as aimed:
        yield aimed
