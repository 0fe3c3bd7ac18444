"""From the journal and the search's state to a `BisectResult`."""

import dataclasses
from collections.abc import Sequence

from bireme_bisect.bisection.explain import Explainer
from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.journal import Request, Session
from bireme_bisect.bisection.remarks import Remarks
from bireme_bisect.bisection.result import (
    BisectResult,
    BisectState,
    Culprit,
    OtherFailure,
    Point,
    Run,
    RunVerdict,
)
from bireme_bisect.bisection.steering import Steering
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Judged
from bireme_bisect.check import Check, Objection
from bireme_bisect.search import Change, Outcome, Verdict
from bireme_bisect.spaces.space import SearchSpace
from bireme_bisect.trials.loop import Limit
from bireme_jobs.failures.model import Failure
from bireme_launcher.store.entry import Entry

_SUSPECTS_WHILE_RUNNING = 3
_VERDICTS: dict[Verdict, RunVerdict] = {
    Verdict.PASS: "pass",
    Verdict.FAIL: "fail",
    Verdict.VALUE: "value",
}


def first_result(entry: Entry, request: Request, space: SearchSpace) -> BisectResult:
    """The question alone."""
    options = request.options
    return BisectResult(
        entry.id,
        entry.name,
        "pending",
        str(entry.path),
        repo=space.repo,
        key=space.key,
        old_ends=space.old_ends,
        new_end=space.new_end,
        fix=options.fix,
        mode=options.mode,
        metric=options.metric_name,
        metric_window=options.metric_window,
        asked=options.ask,
        size=space.order.size,
        left=space.order.size,
        command=request.command,
        cwd=request.cwd,
    )


def run_of(identity: str, judged: Judged, at: str) -> Run:
    trial = judged.trial
    return Run(
        f"{identity}.{trial.number}",
        at,
        _VERDICTS.get(judged.verdict, "other" if trial.state == "failed" else "untestable"),
        trial.description,
        trial.value,
        trial.ended - trial.started,
        built=trial.builds > 0,
        reverted=trial.reverting is not None,
        cut_short=trial.cut,
    )


def with_checks(result: BisectResult, checks: Sequence[Check], *, hopeless: bool) -> BisectResult:
    """`hopeless`: the search was given up, since its runs do not test what the user meant."""
    failed = [check for check in checks if check.state == "failed"]
    objection = next((check for check in failed if isinstance(check, Objection)), None)
    result = dataclasses.replace(
        result,
        checks=tuple(Check(check.name, check.state, check.detail) for check in checks),
        warnings=(*result.warnings, *(check.detail for check in failed if check is not objection)),
    )
    if objection is None or (result.resumable and not hopeless):
        return result
    if not hopeless and not result.culprits and not result.candidates:
        # The search's own account stands, and this is its likely cause.
        message = f"{(result.message or '').rstrip('.')}. {objection.detail}"
        return dataclasses.replace(result, message=message, hint=objection.hint)
    return dataclasses.replace(
        result,
        outcome="inconclusive",
        reason="check_failed",
        message=objection.detail,
        hint=objection.hint,
        culprits=(),
        candidates=(),
        revert=None,
        notes=(),
        confidence=0.0,
        points=tuple(dataclasses.replace(point, probability=0.0) for point in result.points),
    )


