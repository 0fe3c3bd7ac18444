"""The loop of a sweep: start what there is room for, and journal each run as it ends."""

import dataclasses
import queue
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from bireme_bisect.sweep import journal
from bireme_bisect.sweep.grid import Grid, cell_name
from bireme_bisect.sweep.result import RunState, SweepResult, SweepRun, SweepState
from bireme_bisect.sweep.schedule import MOST_FAULTS_OF_A_CELL, Need, Schedule
from bireme_bisect.trials.room import share_of, takes_callers_gpus
from bireme_jobs.errors import BiremeError, ClusterError
from bireme_jobs.failures.signature import make_failure
from bireme_launcher.client.launcher import Launcher, Slot
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.events import Event, Waiting
from bireme_launcher.store.files import DiskError
from bireme_launcher.store.recorder import Watcher

_TICK = 0.2
_SAVE_EVERY = 0.5
# Each run at a time is a thread here and a process on its node.
_MOST_AT_ONCE = 64
_MOST_FAULTS_IN_A_ROW = 2 * MOST_FAULTS_OF_A_CELL + 1


@dataclass(frozen=True)
class SweepProgress:
    """Given at the start, after each run, and when the sweep begins to wait for room."""

    id: str
    runs: int
    planned: int
    # The run that has just ended, and its cell's keys.
    run: SweepRun | None = None
    set: Mapping[str, str] = field(default_factory=dict)
    waiting_for: str | None = None


Progress = Callable[[SweepProgress], None]


def carry_out(entry: Entry, stop: StopRequest, progress: Progress | None = None) -> SweepResult:
    """Make the runs that a stored sweep lacks. The caller controls `entry`."""
    engine = _Engine(entry, stop, progress)
    try:
        with Launcher(entry.address or "local") as launcher:
            engine.run(launcher)
    except BiremeError as error:
        with suppress(BiremeError):
            engine.save("failed", message=error.message, hint=error.hint)
        raise
    result = journal.result_of(entry, engine.save("stopped" if engine.cut_short else "finished"))
    first = result.findings[0].conclusion if result.findings else "no failures"
    entry.write_summary(result.state, f"{result.runs} of {result.planned} runs: {first}")
    return result


