"""Carrying out probes: a thread, a slot of the launcher and a checkout for each run at a time."""

import dataclasses
import os
import queue
import re
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from bireme_bisect.bisection import journal
from bireme_bisect.bisection.journal import Request
from bireme_bisect.bisection.reading import read_run
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.checkouts import CheckoutPool, Lease
from bireme_bisect.git.command import GitError
from bireme_bisect.git.worktree import RevertConflict
from bireme_bisect.isolation.redirect import Redirect
from bireme_bisect.spaces.scope import Scope, ValueScope
from bireme_jobs.errors import InputError
from bireme_jobs.spec import JobSpec
from bireme_launcher.client.launcher import Launcher, Slot
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.events import Event, Waiting
from bireme_launcher.store.files import DiskError
from bireme_launcher.store.recorder import Watcher

# A slot that has waited this long for its next probe lets others have its CPUs and GPUs.
_IDLE = 1.0
_DISK_FULL = re.compile(r"No space left|quota exceeded|unable to write|Read-only file system")


class Queueing(Watcher):
    """What a run waits for, while the cluster has no room for it."""

    reason: str | None = None

    def event(self, event: Event) -> None:
        self.reason = event.reason if isinstance(event, Waiting) else None


@dataclass(frozen=True)
class TrialSpec:
    number: int
    at: str
    reverting: str | None = None
    stop: StopRequest = field(default_factory=StopRequest)
    queueing: Queueing = field(default_factory=Queueing)


@dataclass(frozen=True)
class TrialContext:
    """What every run of one bisect has in common."""

    entry: Entry
    request: Request
    scope: Scope
    launcher: Launcher
    # Both None under `--over`.
    pool: CheckoutPool | None
    redirect: Redirect | None


class Untestable(Exception):
    """No run can be made of this commit or value."""


class Runner:
    """Only the thread that made it calls it."""

    def __init__(self, bench: TrialContext, slots: int) -> None:
        self._finished: queue.SimpleQueue[tuple[_Worker, Trial | BaseException]] = (
            queue.SimpleQueue()
        )
        self._workers = [_Worker(bench, number, self._finished) for number in range(slots)]
        self._busy: dict[_Worker, TrialSpec] = {}

    @property
    def running(self) -> list[TrialSpec]:
        """Cancelled ones too, until they are gone."""
        return list(self._busy.values())

    @property
    def free(self) -> int:
        return len(self._workers) - len(self._busy)

    def start(self, probes: list[TrialSpec]) -> None:
        # A build that mentions its checkout's path serves only the slot that made it, so probes
        # that have such a slot take it before the others take any.
        for familiar in (True, False):
            for probe in probes:
                idle = [w for w in self._workers if w not in self._busy]
                fitting = [w for w in idle if probe.at in w.visited or not familiar]
                if fitting and probe not in self._busy.values():
                    self._busy[fitting[0]] = probe
                    fitting[0].give(probe)

    def collect(self, timeout: float) -> list[Trial]:
        """The runs that have ended, each already in the journal. Waits for the first."""
        trials: list[Trial] = []
        while True:
            try:
                worker, outcome = self._finished.get(timeout=0 if trials else timeout)
            except queue.Empty:
                return trials
            del self._busy[worker]
            if isinstance(outcome, BaseException):
                raise outcome
            trials.append(outcome)

    def close(self) -> None:
        for probe in self._busy.values():
            probe.stop.request()
        for worker in self._workers:
            worker.give(None)
        for worker in self._workers:
            if worker.ident is not None:
                worker.join()


class _Worker(threading.Thread):
    def __init__(
        self,
        bench: TrialContext,
        number: int,
        finished: "queue.SimpleQueue[tuple[_Worker, Trial | BaseException]]",
    ) -> None:
        super().__init__(name=f"bisect-slot-{number}", daemon=True)
        self.visited: set[str] = set()
        self._bench = bench
        self._number = number
        self._finished = finished
        self._probes: queue.SimpleQueue[TrialSpec | None] = queue.SimpleQueue()
        self._held = ExitStack()
        self._slot: Slot | None = None
        self._lease: Lease | None = None
        self._aimed: tuple[JobSpec, dict[str, str]] | None = None

    def give(self, probe: TrialSpec | None) -> None:
        self._probes.put(probe)
        if probe is not None:
            self.visited.add(probe.at)
            if self.ident is None:
                self.start()

    def run(self) -> None:
        with self._held:
            while (probe := self._next()) is not None:
                try:
                    trial = self._carry_out(probe)
                    journal.append(self._bench.entry, trial)
                except BaseException as error:
                    self._finished.put((self, error))
                else:
                    self._finished.put((self, trial))

    def _next(self) -> TrialSpec | None:
        try:
            return self._probes.get(timeout=_IDLE)
        except queue.Empty:
            if self._slot:
                self._slot.release()
            return self._probes.get()

    def _carry_out(self, probe: TrialSpec) -> Trial:
        bench, options = self._bench, self._bench.request.options
        trial = Trial(
            probe.number,
            probe.at,
            "untestable",
            reverting=probe.reverting,
            started=time.time(),
            slot=self._number,
        )
        try:
            job, checkout, environ = self._prepare(probe)
        except RevertConflict as error:
            trial = dataclasses.replace(trial, state="conflict", reason=error.message)
        except Untestable as error:
            trial = dataclasses.replace(trial, reason=str(error))
        else:
            if self._slot is None:
                self._slot = self._held.enter_context(
                    bench.launcher.slot(exclusive=options.exclusive)
                )
            child = bench.entry.child(probe.number)
            result = self._slot.run(job, child, checkout, environ, probe.stop, probe.queueing)
            trial = read_run(trial, result, options.match, options.metric_name)
        return dataclasses.replace(trial, ended=time.time())

    def _prepare(
        self, probe: TrialSpec
    ) -> tuple[JobSpec, Checkout | None, Mapping[str, str] | None]:
        scope, pool, redirect = self._bench.scope, self._bench.pool, self._bench.redirect
        if isinstance(scope, ValueScope):
            try:
                return scope.job(probe.at), None, None
            except InputError as error:
                raise Untestable(error.message) from None
        assert pool is not None and redirect is not None
        try:
            if self._lease is None:
                self._lease = self._held.enter_context(pool.lease())
            checkout = self._lease.move(probe.at, reverting=probe.reverting)
        except (GitError, OSError) as error:
            if isinstance(error, OSError) or _DISK_FULL.search(str(error)):
                raise DiskError(
                    f"Cannot check out {probe.at[:7]} in {pool.folder}: {error}",
                    "Free some space, or point BIREME_HOME elsewhere.",
                ) from None
            if isinstance(error, RevertConflict):
                raise
            raise Untestable(error.message) from None
        job, environ = self._aimed = self._aimed or redirect.apply(checkout.root)
        # The folder itself may be a leftover of another commit's.
        inside = f"{redirect.subfolder}/"
        if redirect.subfolder not in (None, ".") and not (
            os.path.islink(job.workdir) or any(path.startswith(inside) for path in checkout.files)
        ):
            raise Untestable(f"the commit has no folder {redirect.subfolder}")
        return job, checkout, environ
