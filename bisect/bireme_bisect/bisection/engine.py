"""The loop of a bisect: choose, run, learn, until there is an answer or a limit is reached."""

import dataclasses
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from bireme_bisect.bisection import journal
from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.journal import Past, Request, Session
from bireme_bisect.bisection.result import BisectResult, BisectState, Revert
from bireme_bisect.bisection.revert import RevertOutcome, revert_outcome
from bireme_bisect.bisection.summary import Limit, Summariser
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Rules, judge
from bireme_bisect.git.checkouts import CheckoutPool
from bireme_bisect.isolation.environment import as_text
from bireme_bisect.isolation.redirect import Redirect
from bireme_bisect.search import Costs, Outcome
from bireme_bisect.spaces.scope import CommitScope, Scope
from bireme_bisect.trials.runner import Runner, TrialContext, TrialSpec
from bireme_jobs.errors import BiremeError, ClusterError
from bireme_jobs.scheduling.packing import copies
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.controller.stopping import StopRequest
from bireme_launcher.store.entry import Entry, home

Progress = Callable[[BisectResult], None]

_TICK = 0.2
# A result file is written at most this often while runs are short.
_SAVE_EVERY = 0.5
_MOST_FAULTS_IN_A_ROW = 6


def carry_out(
    entry: Entry, scope: Scope, stop: StopRequest, progress: Progress | None = None
) -> BisectResult:
    """Go on with a stored bisect, under its latest limits. The caller controls `entry`."""
    request, past = journal.read_request(entry), journal.read_past(entry)
    engine = _Engine(entry, request, scope, past, stop, progress)
    try:
        return engine.run()
    except BiremeError as error:
        with suppress(BiremeError):
            engine.record_error(error)
        raise


def _rules(request: Request, scope: Scope) -> Rules:
    options = request.options
    old, new = frozenset(scope.old_ends), frozenset((scope.new_end,))
    return Rules(
        failing=old if options.fix else new,
        passing=new if options.fix else old,
        deterministic=options.deterministic,
        match=options.match is not None,
        any_failure=options.any_failure,
        metric=options.metric is not None,
        every_change=options.all,
        fix=options.fix,
        pytest=any(
            re.search(r"\bpytest\b", as_text(r.command)) for r in request.job.roles.values()
        ),
    )


def _waiting_for(running: Sequence[TrialSpec]) -> str | None:
    reasons = [probe.queueing.reason for probe in running]
    return reasons[0] if reasons and all(reasons) else None


