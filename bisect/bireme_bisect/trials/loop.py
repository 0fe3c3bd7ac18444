"""The loop under a bisect and a sweep: choose, run, learn, until the end or a limit.

Any other search over trials needs only a `Policy` and a `Journal` of its own.
"""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from bireme_bisect.trials.journal import Journal, Record, Result
from bireme_bisect.trials.pool import Point, Pool, PoolSpec, RunningTrial
from bireme_jobs.errors import BiremeError, ClusterError, classify
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.controller.stopping import StopRequest, stop_on_signals
from bireme_launcher.store.entry import Entry

Limit = Literal["stopped", "max_runs", "max_time"]
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_TICK = 0.2
# Seconds between saves: at least the first while trials are short, at most the second.
_SAVE_SOONEST, _SAVE_LATEST = 0.5, 5.0


@dataclass(frozen=True)
class Status(Generic[Point]):
    # Over all resumptions.
    seconds: float
    running: Sequence[Point] = ()
    # What the cluster lacks, while none of `running` can start.
    waiting_for: str | None = None
    # What cut the work short.
    limit: Limit | None = None
    error: BiremeError | None = None


class Policy(Protocol[Point, Record, T_co]):
    """What to run next, and what the results mean. Only `run` is called in a slot's thread."""

    # Totals, over all resumptions.
    max_runs: int = sys.maxsize
    max_time: float | None = None

    @property
    def done(self) -> bool: ...

    @property
    def most_faults(self) -> int:
        """It gives up when the cluster has lost this many trials in a row."""

    def begin(self, launcher: Launcher) -> PoolSpec: ...

    def choose(self, count: int, running: Sequence[RunningTrial[Point]]) -> Sequence[Point]:
        """At most `count` points to start now."""

    def matters(self, point: Point) -> bool:
        """Whether a running trial is still worth finishing."""

    def run(self, trial: RunningTrial[Point]) -> Record: ...

    def learn(self, ended: Sequence[Record]) -> None: ...

    def confer(self, stopping: Callable[[], bool]) -> bool:
        """Wait for whatever only a person can say, unless `stopping`. False: they have left."""
        return True

    def publish(self, status: Status[Point], *, changed: bool, save: bool) -> None:
        """Tell the caller if something has `changed`, and with `save` store the state."""

    def end(self, status: Status[Point]) -> T_co:
        """Store the final state."""


class _CallbackError(BiremeError):
    """The caller's own code raised, which is no bug of ours."""


def notify(progress: Callable[[T], None] | None, news: T) -> None:
    try:
        if progress:
            progress(news)
    except Exception as error:
        raise _CallbackError(f"The progress callback raised {error!r}.") from error


def carry_out(
    journal: Journal[Any, Record, Result],
    new_policy: Callable[[], Policy[Point, Record, Result]],
    detach: Callable[[Entry], None] | None = None,
) -> Result:
    """Go on with an entry that the caller controls: here, or in a process that `detach` starts."""
    if detach:
        pending = journal.result()
        detach(journal.entry)
        return pending
    loop, stop = None, StopRequest()
    with stop_on_signals(stop):
        try:
            loop = _Loop(journal, new_policy(), stop)
            return loop.run()
        except Exception as raised:
            error = classify(raised)
            # The policy may be the very thing that is broken.
            if not (loop and loop.fail(error)):
                with suppress(BiremeError):
                    journal.fail(error)
            if isinstance(error, _CallbackError) and error.__cause__:
                raise error.__cause__ from None
            if error is raised:
                raise
            raise error from raised


class _Loop(Generic[Point, Record, Result]):
    def __init__(
        self,
        journal: Journal[Any, Record, Result],
        policy: Policy[Point, Record, Result],
        stop: StopRequest,
    ) -> None:
        self._journal, self._entry, self._policy, self._stop = journal, journal.entry, policy, stop
        past = journal.trials()
        self._last_number = max((trial.number for trial in past), default=0)
        self._runs = sum(trial.counts for trial in past)
        self._zero = time.monotonic() - journal.seconds()
        self._faults = 0
        self._saved, self._unsaved = 0.0, True
        self._waiting_for: str | None = None

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._zero

    def run(self) -> Result:
        stop = self._stop
        with Launcher(self._entry.address or "local") as launcher:
            spec = self._policy.begin(launcher)
            pool = Pool(launcher, spec, self._entry, self._last_number, self._make)
            with stop.waking(lambda: pool.cancel(pool.running, now=stop.now)), closing(pool):
                limit = self._drive(pool, spec.slots)
        return self._policy.end(Status(self._seconds, limit=limit))

    def fail(self, error: BiremeError) -> bool:
        """Whether the policy could store the error."""
        with suppress(Exception):
            self._policy.end(Status(self._seconds, error=error))
            return True
        return False

    def _make(self, trial: RunningTrial[Point]) -> Record:
        record = self._policy.run(trial)
        self._journal.append_trial(record)
        return record

    def _drive(self, pool: Pool[Point, Record], slots: int) -> Limit | None:
        policy, changed = self._policy, True
        while True:
            if not policy.confer(lambda: self._limit() == "stopped") and not self._stop.requested:
                self._stop.request()
            done, limit = policy.done, self._limit()
            if done or limit in ("stopped", "max_time"):
                pool.cancel(pool.running, now=self._stop.now)
            elif changed:
                pool.cancel([trial for trial in pool.running if not policy.matters(trial.point)])
                if (count := min(slots, policy.max_runs - self._runs) - len(pool.running)) > 0:
                    pool.start(policy.choose(count, pool.running))
            if not pool.running:
                return None if done else limit
            self._publish(pool.running, changed)
            ended = pool.collect(_TICK)
            if changed := bool(ended):
                policy.learn(ended)
                self._count(ended, len(pool.slots))

    def _limit(self) -> Limit | None:
        if self._stop.requested or self._entry.stop_requested:
            return "stopped"
        if self._policy.max_time and self._seconds >= self._policy.max_time:
            return "max_time"
        return "max_runs" if self._runs >= self._policy.max_runs else None

    def _count(self, ended: Sequence[Record], slots: int) -> None:
        for trial in ended:
            self._runs += trial.counts
            self._faults = 0 if trial.counts else self._faults + (trial.state == "cluster_fault")
            # One fault takes all the running trials with it.
            if self._faults >= self._policy.most_faults + slots - 1:
                raise ClusterError(
                    f"The cluster lost {self._faults} runs in a row: {trial.description}",
                    f"Once that is fixed, run `bireme resume {self._entry.id}`.",
                )

    def _publish(self, running: Sequence[RunningTrial[Point]], changed: bool) -> None:
        """Called once the next trials are under way, so that it costs them no time."""
        reasons = [trial.waiting_for for trial in running]
        before, self._waiting_for = self._waiting_for, reasons[0] if all(reasons) else None
        changed |= self._waiting_for != before
        self._unsaved |= changed
        save = time.monotonic() - self._saved >= (_SAVE_SOONEST if self._unsaved else _SAVE_LATEST)
        if changed or save:
            status = Status(self._seconds, [trial.point for trial in running], self._waiting_for)
            self._policy.publish(status, changed=changed, save=save)
        if save:
            self._saved, self._unsaved = time.monotonic(), False
