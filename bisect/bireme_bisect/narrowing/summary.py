"""A bisect's result, with what the narrowing has added to it."""

from collections.abc import Sequence
from dataclasses import replace

from bireme_bisect.bisection.explain import Answer
from bireme_bisect.bisection.result import BisectResult, Run
from bireme_bisect.bisection.summary import run_of
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.narrowing.descent import Descent
from bireme_bisect.narrowing.stage import Halt
from bireme_bisect.search import Verdict


def with_runs(
    result: BisectResult, descents: Sequence[Descent], parts: Sequence[Trial]
) -> BisectResult:
    runs: dict[int, Run] = {}
    for descent in descents:
        for judged in (j for j in descent.judged if j.trial.narrowing):
            if label := descent.label(judged.trial.at):
                measured = judged.trial.value is not None and judged.verdict in (
                    Verdict.PASS,
                    Verdict.FAIL,
                )
                shown = replace(judged, verdict=Verdict.VALUE) if measured else judged
                runs.setdefault(judged.trial.number, run_of(result.id, shown, label))
    return replace(
        result,
        narrowing_runs=tuple(runs.values()),
        runs=result.runs + sum(trial.counts for trial in parts),
        cancelled=result.cancelled + sum(trial.state == "cancelled" for trial in parts),
        cluster_faults=result.cluster_faults + sum(t.state == "cluster_fault" for t in parts),
        builds=result.builds + sum(trial.builds for trial in parts),
    )


def with_answers(
    result: BisectResult, descents: Sequence[Descent], cut: Answer | None
) -> BisectResult:
    """`cut` is why some narrowing is unfinished."""
    limit = Halt(cut.reason or "", cut.message or "") if cut else Halt("", "")
    result = replace(result, culprits=tuple(descent.describe(limit) for descent in descents))
    if cut:
        result = replace(result, reason=cut.reason, message=cut.message, hint=cut.hint)
    if not result.seeks_set:
        return result
    # Here the set is the answer, and only a minimal one is found.
    (culprit,) = result.culprits
    assert culprit.narrowing
    result = replace(result, confidence=culprit.confidence)
    if culprit.narrowing.minimal:
        return result
    return replace(
        result,
        outcome="inconclusive",
        reason=culprit.narrowing.reason,
        message=culprit.narrowing.message,
        culprits=result.culprits if culprit.packages or culprit.layers else (),
    )