class _Engine:
    def __init__(
        self,
        entry: Entry,
        request: Request,
        scope: Scope,
        past: Past,
        stop: StopRequest,
        progress: Progress | None,
    ) -> None:
        self._entry, self._request, self._scope = entry, request, scope
        self._stop, self._progress = stop, progress
        self._session: Session = past.sessions[-1]
        self._trials = list(past.trials)
        self._next_number = max((trial.number for trial in past.trials), default=0) + 1
        self._zero = time.monotonic() - past.seconds
        self._saved = 0.0
        self._unsaved = True
        self._waiting_for: str | None = None
        self._faults = 0
        self._slots = self._session.jobs
        self._warnings: list[str] = []
        self._pool: CheckoutPool | None = None
        if isinstance(scope, CommitScope):
            scope.take_in(trial.at for trial in self._trials)
        self._hypotheses = self._inquire()
        self._look_behind_culprits()
        self._summariser = Summariser(entry, request, scope, self._session)

    def _inquire(self) -> HypothesisSet:
        request, scope = self._request, self._scope
        settings = dataclasses.replace(
            request.options.settings, confidence=self._session.confidence
        )
        hypotheses = HypothesisSet(
            scope.space, scope.point, settings, _rules(request, scope), scope.skipped
        )
        hypotheses.update(self._trials)
        return hypotheses

    def _look_behind_culprits(self) -> None:
        """Under `--path`, the change may lie in the commits left out just before a culprit."""
        scope = self._scope
        while isinstance(scope, CommitScope) and self._hypotheses.state.outcome is Outcome.FOUND:
            culprits = [scope.name(change.point) for change in self._hypotheses.state.changes]
            if not scope.take_in([parent for c in culprits for parent in scope.just_before(c)]):
                return
            self._hypotheses = self._inquire()

    def run(self) -> BisectResult:
        request = self._request
        with Launcher(self._entry.address or "local") as launcher:
            redirect = None
            if commits := request.commits:
                redirect = Redirect(
                    request.job,
                    commits.repository,
                    commits.overlay,
                    os.environ,
                    home(),
                    plain=request.plain,
                    local=launcher.local,
                )
                self._pool = CheckoutPool(commits.repository, commits.overlay, home())
                self._warnings += [*commits.overlay.warnings, *redirect.warnings]
            self._fit_slots(launcher)
            bench = TrialContext(self._entry, request, self._scope, launcher, self._pool, redirect)
            runner = Runner(bench, self._slots)
            try:
                limit = self._drive(runner)
            finally:
                runner.close()
        result = self._summarise("stopped" if limit == "stopped" else "finished", limit)
        journal.write_result(self._entry, result)
        if self._progress:
            self._progress(result)
        return result

    def record_error(self, error: BiremeError) -> None:
        self._trials = list(journal.read_past(self._entry).trials)
        self._hypotheses.update(self._trials)
        result = dataclasses.replace(
            self._summarise("failed"), reason="error", message=error.message, hint=error.hint
        )
        journal.write_result(self._entry, result)

    def _fit_slots(self, launcher: Launcher) -> None:
        # Asked in any case, so that starting the cluster is not timed as part of the first run.
        nodes = launcher.nodes()
        room = copies(self._request.job, nodes) or self._slots
        why = f"the cluster holds {room} of this job at a time."
        if self._request.options.exclusive and len(nodes) < min(room, self._slots):
            room = max(len(nodes), 1)
            why = "a run that may be timed has its nodes to itself; --share-nodes lifts that."
        if room < self._slots:
            self._warnings.append(f"-j {self._slots} is cut to {room}: {why}")
            self._slots = room

    def _drive(self, runner: Runner) -> Limit | None:
        changed = True
        while True:
            wanted = not self._hypotheses.done or self._revert_pending()
            limit = self._limit()
            if limit or changed:
                self._cancel(runner, everything=not wanted or limit in ("stopped", "max_time"))
            if wanted and not limit and changed:
                runner.start(self._choose(runner))
            if not runner.running:
                return limit if wanted else None
            self._publish(runner, changed)
            ended = runner.collect(_TICK)
            if changed := bool(ended):
                self._learn(ended)

    def _limit(self) -> Limit | None:
        if self._stop.requested or self._entry.stop_requested:
            return "stopped"
        if self._session.max_time and self._seconds >= self._session.max_time:
            return "max_time"
        return "max_runs" if self._runs_left <= 0 else None

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._zero

    @property
    def _runs_left(self) -> int:
        return self._session.max_runs - sum(trial.counts for trial in self._trials)

    def _cancel(self, runner: Runner, *, everything: bool) -> None:
        for probe in runner.running:
            if probe.stop.requested and probe.stop.now == self._stop.now:
                continue
            if everything or (
                probe.reverting is None
                and not self._hypotheses.matters(self._scope.point(probe.at))
            ):
                probe.stop.request(now=self._stop.now)

    def _choose(self, runner: Runner) -> list[TrialSpec]:
        slots = min(runner.free, self._runs_left - len(runner.running))
        if slots < 1:
            return []
        if self._hypotheses.done:
            # One at a time where one run is enough, or where the revert may not apply.
            few = self._request.options.deterministic or not self._reverts()
            count = int(not runner.running) if few else slots
            return [self._probe(self._scope.new_end, self._culprit()) for _ in range(count)]
        running = [self._scope.point(p.at) for p in runner.running if not p.stop.requested]
        points = self._hypotheses.choose(slots, running, self._costs(running))
        return [self._probe(self._scope.name(point)) for point in points]

    def _probe(self, at: str, reverting: str | None = None) -> TrialSpec:
        self._next_number += 1
        return TrialSpec(self._next_number - 1, at, reverting)

    def _costs(self, running: Sequence[int] = ()) -> Costs:
        ran = [t for t in self._trials if t.state in ("succeeded", "failed") and not t.reverting]
        if not ran:
            return Costs()
        # Medians, since the first run fills a checkout and the first build is a full one.
        run = max(statistics.median_low(t.ended - t.started - t.setup_seconds for t in ran), 1e-3)
        builds = [t.setup_seconds for t in ran if t.builds]
        ready = self._scope.ready({*running, *(self._scope.point(t.at) for t in ran)})
        if not builds or ready is None:
            return Costs(run)
        return Costs(run, statistics.median_low(builds), ready)

    def _learn(self, ended: Sequence[Trial]) -> None:
        self._trials += ended
        self._hypotheses.update(self._trials)
        self._look_behind_culprits()
        for trial in ended:
            self._faults = 0 if trial.counts else self._faults + (trial.state == "cluster_fault")
            if self._faults >= _MOST_FAULTS_IN_A_ROW + self._slots - 1:
                raise ClusterError(
                    f"The cluster lost {self._faults} runs in a row: {trial.description}",
                    f"When it is well again, `bireme resume {self._entry.id}` goes on.",
                )

    def _culprit(self) -> str | None:
        search = self._hypotheses.state
        if search.outcome is not Outcome.FOUND or self._hypotheses.leader.blocked:
            return None
        culprit = self._scope.name(search.changes[0].point)
        return None if self._scope.off_path(culprit) else culprit

    def _reverts(self) -> list[Trial]:
        culprit = self._culprit()
        return [t for t in self._trials if culprit and t.reverting == culprit]

    def _revert_pending(self) -> bool:
        asked = self._request.options.verify_revert and self._culprit() is not None
        return asked and self._revert_outcome() is None

    def _revert_outcome(self) -> RevertOutcome | None:
        reverts = self._reverts()
        if any(trial.state == "conflict" for trial in reverts):
            return "conflict"
        leader = self._hypotheses.leader
        # Under a name of their own, so that they teach nothing about the new end.
        ours = [dataclasses.replace(t, at="") for t in reverts if t.counts]
        judged = judge(
            [*(j.trial for j in leader.judged), *ours], self._hypotheses.rules, leader.target
        )
        return revert_outcome(
            judged[len(leader.judged) :],
            self._hypotheses.state,
            self._session.confidence,
            deterministic=self._request.options.deterministic,
        )

    def _revert(self) -> Revert | None:
        if not self._request.options.verify_revert or self._culprit() is None:
            return None
        reverts, outcome = self._reverts(), self._revert_outcome() or "undecided"
        why = [t.description for t in reverts if t.counts or t.state == "conflict"]
        detail = why[-1] if outcome in ("conflict", "untestable") else None
        return Revert(outcome, sum(trial.counts for trial in reverts), detail)

    def _summarise(
        self, state: BisectState, limit: Limit | None = None, running: Sequence[TrialSpec] = ()
    ) -> BisectResult:
        result = self._summariser.summarise(self._hypotheses, self._trials, state, limit)
        submodules = self._pool.submodules.warnings if self._pool else ()
        return dataclasses.replace(
            result,
            seconds=self._seconds,
            running=tuple(probe.at for probe in running),
            waiting_for=_waiting_for(running),
            seconds_to_go=self._to_go() if state == "running" else None,
            revert=self._revert() if state != "running" else None,
            warnings=(*self._warnings, *submodules, *result.warnings),
        )

    def _to_go(self) -> float | None:
        search, costs = self._hypotheses.state, self._costs()
        if search.runs_to_go is None or not any(trial.counts for trial in self._trials):
            return None
        runs = min(search.runs_to_go, max(self._runs_left, 0))
        builds = min(runs, search.left.bit_length())
        return (runs * costs.run + builds * costs.build) / self._slots

    def _publish(self, runner: Runner, changed: bool) -> None:
        """Called once the next runs are under way, so that it costs them no time."""
        waiting_for = _waiting_for(runner.running)
        changed |= waiting_for != self._waiting_for
        self._waiting_for = waiting_for
        self._unsaved |= changed
        save = self._unsaved and time.monotonic() - self._saved >= _SAVE_EVERY
        if not save and not (changed and self._progress):
            return
        result = self._summarise("running", running=runner.running)
        if save:
            journal.write_result(self._entry, result)
            self._saved, self._unsaved = time.monotonic(), False
        if self._progress:
            self._progress(result)
