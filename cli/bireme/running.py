"""Loading and running jobs from Python."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from bireme_jobs.errors import BiremeError, ClusterError, InputError, classify
from bireme_jobs.jobfile import loader
from bireme_jobs.jobfile.overrides import Overrides, spell_overrides
from bireme_jobs.plan import Plan
from bireme_jobs.spec import JobSpec
from bireme_launcher.client.gather import read_secrets
from bireme_launcher.client.handle import open_handle
from bireme_launcher.client.launcher import Launcher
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
