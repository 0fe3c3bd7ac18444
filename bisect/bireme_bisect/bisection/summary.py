"""From the journal and the search's state to a `BisectResult`."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from bireme_bisect.bisection.explain import Explainer
from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.bisection.journal import Request, Session
from bireme_bisect.bisection.result import (
    BisectResult,
    BisectState,
    Culprit,
    OtherFailure,
    Point,
    Run,
)
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import Judged, judge
from bireme_bisect.git.details import describe, subjects
from bireme_bisect.git.history import merge_that_brought
from bireme_bisect.search import Change, Outcome, Verdict
from bireme_bisect.spaces.scope import CommitScope, Scope, ValueScope
from bireme_jobs.failures.model import Failure
from bireme_launcher.store.entry import Entry

Limit = Literal["stopped", "max_runs", "max_time"]

_SUSPECTS_WHILE_RUNNING = 3


def first_result(entry: Entry, request: Request, scope: Scope) -> BisectResult:
    """The question alone."""
    options = request.options
    return BisectResult(
        entry.id,
        entry.name,
        "pending",
        str(entry.path),
        repo=scope.repository.name if isinstance(scope, CommitScope) else None,
        key=scope.key if isinstance(scope, ValueScope) else None,
        old_ends=scope.old_ends,
        new_end=scope.new_end,
        fix=options.fix,
        mode=options.settings.mode.value,
        metric=options.metric_name,
        size=scope.space.size,
        left=scope.space.size,
        command=request.command,
        cwd=request.cwd,
    )


class Summariser:
    def __init__(self, entry: Entry, request: Request, scope: Scope, session: Session) -> None:
        self._request, self._scope, self._session = request, scope, session
        self._first = first_result(entry, request, scope)
        self._subjects: dict[str, str] = {}

    def summarise(
        self,
        hypotheses: HypothesisSet,
        trials: Sequence[Trial],
        state: BisectState,
        limit: Limit | None,
    ) -> BisectResult:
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
            size=self._scope.space.size,
            left=search.left,
            confidence=search.confidence,
            old=search.old,
            new=search.new,
            noise=search.noise,
            candidates=tuple(self._scope.name(suspect.point) for suspect in suspects),
            history=self._history(hypotheses, trials),
        )
        result = dataclasses.replace(result, points=self._points(hypotheses, result))
        return self._conclude(hypotheses, result, limit) if over else result

    def _conclude(
        self, hypotheses: HypothesisSet, result: BisectResult, limit: Limit | None
    ) -> BisectResult:
        search, scope = hypotheses.state, self._scope
        explainer = Explainer(self._request, self._scope, self._session, hypotheses, result)
        answer = explainer.answer(limit)
        changes = search.changes if answer.outcome != "not_reproduced" else ()
        if not self._request.options.all and answer.outcome != "found":
            changes = ()
        if answer.reason == "outside_path":
            changes = tuple(c for c in changes if not scope.off_path(scope.name(c.point)))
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
            notes=explainer.notes(answer),
            warnings=explainer.warnings(),
        )

    def _culprit(self, change: Change, hypotheses: HypothesisSet, result: BisectResult) -> Culprit:
        scope, name = self._scope, self._scope.name(change.point)
        failures: dict[str | None, Failure | None] = {None: None}
        for judged in hypotheses.leader.judged:
            if judged.verdict is Verdict.FAIL:
                failures.setdefault(judged.label, judged.trial.failure)
        before, after = failures.get(change.before), failures.get(change.after)
        if not self._request.options.all:
            # As it showed next to the change, which may differ from how it shows at the end.
            beside = scope.space.parents(change.point) if result.fix else (change.point,)
            near = (
                judged.trial.failure
                for judged in hypotheses.leader.judged
                if judged.verdict is Verdict.FAIL and scope.point(judged.trial.at) in beside
            )
            failure = next(near, result.failure)
            before, after = (failure, None) if result.fix else (None, failure)
        culprit = Culprit(
            change.confidence,
            before=before,
            after=after,
            old=change.old,
            new=change.new,
            candidates=tuple(map(scope.name, change.candidates)),
        )
        if isinstance(scope, ValueScope):
            return dataclasses.replace(culprit, value=name, previous=scope.name(change.point - 1))
        merge = merge_that_brought(scope.repository, name, scope.new_end)
        return dataclasses.replace(
            culprit,
            commit=name,
            merge=merge,
            details=describe(scope.repository, name),
            merge_details=describe(scope.repository, merge) if merge else None,
        )

    def _points(self, hypotheses: HypothesisSet, result: BisectResult) -> tuple[Point, ...]:
        scope = self._scope
        changes = (scope.name(change.point) for change in hypotheses.state.changes)
        names = {*result.candidates}
        if result.finished:
            names.update(scope.old_ends, (scope.new_end,), changes, (r.at for r in result.history))
        if isinstance(scope, CommitScope) and (unknown := names - self._subjects.keys()):
            self._subjects.update(subjects(scope.repository, sorted(unknown)))
        points = sorted(map(scope.point, names))
        inner = [point for point in points if point >= 0]
        chances = dict(zip(inner, hypotheses.leader.search.probabilities(inner), strict=True))
        return tuple(
            Point(scope.name(p), p, chances.get(p, 0.0), self._subjects.get(scope.name(p)))
            for p in points
        )

    def _history(self, hypotheses: HypothesisSet, trials: Sequence[Trial]) -> tuple[Run, ...]:
        judged = hypotheses.leader.judged
        if reverts := [dataclasses.replace(t, at="") for t in trials if t.reverting and t.counts]:
            both = [*(j.trial for j in judged), *reverts]
            judged = judged + judge(both, hypotheses.rules, hypotheses.leader.target)[len(judged) :]
        return tuple(self._run(j) for j in judged)

    def _run(self, judged: Judged) -> Run:
        trial = judged.trial
        verdict: Literal["pass", "fail", "value", "other", "untestable"]
        match judged.verdict:
            case Verdict.PASS:
                verdict = "pass"
            case Verdict.FAIL:
                verdict = "fail"
            case Verdict.VALUE:
                verdict = "value"
            case _:
                verdict = "other" if trial.state == "failed" else "untestable"
        return Run(
            f"{self._first.id}.{trial.number}",
            self._scope.new_end if trial.reverting else trial.at,
            verdict,
            trial.description,
            trial.value,
            trial.ended - trial.started,
            built=trial.builds > 0,
            reverted=trial.reverting is not None,
        )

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
                tuple(sorted({trial.at for trial in group}, key=self._scope.point)),
                f"{self._first.id}.{group[0].number}",
            )
            for group in sorted(groups.values(), key=len, reverse=True)
        )