class Summariser:
    def __init__(
        self,
        entry: Entry,
        request: Request,
        space: SearchSpace,
        session: Session,
        steering: Steering,
    ) -> None:
        self._steering = steering
        self._request, self._space, self._session = request, space, session
        self._first = first_result(entry, request, space)

    def summarise(
        self,
        hypotheses: HypothesisSet,
        trials: Sequence[Trial],
        evidence: Sequence[Trial],
        state: BisectState,
        limit: Limit | None,
        settled: bool,
    ) -> BisectResult:
        """`settled`: the search has concluded, and no check still needs a run."""
        counted = {trial.number for trial in evidence}
        search, leader = hypotheses.state, hypotheses.leader
        sought = (j.trial.failure for j in leader.judged if j.verdict is Verdict.FAIL)
        over = state != "running"
        suspects = search.candidates if over else search.candidates[:_SUSPECTS_WHILE_RUNNING]
        result = dataclasses.replace(
            self._first,
            state=state,
            runs=sum(trial.counts for trial in trials),
            cancelled=sum(trial.state == "cancelled" for trial in trials),
            cluster_faults=sum(trial.state == "cluster_fault" for trial in trials),
            builds=sum(trial.builds for trial in trials),
            failure=leader.target.failure if leader.target else next(sought, None),
            other_failures=self._other_failures(leader.judged, trials),
            old_ends=self._space.old_ends,
            size=self._space.order.size,
            left=search.left,
            confidence=search.confidence,
            old=search.old,
            new=search.new,
            noise=search.noise,
            candidates=tuple(map(self._space.name, dict.fromkeys(s.point for s in suspects))),
            history=tuple(map(self._run, [*leader.judged, *hypotheses.judge_reverts(evidence)])),
            set_aside=tuple(self._aside(t) for t in trials if t.counts and t.number not in counted),
        )
        result = dataclasses.replace(result, points=self._points(hypotheses, result))
        return self._conclude(hypotheses, result, None if settled else limit) if over else result

    def _conclude(
        self, hypotheses: HypothesisSet, result: BisectResult, limit: Limit | None
    ) -> BisectResult:
        search, space = hypotheses.state, self._space
        explainer = Explainer(self._request, self._space, self._session, hypotheses, result)
        answer = explainer.answer(limit)
        remarks = Remarks(self._request, self._space, hypotheses, result)
        changes = search.changes if answer.outcome != "not_reproduced" else ()
        if not self._request.options.all and answer.outcome != "found":
            changes = ()
        if answer.reason == "outside_path":
            changes = tuple(c for c in changes if not space.off_path(space.name(c.point)))
        no_candidates = (
            answer.outcome == "found"
            or answer.reason == "outside_path"
            or search.outcome is Outcome.NOT_REPRODUCED
        )
        return dataclasses.replace(
            result,
            outcome=answer.outcome,
            reason=answer.reason,
            message=answer.message,
            hint=answer.hint,
            culprits=tuple(self._culprit(change, hypotheses, result) for change in changes),
            candidates=() if no_candidates or hypotheses.leader.blocked else result.candidates,
            notes=(*remarks.notes(answer), *remarks.savings(), *self._steering.notes()),
            warnings=remarks.warnings(),
        )

    def _culprit(self, change: Change, hypotheses: HypothesisSet, result: BisectResult) -> Culprit:
        space, name = self._space, self._space.name(change.point)
        failures: dict[str | None, Failure | None] = {None: None}
        for judged in hypotheses.leader.judged:
            if judged.verdict is Verdict.FAIL:
                failures.setdefault(judged.label, judged.trial.failure)
        before, after = failures.get(change.before), failures.get(change.after)
        if not self._request.options.all:
            # As it showed next to the change, which may differ from how it shows at the end.
            beside = space.order.parents(change.point) if result.fix else (change.point,)
            near = (
                judged.trial.failure
                for judged in hypotheses.leader.judged
                if judged.verdict is Verdict.FAIL and space.point(judged.trial.at) in beside
            )
            failure = next(near, result.failure)
            before, after = (failure, None) if result.fix else (None, failure)
        return Culprit(
            change.confidence,
            before=before,
            after=after,
            old=change.old,
            new=change.new,
            candidates=tuple(map(space.name, change.candidates)),
            suspected=self._steering.reasons(change.point),
            **space.describe(name),
        )

    def _points(self, hypotheses: HypothesisSet, result: BisectResult) -> tuple[Point, ...]:
        space = self._space
        changes = (space.name(change.point) for change in hypotheses.state.changes)
        names = {*result.candidates}
        if result.finished:
            names.update(space.old_ends, (space.new_end,), changes, (r.at for r in result.history))
        subjects = space.subjects(names)
        points = sorted(map(space.point, names))
        inner = [point for point in points if point >= 0]
        chances = dict(zip(inner, hypotheses.leader.search.probabilities(inner), strict=True))
        return tuple(
            Point(space.name(p), p, chances.get(p, 0.0), subjects.get(space.name(p)))
            for p in points
        )

    def _run(self, judged: Judged) -> Run:
        trial = judged.trial
        return run_of(self._first.id, judged, self._space.new_end if trial.reverting else trial.at)

    def _aside(self, trial: Trial) -> Run:
        why = "with your own files" if trial.witness else "before the checkouts were amended"
        run = self._run(Judged(trial, Verdict.WASTED))
        return dataclasses.replace(run, verdict="other", description=f"{why}: {trial.description}")

    def _other_failures(
        self, judged: Sequence[Judged], trials: Sequence[Trial]
    ) -> tuple[OtherFailure, ...]:
        lost = [j.trial for j in judged if j.verdict in (Verdict.WASTED, Verdict.SKIP)]
        groups: dict[str, list[Trial]] = {}
        for trial in (*lost, *(t for t in trials if t.state == "cluster_fault")):
            key = trial.reason or (trial.failure.signature if trial.failure else trial.state)
            groups.setdefault(key, []).append(trial)
        return tuple(
            OtherFailure(
                group[0].description,
                group[0].failure.signature if group[0].failure else None,
                len(group),
                tuple(sorted({trial.at for trial in group}, key=self._space.point)),
                f"{self._first.id}.{group[0].number}",
            )
            for group in sorted(groups.values(), key=len, reverse=True)
        )
