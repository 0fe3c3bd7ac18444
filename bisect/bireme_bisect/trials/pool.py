"""Running trials side by side, each in a slot that keeps its nodes from one to the next."""

import queue
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from bireme_jobs.spec import JobSpec
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.protocol.checkout import Checkout
from bireme_launcher.protocol.sandbox import Sandbox
from bireme_launcher.result import RunResult, error_of
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.events import Event, Started, Waiting
from bireme_launcher.store.recorder import Watcher

# What a trial is of: a commit or a value, or a cell of a grid.
Point = TypeVar("Point", bound=Hashable)
Record = TypeVar("Record")


@dataclass(frozen=True)
class PoolSpec:
    slots: int
    # Its runs share their nodes with no other job of ours.
    exclusive: bool = False
    # A slot that has waited this long for its next trial lets others have its CPUs and GPUs.
    idle: float = 0.0
    # A point goes back to the slot that ran it: a build that mentions its checkout's path serves
    # only the slot that made it.
    affinity: bool = False


@dataclass(frozen=True)
class TrialSpec:
    """What one trial runs."""

    job: JobSpec
    checkout: Checkout | None = None
    # The variables that the job inherits. None: the caller's.
    environ: Mapping[str, str] | None = None
    sandbox: Sandbox | None = None


class TrialSlot:
    """A slot of the launcher, with a thread of its own."""

    def __init__(self, number: int, launcher: Launcher, *, exclusive: bool) -> None:
        self.number = number
        # What its trials share, such as a checkout. It is closed with the pool.
        self.resources = ExitStack()
        self.nodes = self.resources.enter_context(launcher.slot(exclusive=exclusive))
        self.thread = ThreadPoolExecutor(1, f"slot-{number}")
        self.visited: set[Hashable] = set()
        # That of its latest trial, for whatever makes the trial ready.
        self.stop = StopRequest()
        # None while it runs a trial, and once it has given up its nodes.
        self.idle_since: float | None = None


class RunningTrial(Watcher, Generic[Point]):
    def __init__(self, parent: Entry, number: int, point: Point, slot: TrialSlot) -> None:
        self.number, self.point, self.slot = number, point, slot
        self.stop = StopRequest()
        # What the cluster lacks, while it has no room for the run.
        self.waiting_for: str | None = None
        self._parent = parent
        # When its first replica started, by the run's own clock.
        self.began: float | None = None
        # Whether it was stopped at its limit.
        self.cut = False
        self._timer: threading.Timer | None = None

    def event(self, event: Event) -> None:
        self.waiting_for = event.reason if isinstance(event, Waiting) else None
        if isinstance(event, Started) and "@" not in event.name and self.began is None:
            self.began = event.time
            if self._timer:
                self._timer.start()

    def _cut_short(self) -> None:
        if not self.stop.requested:
            self.cut = True
            self.stop.request()

    def outage(self, why: str | None) -> None:
        self.waiting_for = why and f"the cluster to answer again ({why.rstrip('.')})"

    def run(self, spec: TrialSpec, limit: float | None = None) -> RunResult:
        """It is stopped once its replicas have run for `limit` seconds.

        Raises for a run that bad input or a bug of ours ended: it says nothing of the point.
        """
        entry = self._parent.child(self.number)
        self.began, self._timer = None, threading.Timer(limit, self._cut_short) if limit else None
        try:
            result = self.slot.nodes.run(
                spec.job, entry, spec.checkout, spec.environ, self.stop, self, spec.sandbox
            )
        finally:
            if self._timer:
                self._timer.cancel()
        if error := error_of(result):
            raise error
        return result


class Pool(Generic[Point, Record]):
    """`make` is called in a slot's thread. All else is for the thread that made the pool."""

    def __init__(
        self,
        launcher: Launcher,
        spec: PoolSpec,
        parent: Entry,
        last_number: int,
        make: Callable[[RunningTrial[Point]], Record],
    ) -> None:
        self._launcher, self._spec, self._parent, self._make = launcher, spec, parent, make
        self._number = last_number
        self.slots: list[TrialSlot] = []
        self._running: dict[Future[Record], RunningTrial[Point]] = {}
        self._ended: queue.Queue[Future[Record]] = queue.Queue()
        self._releases: list[Future[None]] = []

    @property
    def running(self) -> list[RunningTrial[Point]]:
        """Cancelled ones too, until they are gone."""
        return list(self._running.values())

    def start(self, points: Sequence[Point]) -> None:
        busy = {trial.slot for trial in self.running}
        # Those that still hold their nodes come first.
        idle = sorted((s for s in self.slots if s not in busy), key=lambda s: s.idle_since is None)
        # Points that have a slot of their own take it before the others take any.
        own = [next((s for s in idle if point in s.visited), None) for point in points]
        idle = [slot for slot in idle if slot not in own]
        for point, slot in zip(points, own, strict=True):
            if slot is None or slot in busy:
                slot = idle.pop(0) if idle else self._new_slot()
            busy.add(slot)
            self._submit(point, slot)

    def _new_slot(self) -> TrialSlot:
        slot = TrialSlot(len(self.slots), self._launcher, exclusive=self._spec.exclusive)
        self.slots.append(slot)
        return slot

    def _submit(self, point: Point, slot: TrialSlot) -> None:
        self._number += 1
        trial = RunningTrial(self._parent, self._number, point, slot)
        slot.idle_since, slot.stop = None, trial.stop
        if self._spec.affinity:
            slot.visited.add(point)
        future = slot.thread.submit(self._make, trial)
        self._running[future] = trial
        future.add_done_callback(self._ended.put)

    def collect(self, timeout: float) -> list[Record]:
        """The trials that have ended. Waits for the first, and raises what any of them raised."""
        for slot in self.slots:
            if slot.idle_since and time.monotonic() - slot.idle_since >= self._spec.idle:
                slot.idle_since = None
                self._releases.append(slot.thread.submit(slot.nodes.release))
        records: list[Record] = []
        with suppress(queue.Empty):
            while True:
                future = self._ended.get(timeout=0 if records else timeout)
                self._running.pop(future).slot.idle_since = time.monotonic()
                records.append(future.result())
        return records

    def cancel(self, trials: Sequence[RunningTrial[Point]], *, now: bool = False) -> None:
        """Safe in a signal handler."""
        for trial in trials:
            if not trial.stop.requested or now > trial.stop.now:
                trial.stop.request(now=now)

    def close(self) -> None:
        self.cancel(self.running)
        self._releases += [slot.thread.submit(slot.resources.close) for slot in self.slots]
        for slot in self.slots:
            slot.thread.shutdown()
        for future in self._releases:
            future.result()