class _Flight(Watcher):
    """A run under way."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.waiting_for: str | None = None

    def event(self, event: Event) -> None:
        self.waiting_for = event.reason if isinstance(event, Waiting) else None


class _Engine:
    def __init__(self, entry: Entry, stop: StopRequest, progress: Progress | None) -> None:
        self._entry, self._stop, self._progress = entry, stop, progress
        self._request, self._past = journal.read_request(entry), journal.read_runs(entry)
        self._grid = Grid(self._request.job, self._request.over)
        self._cells = self._grid.cells()
        self._jobs = self._request.jobs
        self._zero = time.monotonic() - journal.read_standing(entry).seconds
        self._number = max((run.number for run in self._past), default=0)
        self._runs = sum(run.counts for run in self._past)
        self._schedule = Schedule({}, 0, ())
        self._flights: dict[Future[SweepRun], _Flight] = {}
        self._ended: queue.SimpleQueue[Future[SweepRun]] = queue.SimpleQueue()
        self._not_run: dict[str, str] = {}
        self._warnings: dict[str, None] = {}
        self._waiting_for: str | None = None
        self._faults = 0
        self.cut_short = False

    def run(self, launcher: Launcher) -> None:
        self._schedule = Schedule(self._needs(launcher), self._request.repeat, self._past)
        self._tell()
        most = self._jobs or _MOST_AT_ONCE
        with ExitStack() as slots, ThreadPoolExecutor(most, "sweep") as threads:
            try:
                self._drive(threads, lambda: slots.enter_context(launcher.slot()), most)
            except BaseException:
                self._stop.request()
                raise

    def _needs(self, launcher: Launcher) -> dict[int, Need]:
        nodes, local = launcher.nodes(), launcher.local
        needs: dict[int, Need] = {}
        builds: dict[str, int] = {}
        for number, cell in enumerate(self._cells):
            job = self._grid.job(cell)
            try:
                share = share_of(job, nodes, local=local, loose=not self._jobs)
            except ClusterError as error:
                self._not_run[str(number)] = error.message
                if len(self._not_run) == len(self._cells):
                    raise ClusterError(
                        f"No cell fits the cluster. {cell_name(cell)}: {error.message}", error.hint
                    ) from None
                continue
            # On another cluster each run has a copy of the working folder to itself.
            build = builds.setdefault(repr(job.setup), len(builds)) if local else 0
            needs[number] = Need(share, build)
            if not self._jobs and takes_callers_gpus(job, nodes, local=local):
                text = "The job names no `gpus` and may use them all, so its runs go one at a time."
                self._warnings[f"{text} -j lifts that."] = None
        return needs

    def _drive(self, threads: ThreadPoolExecutor, new_slot: Callable[[], Slot], most: int) -> None:
        schedule, saved = self._schedule, 0.0
        idle: list[Slot] = []
        while True:
            if self._entry.stop_requested and not self._stop.requested:
                self._stop.request()
            while not self._stop.requested and len(self._flights) < most:
                if (cell := schedule.take()) is None:
                    break
                self._number += 1
                flight = _Flight(idle.pop() if idle else new_slot())
                future = threads.submit(self._make, self._number, cell, flight)
                self._flights[future] = flight
                future.add_done_callback(self._ended.put)
            for slot in idle:
                slot.release()
            if not self._flights:
                self.cut_short |= bool(schedule.queue)
                return
            self._note_waiting()
            if time.monotonic() - saved >= _SAVE_EVERY:
                self.save("running")
                saved = time.monotonic()
            with suppress(queue.Empty):
                future = self._ended.get(timeout=_TICK)
                idle.append(self._flights.pop(future).slot)
                self._learn(future.result())

    def _make(self, number: int, cell: int, flight: _Flight) -> SweepRun:
        """In a thread of the pool."""
        job, child = self._grid.job(self._cells[cell]), self._entry.child(number)
        run = SweepRun(child.id, cell, "cluster_fault", started=time.time())
        try:
            result = flight.slot.run(job, child, stop=self._stop, watcher=flight)
        except DiskError:
            raise
        except ClusterError as error:
            run = dataclasses.replace(run, failure=make_failure("cluster_fault", error.message))
        else:
            state: RunState = "succeeded" if result.state == "succeeded" else "failed"
            if result.state == "stopped":
                state = "cancelled"
            elif result.cluster_fault:
                state = "cluster_fault"
            failure = result.failure if state in ("failed", "cluster_fault") else None
            run = dataclasses.replace(run, state=state, failure=failure, metrics=result.metrics)
        run = dataclasses.replace(run, ended=time.time())
        journal.append(self._entry, run)
        return run

    def _learn(self, run: SweepRun) -> None:
        why = run.failure.message if run.failure else run.state
        if not self._schedule.end(run):
            lost = f"The cluster lost {MOST_FAULTS_OF_A_CELL} of its runs in a row: {why}"
            self._not_run[str(run.cell)] = lost
        self._runs += run.counts
        self.cut_short |= run.state == "cancelled"
        self._faults = 0 if run.counts else self._faults + (run.state == "cluster_fault")
        self._tell(run)
        # One fault takes all the runs in flight with it.
        hopeless = self._faults >= _MOST_FAULTS_IN_A_ROW + len(self._flights)
        if hopeless or (not self._runs and len(self._not_run) == len(self._cells)):
            raise ClusterError(
                f"The cluster lost {self._faults} runs in a row: {why}",
                f"When it is well again, `bireme resume {self._entry.id}` goes on.",
            )

    @property
    def _planned(self) -> int:
        return self._runs + len(self._schedule.running) + len(self._schedule.queue)

    def _note_waiting(self) -> None:
        reasons = [flight.waiting_for for flight in self._flights.values()]
        before, self._waiting_for = self._waiting_for, reasons[0] if all(reasons) else None
        if self._waiting_for not in (None, before):
            self._tell(waiting_for=self._waiting_for)

    def _tell(self, run: SweepRun | None = None, waiting_for: str | None = None) -> None:
        if self._progress:
            cell = self._cells[run.cell] if run else {}
            self._progress(
                SweepProgress(self._entry.id, self._runs, self._planned, run, cell, waiting_for)
            )

    def save(
        self, state: SweepState, *, message: str | None = None, hint: str | None = None
    ) -> journal.SweepStatus:
        standing = journal.SweepStatus(
            state,
            time.monotonic() - self._zero,
            self._not_run,
            message,
            hint,
            tuple(self._warnings),
            self._waiting_for if state == "running" else None,
        )
        headline = message or f"{self._runs} of {self._planned} runs"
        journal.write_standing(self._entry, standing, headline)
        return standing
