"""Loading and running jobs from Python."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from bireme_jobs.errors import BiremeError, InputError, classify
from bireme_jobs.jobfile import loader
from bireme_jobs.jobfile.overrides import Overrides, spell_overrides
from bireme_jobs.plan import Plan
from bireme_jobs.spec import JobSpec
from bireme_launcher.client.gather import read_secrets
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.controller.stopping import StopRequest, stop_on_signals
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.result import RunResult
from bireme_launcher.store import runs
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.recorder import Watcher

Job = JobSpec | str | os.PathLike[str]


def load(job: Job, *, set: Overrides = ()) -> JobSpec:
    """Read and check a job file. `set` is as `--set`: {"env.BATCH": 128}, or ["env.BATCH=128"].

    Raises InputError, naming the file and line.
    """
    overrides = spell_overrides(set)
    if isinstance(job, JobSpec):
        return loader.with_overrides(job, overrides) if overrides else job
    return loader.load(os.fspath(job), overrides)


def plan(
    job: Job, *, set: Overrides = (), address: str | None = None, wait_for_nodes: bool = False
) -> Plan:
    """Who would run where, with which variables. Nothing is started or reserved."""
    from bireme_launcher.client.preview import preview

    spec = load(job, set=set)
    read_secrets(spec, os.environ)
    with Launcher(address, wait_for_nodes=wait_for_nodes) as launcher:
        return preview(spec, launcher)


def run(
    job: Job,
    *,
    set: Overrides = (),
    address: str | None = None,
    wait_for_nodes: bool = False,
    commit: str | None = None,
    repo: str | os.PathLike[str] | None = None,
    detach: bool = False,
    quiet: bool = True,
) -> RunResult:
    """Run a job to its end, or with `detach` only start it. The arguments are the command's flags.

    A job that fails is a result, not an exception. Raises InputError for bad input, and
    ClusterError if the cluster can never run the job. Ctrl-C stops the job in order, and the
    result's state is then "stopped". Unless `quiet`, the replicas' output goes to standard error.
    """
    from bireme.views.terminal.live import Live

    with contextlib.nullcontext(Watcher()) if quiet else Live(stderr=True) as watcher:
        at = (commit, None if repo is None else os.fspath(repo))
        return launch(load(job, set=set), address, wait_for_nodes, at, detach, watcher)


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
    with (
        Launcher(address, wait_for_nodes=wait_for_nodes) as launcher,
        _aimed(job, at, launcher, watcher) as (aimed, checkout, environ),
    ):
        entry = Entry.create("run", job.name, launcher.address)
        try:
            if not detach:
                return _carry_out(launcher, aimed, entry, checkout, environ, watcher)
            pending = runs.read_result(entry)
            if launcher.submit(aimed, entry, checkout, environ):
                entry.unlock()
                return pending
            from bireme_launcher.client.preview import preview

            preview(aimed, launcher)
            runs.write_job(entry, job)
        except (BiremeError, KeyboardInterrupt):
            if not any(runs.read_events(entry)):  # nothing ran, so there is nothing to keep
                entry.delete()
            raise
    # Only now, when the checkout is free for the new process to take.
    from bireme.background import detach as start_in_background

    start_in_background(entry, checkout.commit if checkout else "", at[1] or "")
    return pending


def run_stored(entry: Entry, commit: str, repo: str) -> None:
    """What a detached run on the local cluster does."""
    job = runs.read_job(entry)
    assert job
    with entry.controlled(), Launcher("local") as launcher:
        try:
            with _aimed(job, (commit or None, repo or None), launcher, Watcher()) as aimed:
                _carry_out(launcher, aimed[0], entry, aimed[1], aimed[2], Watcher())
        except Exception as error:
            runs.write_refusal(entry, classify(error))


def _carry_out(
    launcher: Launcher,
    job: JobSpec,
    entry: Entry,
    checkout: Checkout | None,
    environ: Mapping[str, str],
    watcher: Watcher,
) -> RunResult:
    stop = StopRequest()
    launcher.nodes()  # connects, while Ctrl-C still ends the wait at once
    with stop_on_signals(stop), launcher.slot() as slot:
        return slot.run(job, entry, checkout, environ, stop, watcher)


@contextlib.contextmanager
def _aimed(
    job: JobSpec, at: tuple[str | None, str | None], launcher: Launcher, watcher: Watcher
) -> Iterator[tuple[JobSpec, Checkout | None, Mapping[str, str]]]:
    read_secrets(job, os.environ)
    if at[0] is None:
        yield job, None, os.environ
        return
    from bireme_bisect.isolation.commit_run import at_commit
    from bireme_launcher.store.events import Warned

    def warn(message: str) -> None:
        watcher.event(Warned(message))

    with at_commit(job, at[0], at[1], launcher.backend.workspace, warn) as aimed:
        yield aimed
