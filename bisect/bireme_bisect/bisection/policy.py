"""A bisect's part in the trial loop: which point to run next, and when there is an answer."""

import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bireme_bisect.bisection.asking import Asker
from bireme_bisect.bisection.audit import Audit, Hearing, seen
from bireme_bisect.bisection.baseline import settled
from bireme_bisect.bisection.checks import caches, code, user_files
from bireme_bisect.bisection.checks.noise import noise_check
from bireme_bisect.bisection.checks.runs import TracedRuns
from bireme_bisect.bisection.checks.suites import tests_check
from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.interview import Interview, title
from bireme_bisect.bisection.journal import BisectJournal, Request, failed
from bireme_bisect.bisection.judged import Basis
from bireme_bisect.bisection.result import BisectResult, BisectState, Revert
from bireme_bisect.bisection.revert import RevertOutcome, revert_outcome
from bireme_bisect.bisection.running import Prepare, make_trial
from bireme_bisect.bisection.steering import Steering
from bireme_bisect.bisection.summary import Summariser, with_checks
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Rules
from bireme_bisect.bisection.walking import next_guess
from bireme_bisect.check import Check
from bireme_bisect.isolation.environment import as_text
from bireme_bisect.search import Costs, Mode, Outcome, Settings
from bireme_bisect.spaces.space import Choice, SearchSpace
from bireme_bisect.suites.store import Reports
from bireme_bisect.trials.loop import Policy, Status, notify
from bireme_bisect.trials.pool import PoolSpec, RunningTrial
from bireme_jobs.scheduling.packing import copies, most_nodes
from bireme_launcher.client.launcher import Launcher
from bireme_launcher.client.preview import autoscaler_of

Progress = Callable[[BisectResult], None]


def _rules(request: Request, space: SearchSpace, reports: Reports) -> Rules:
    options, roles = request.options, request.job.roles.values()
    old, new = frozenset(space.old_ends), frozenset((space.new_end,))
    return Rules(
        failing=old if options.fix else new,
        passing=new if options.fix else old,
        deterministic=options.deterministic,
        match=options.match is not None,
        any_failure=options.any_failure or options.ask,
        metric=options.metric is not None,
        every_change=options.all,
        fix=options.fix,
        pytest=any(re.search(r"\bpytest\b", as_text(role.command)) for role in roles),
        reports=reports,
    )


