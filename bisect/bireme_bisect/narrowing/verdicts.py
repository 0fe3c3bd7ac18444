"""Which side of a culprit a run of some of its parts is on. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from bireme_bisect.bisection.judged import Basis, Judged, Rules
from bireme_bisect.bisection.result import Culprit
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.bisection.verdicts import judge, with_skips
from bireme_bisect.narrowing.stage import Question
from bireme_bisect.search import Verdict
from bireme_bisect.search.model import like_new


def sides(
    basis: Basis, culprit: Culprit, question: Question, parts: Sequence[Trial]
) -> list[Judged]:
    """The bisect's own runs and then those of `parts`, as passes and failures."""
    rules = basis.rules
    if rules.any_failure and not basis.asked:
        # Half a commit fails in ways that no whole one does.
        rules = replace(rules, any_failure=False, every_change=True)
    judged = judge([*basis.runs, *parts], rules, basis.target)
    if rules.metric:
        levels = [_by_level(j, culprit) if j.verdict is Verdict.VALUE else j for j in judged]
        return _skipping_anew(levels, rules)
    if not rules.every_change:
        return judged
    ends = question.reversed() if question.settings.fix else question

    def labels(names: set[str] | frozenset[str]) -> set[str | None]:
        return {j.label for j in judged if j.verdict is Verdict.FAIL and j.trial.at in names}

    sought = labels({ends.new}) or labels(rules.failing)
    # Under `--all`, one failure may have taken the place of another.
    replaced = labels({ends.old}) - sought
    labelled = [
        replace(j, verdict=Verdict.PASS if j.label in replaced else Verdict.WASTED)
        if j.verdict is Verdict.FAIL and j.label not in sought
        else j
        for j in judged
    ]
    return _skipping_anew(labelled, rules)


def _skipping_anew(judged: Sequence[Judged], rules: Rules) -> list[Judged]:
    wasted = [
        replace(j, verdict=Verdict.WASTED) if j.verdict is Verdict.SKIP else j for j in judged
    ]
    return with_skips(wasted, rules)


def _by_level(judged: Judged, culprit: Culprit) -> Judged:
    """A value that is nearer the new level than the old counts as a failure."""
    value, old, new = judged.trial.value, culprit.old, culprit.new
    if value is None or old is None or new is None or (shows := like_new(value, old, new)) is None:
        return replace(judged, verdict=Verdict.WASTED)
    return replace(judged, verdict=Verdict.FAIL if shows else Verdict.PASS)
