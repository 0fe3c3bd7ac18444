"""A sweep's part in the trial loop: start what there is room for, until every cell has its runs."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from bireme_bisect.sweep.grid import Grid, cell_name
from bireme_bisect.sweep.journal import SweepJournal, SweepStatus, summary_of
from bireme_bisect.sweep.result import SweepProgress, SweepResult, SweepRun, SweepState
from bireme_bisect.sweep.room import share_of, takes_callers_gpus
from bireme_bisect.sweep.schedule import MOST_FAULTS_OF_A_CELL, Need, Schedule
from bireme_bisect.trials.loop import Policy, Status, notify
from bireme_bisect.trials.pool import PoolSpec, RunningTrial, TrialSpec
from bireme_bisect.trials.record import run_state
from bireme_jobs.errors import ClusterError, DiskError
from bireme_jobs.failures.signature import make_failure
from bireme_jobs.jobfile.env_file import with_env_files
from bireme_jobs.spec import setups
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.client.preview import autoscaler_of

Progress = Callable[[SweepProgress], None]

# Each run at a time is a thread here and a process on its node.
_MOST_AT_ONCE = 64


class SweepPolicy(Policy[int, SweepRun, SweepResult]):
    """Makes the runs that a stored sweep lacks. A point is a cell's position."""

    def __init__(self, journal: SweepJournal, progress: Progress | None) -> None:
        self._journal, self._id, self._progress = journal, journal.entry.id, progress
        self._request, self._past = journal.request(), journal.trials()
        self._grid = Grid(self._request.job, self._request.over)
        self._cells = self._grid.cells()
        self._runs = sum(run.counts for run in self._past)
        self._schedule = Schedule({}, 0, ())
        self._not_run: dict[str, str] = {}
        self._warnings: dict[str, None] = {}
        self._cancelled = False

    def begin(self, launcher: Launcher) -> PoolSpec:
        # Read once, so that an edit does not change what the later cells get.
        self._grid = replace(self._grid, base=with_env_files(self._grid.base, os.environ))
        self._schedule = Schedule(self._needs(launcher), self._request.repeat, self._past)
        self._tell()
        return PoolSpec(self._request.jobs or _MOST_AT_ONCE)

    def _needs(self, launcher: Launcher) -> dict[int, Need]:
        nodes, backend, loose = launcher.nodes(), launcher.backend, not self._request.jobs
        inherits = backend.caller(os.environ) is not None
        autoscaler = autoscaler_of(launcher)
        needs: dict[int, Need] = {}
        builds: dict[str, int] = {}
        for number, cell in enumerate(self._cells):
            job = self._grid.job(cell)
            try:
                share = share_of(job, nodes, inherits=inherits, loose=loose, autoscaler=autoscaler)
            except ClusterError as error:
                self._not_run[str(number)] = error.message
                if len(self._not_run) == len(self._cells):
                    raise ClusterError(
                        f"No cell fits the cluster. {cell_name(cell)}: {error.message}", error.hint
                    ) from None
                continue
            # A shipped folder is a copy that each run has to itself.
            shared = backend.workspace.path_on_nodes(job.workdir)
            build = builds.setdefault(repr(setups(job)), len(builds)) if shared else 0
            needs[number] = Need(share, build)
            if loose and takes_callers_gpus(job, nodes, inherits=inherits):
                text = "The job names no `gpus` and may use them all, so its runs go one at a time."
                self._warnings[f"{text} -j lifts that."] = None
        return needs

    @property
    def done(self) -> bool:
        return self._planned == self._runs

    @property
    def most_faults(self) -> int:
        nothing_runs = not self._runs and len(self._not_run) == len(self._cells)
        return 1 if nothing_runs else 2 * MOST_FAULTS_OF_A_CELL + 1

    @property
    def _planned(self) -> int:
        return self._runs + len(self._schedule.running) + len(self._schedule.queue)

    def choose(self, count: int, running: Sequence[RunningTrial[int]]) -> list[int]:
        return list(itertools.islice(iter(self._schedule.take, None), count))

    def matters(self, point: int) -> bool:
        return True

    def run(self, trial: RunningTrial[int]) -> SweepRun:
        job = self._grid.job(self._cells[trial.point])
        run = SweepRun(
            f"{self._id}.{trial.number}", trial.point, "cluster_fault", started=time.time()
        )
        try:
            result = trial.run(TrialSpec(job))
        except DiskError:
            raise
        except ClusterError as error:
            run = replace(run, failure=make_failure("cluster_fault", error.message))
        else:
            state = run_state(result)
            failure = result.failure if state in ("failed", "cluster_fault") else None
            run = replace(run, state=state, failure=failure, metrics=result.metrics)
        return replace(run, ended=time.time())

    def learn(self, ended: Sequence[SweepRun]) -> None:
        for run in ended:
            if not self._schedule.end(run):
                lost = f"The cluster lost {MOST_FAULTS_OF_A_CELL} of its runs in a row"
                self._not_run[str(run.cell)] = f"{lost}: {run.description}"
            self._runs += run.counts
            self._cancelled |= run.state == "cancelled"
            self._tell(run)

    def _tell(self, run: SweepRun | None = None, waiting_for: str | None = None) -> None:
        cell = self._cells[run.cell] if run else {}
        news = SweepProgress(self._id, self._runs, self._planned, run, cell, waiting_for)
        notify(self._progress, news)

    def publish(self, status: Status[int], *, changed: bool, save: bool) -> None:
        if changed and status.waiting_for:
            self._tell(waiting_for=status.waiting_for)
        if save:
            self._save("running", status)

    def end(self, status: Status[int]) -> SweepResult:
        if status.error:
            self._save("failed", status)
            return self._journal.result()
        self._save("stopped" if status.limit or self._cancelled else "finished", status)
        result = self._journal.result()
        self._journal.entry.write_summary(result.state, summary_of(result).headline)
        return result

    def _save(self, state: SweepState, status: Status[int]) -> None:
        message, hint = (status.error.message, status.error.hint) if status.error else (None, None)
        warnings = tuple(self._warnings)
        self._journal.write_status(
            SweepStatus(
                state, status.seconds, self._not_run, message, hint, warnings, status.waiting_for
            ),
            message or f"{self._runs} of {self._planned} runs",
        )