class BisectPolicy(Policy[Choice, Trial, BisectResult]):
    """Goes on with a stored bisect, under the limits of its latest session."""

    most_faults = 6

    def __init__(
        self,
        journal: BisectJournal,
        space: SearchSpace,
        progress: Progress | None,
        asker: Asker | None = None,
    ) -> None:
        self._journal, self._space, self._progress = journal, space, progress
        self._request, self._session = journal.request(), journal.sessions()[-1]
        self._options = self._request.options
        self.max_runs, self.max_time = self._session.max_runs, self._session.max_time
        self._slots = self._session.jobs
        self._trials = self._stored()
        space.include(trial.at for trial in self._trials)
        self._interview = (
            Interview(journal, partial(title, space), asker) if self._options.ask else None
        )
        self._reports = Reports(journal.entry.path)
        self._steering = Steering(self._request, journal.known(), space, journal.entry.path)
        self._take_ends()
        # The commits that need a witness now, and whether the runs are past mending.
        self._pending: list[Hearing] = []
        self._hopeless = False
        self.learn(())
        self._warnings = list(self._steering.warnings())
        self._summariser = Summariser(
            journal.entry, self._request, space, self._session, self._steering
        )

    def _stored(self) -> list[Trial]:
        return [trial for trial in self._journal.trials() if not trial.narrowing]

    def _take_ends(self) -> None:
        self._rules = _rules(self._request, self._space, self._reports)
        self._audit = Audit(self._rules, self._space.isolator, timed=self._options.timed)
        self._hypotheses = self._new_hypotheses()

    def _new_hypotheses(self) -> HypothesisSet:
        options, space = self._options, self._space
        fix = options.fix and not options.metric
        mode, steering = Mode(options.mode), self._steering
        settings = Settings(mode, self._session.confidence, fix, options.all, options.walks_back)
        steering.lay_out(settings)
        hints = steering.prior, steering.doubted
        hypotheses = HypothesisSet(
            space.order, space.point, settings, self._rules, space.skipped, *hints
        )
        hypotheses.update(self._audit.evidence)
        return hypotheses

    def _look_behind_culprits(self) -> None:
        """Under `--path`, the change may lie in the commits left out just before a culprit."""
        space = self._space
        while self._hypotheses.state.outcome is Outcome.FOUND:
            culprits = [space.name(change.point) for change in self._hypotheses.state.changes]
            if not space.include([parent for c in culprits for parent in space.just_before(c)]):
                return
            self._hypotheses = self._new_hypotheses()

    def begin(self, launcher: Launcher) -> PoolSpec:
        # Asked in any case, so that starting the cluster is not timed as part of the first run.
        nodes, autoscaler = launcher.nodes(), autoscaler_of(launcher)
        room = copies(self._request.job, nodes, autoscaler) or self._slots
        most = most_nodes(nodes, autoscaler)
        why = f"the cluster holds {room} of this job at a time."
        if self._options.exclusive and most is not None and most < min(room, self._slots):
            room = max(most, 1)
            why = "a run that may be timed has its nodes to itself; --share-nodes lifts that."
        if room < self._slots:
            self._warnings.append(f"-j {self._slots} is cut to {room}: {why}")
            self._slots = room
        return PoolSpec(self._slots, self._options.exclusive, idle=1.0, affinity=True)

    @property
    def done(self) -> bool:
        reverting = self._to_revert() and not self._revert_outcome()
        return self._hopeless or (self._settled and not reverting)

    @property
    def _settled(self) -> bool:
        return self._hypotheses.done and not self._pending

    def choose(self, count: int, running: Sequence[RunningTrial[Choice]]) -> list[Choice]:
        space, live = self._space, [trial.point for trial in running if not trial.stop.requested]
        heard = {choice.at for choice in live if choice.witness}
        waiting = [hearing for hearing in self._pending if hearing.at not in heard][:count]
        chosen = [
            Choice(hearing.at, None, hearing.loan, witness=True, tracing="lookups")
            for hearing in waiting
        ]
        if self._settled:
            # One at a time where one run is enough, or where the revert may not apply.
            few = self._options.deterministic or not self._reverts()
            return [self._plain(space.new_end, self._to_revert())] * (
                int(not running) if few else count
            )
        if self._hypotheses.done or len(chosen) == count:
            return chosen
        busy = [space.point(choice.at) for choice in live if not choice.witness]
        points = self._hypotheses.choose(count - len(chosen), busy, self._costs(busy))
        limit = self._hypotheses.leader.search.limit
        return [*chosen, *(replace(self._plain(space.name(p)), limit=limit(p)) for p in points)]

    def _plain(self, at: str, reverting: str | None = None) -> Choice:
        choice = Choice(at, reverting, self._audit.given)
        if self._options.timed:
            return replace(choice, tracing="nothing")
        is_end = at in self._rules.failing | self._rules.passing
        first = is_end and all(trial.at != at for trial in self._audit.evidence)
        return replace(choice, tracing="lookups") if first else choice

    def matters(self, point: Choice) -> bool:
        if point.witness:
            return True
        return point.given == self._audit.given and (
            point.reverting is not None or self._hypotheses.matters(self._space.point(point.at))
        )

    def _costs(self, running: Sequence[int] = ()) -> Costs:
        ran = [t for t in self._trials if t.state in ("succeeded", "failed") and not t.reverting]
        if not ran:
            return Costs()
        # Medians, since the first run fills a checkout and the first build is a full one.
        run = max(statistics.median_low(t.ended - t.started - t.setup_seconds for t in ran), 1e-3)
        builds = [t.setup_seconds for t in ran if t.builds]
        ready = self._space.ready({*running, *(self._space.point(t.at) for t in ran)})
        if not builds or ready is None:
            return Costs(run)
        return Costs(run, statistics.median_low(builds), ready)

    def run(self, trial: RunningTrial[Choice], prepare: Prepare | None = None) -> Trial:
        """`prepare` stands in for the space's own way of setting a run up."""
        space = self._space
        return make_trial(
            trial, prepare or space.trial, space, self._options, self._rules, self._trials
        )

    @property
    def basis(self) -> Basis:
        runs = [t for t in self._audit.evidence if t.counts and not t.reverting]
        hypotheses = self._hypotheses
        return Basis(
            runs, hypotheses.rules, hypotheses.leader.target, self._options.ask, self._plain("")
        )

    def as_evidence(self, parts: Sequence[Trial]) -> list[Trial]:
        """Runs of a culprit's parts, held to what the bisect's own runs have shown."""
        parts = settled([*self._trials, *parts])[len(self._trials) :]
        return [
            self._audit.vetted(t) for t in parts if t.counts and seen(t).given == self._audit.given
        ]

    def learn(self, ended: Sequence[Trial]) -> None:
        self._trials = settled([*self._trials, *ended])
        while True:
            self._audit.update(self._judged)
            self._hypotheses.update(self._audit.evidence)
            guess = next_guess(self._space, self._hypotheses)
            if not (guess and self._space.include([guess])):
                break
            self._take_ends()
        if self._steering.learn(self._hypotheses.leader.judged):
            self._hypotheses = self._new_hypotheses()
        self._look_behind_culprits()
        self._pending = self._audit.pending(self._culprits(), concluded=self._hypotheses.done)
        self._hopeless = self._audit.hopeless

    def confer(self, stopping: Callable[[], bool]) -> bool:
        interview = self._interview
        # Of runs made side by side, the last may no longer be needed.
        while interview and (waiting := interview.unanswered(self._trials)) and not self.done:
            if not interview.ask(waiting[0], stopping):
                return False
            self.learn(())
        return True

    @property
    def _judged(self) -> list[Trial]:
        return self._interview.answered(self._trials) if self._interview else self._trials

    def _culprits(self) -> dict[str, tuple[str, ...]]:
        """Those that the search has concluded on, each with what lies just before it."""
        space, hypotheses = self._space, self._hypotheses
        found = (
            hypotheses.state.changes if hypotheses.done and not hypotheses.leader.blocked else ()
        )
        return {
            space.name(c.point): tuple(map(space.name, c.parents(space.order))) or space.old_ends
            for c in found
        }

    def _to_revert(self) -> str | None:
        """The culprit, if there is one and `--verify-revert` asks for it."""
        state, blocked = self._hypotheses.state, self._hypotheses.leader.blocked
        if not self._options.verify_revert or state.outcome is not Outcome.FOUND or blocked:
            return None
        culprit = self._space.name(state.changes[0].point)
        return None if self._space.off_path(culprit) else culprit

    def _reverts(self) -> list[Trial]:
        culprit = self._to_revert()
        return [t for t in self._audit.evidence if culprit and t.reverting == culprit]

    def _revert_outcome(self) -> RevertOutcome | None:
        reverts = self._reverts()
        if any(trial.state == "conflict" for trial in reverts):
            return "conflict"
        return revert_outcome(
            self._hypotheses.judge_reverts(reverts),
            self._hypotheses.state,
            self._session.confidence,
            deterministic=self._options.deterministic,
        )

    def _revert(self) -> Revert | None:
        if self._to_revert() is None:
            return None
        reverts, outcome = self._reverts(), self._revert_outcome() or "undecided"
        why = [t.description for t in reverts if t.counts or t.state == "conflict"]
        detail = why[-1] if outcome in ("conflict", "untestable") else None
        return Revert(outcome, sum(trial.counts for trial in reverts), detail)

    def publish(self, status: Status[Choice], *, changed: bool, save: bool) -> None:
        if save or self._progress:
            result = self._summarise("running", status)
            if save:
                self._journal.write_result(result)
            if changed:
                notify(self._progress, result)

    def end(self, status: Status[Choice]) -> BisectResult:
        result = self.conclude(status)
        self._journal.write_result(result)
        return result

    def conclude(self, status: Status[Choice]) -> BisectResult:
        if status.error:
            # Some may have ended beside the one that raised.
            self._trials = self._stored()
            self.learn(())
            return failed(self._summarise("failed", status), status.error)
        return self._summarise("stopped" if status.limit == "stopped" else "finished", status)

    def _summarise(self, state: BisectState, status: Status[Choice]) -> BisectResult:
        result = self._summariser.summarise(
            self._hypotheses, self._judged, self._audit.evidence, state, status.limit, self._settled
        )
        result = replace(
            result,
            runs=sum(trial.counts for trial in self._trials),
            seconds=status.seconds,
            running=tuple(choice.at for choice in status.running),
            waiting_for=status.waiting_for,
            seconds_to_go=self._to_go(result.runs) if state == "running" else None,
            revert=self._revert() if state != "running" else None,
            warnings=(*self._space.warnings(), *self._warnings, *result.warnings),
        )
        if state in ("running", "failed"):
            return result
        return with_checks(result, [*self._checks(result)], hopeless=self._hopeless)

    def _checks(self, result: BisectResult) -> Iterator[Check]:
        request, isolator = self._request, self._space.isolator
        culprits = self._culprits() if self._settled else {}
        read = None
        if (commits := self._space.commits) and isolator:
            runs = TracedRuns(
                self._journal.entry, request, commits, isolator, self._audit, culprits
            )
            yield from (code.code_check(runs), code.environment_check(runs), code.build_check(runs))
            yield from (user_files.witness_check(runs), user_files.ignored_files_check(runs))
            yield caches.caches_check(runs)
            if result.outcome == "found":
                yield code.culprit_check(runs, self._rules.reports)
            read = None if runs.gap else runs.read_at((*runs.near, commits.ends.new))
        yield from self._space.checks(culprits, read)
        leader = self._hypotheses.leader
        yield tests_check(leader.judged, leader.target, self._hypotheses.rules, result, culprits)
        yield noise_check(self._hypotheses)

    def _to_go(self, made: int) -> float | None:
        state, costs = self._hypotheses.state, self._costs()
        if state.runs_to_go is None or not made:
            return None
        runs = min(state.runs_to_go, max(self.max_runs - made, 0))
        builds = min(runs, state.left.bit_length())
        return (runs * costs.run + builds * costs.build) / self._slots
