"""The check "tests": whether the runs behind an answer were seen to run the test. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bireme_bisect.bisection.result import BisectResult
from bireme_bisect.bisection.verdicts import Judged, Rules, Target
from bireme_bisect.check import Check, Objection
from bireme_bisect.search import Verdict
from bireme_bisect.suites.sightings import Tally, tally

_NAME = "tests"
_TOLD = (Verdict.PASS, Verdict.FAIL, Verdict.VALUE)
_STUCK = ("skips", "untestable", "untestable_end")


def tests_check(
    judged: Sequence[Judged],
    target: Target | None,
    rules: Rules,
    result: BisectResult,
    parents: Mapping[str, Iterable[str]],
) -> Check:
    """`result` has its outcome and culprits. `parents` has what lies just before each culprit."""
    reports, ends = rules.reports, rules.failing | rules.passing
    tallies = {
        j.trial.number: tally(reports, j.trial.report) for j in judged if reports and j.trial.report
    }
    told = {j.trial.at for j in judged if j.verdict in _TOLD}
    unrun = [j for j in judged if _missed(j) and j.trial.at not in told]
    hiding = {*result.candidates, *(at for c in result.culprits for at in c.candidates)}
    if result.reason == "untestable_end":
        hiding |= ends
    if result.reason in _STUCK and (blocking := [j for j in unrun if j.trial.at in hiding]):
        trial = blocking[0].trial
        why = trial.description if blocking[0].unrun else blocking[0].tests[0].why
        return Check(_NAME, "failed", f"At {result.short(trial.at)}, {why.rstrip('.')}.")
    if result.outcome == "ambiguous" and not any(j.verdict is Verdict.FAIL for j in judged):
        # The failure is only on the word of an untestable end, so no test is known to show it.
        counts = {j.trial.at: c.unrun for j in judged if (c := tallies.get(j.trial.number))}
        if more := [at for at, count in counts.items() if count > min(counts.values())]:
            return Objection(
                _NAME,
                "failed",
                f"No run showed the failure, and {result.short(more[0])} passed with tests left "
                "out that others ran. So it may have the failure too.",
                "Give an end that can be tested, or run only the test that fails.",
            )
    doubts = [
        *_about_culprits(judged, unrun, result, parents),
        *_about_namesakes(judged, target),
        *_about_runs(judged, tallies, rules, result),
    ]
    if doubts:
        return Check(_NAME, "unchecked", " ".join(doubts))
    if not any(count.runner for count in tallies.values()):
        return Check(_NAME, "ok", "No test runner was seen, so runs were judged by exit code.")
    name = target.sought.case.id if target and target.sought else "The tests"
    left_out = f" {len(unrun)} that did not run it counted for nothing." if unrun else ""
    return Check(_NAME, "ok", f"{name} ran in every run that counted.{left_out}")


def _missed(judged: Judged) -> bool:
    return judged.unrun or any(seen.state in ("unrun", "cut_off") for seen in judged.tests[:1])


def _about_culprits(
    judged: Sequence[Judged],
    unrun: Sequence[Judged],
    result: BisectResult,
    parents: Mapping[str, Iterable[str]],
) -> Iterator[str]:
    for culprit in (c.commit for c in result.culprits if c.commit):
        before = set(parents.get(culprit, ()))
        if beside := [j.trial for j in unrun if j.trial.at in (culprit, *before)]:
            yield (
                f"The change may not be in {result.short(culprit)}: at "
                f"{result.short(beside[0].at)}, {beside[0].description.rstrip('.')}."
            )
        runs = [j for j in judged if j.verdict in _TOLD and j.tests]
        new = next((j.tests for j in runs if j.trial.at == culprit), ())
        edited = (
            b.case.id
            for j in runs
            if j.trial.at in before
            for a, b in zip(j.tests, new, strict=False)
            if a.case and b.case and a.case.body and b.case.body
            if (a.case.body, a.case.values) != (b.case.body, b.case.values)
        )
        if test := next(edited, None):
            yield (
                f"{result.short(culprit)} edits {test} itself, so the test may have changed and "
                "not the code under it. Use --pin to run one version of the test throughout."
            )


def _about_namesakes(judged: Sequence[Judged], target: Target | None) -> Iterator[str]:
    """Where its code is not known, a test that moved is known by little more than its name."""
    if not (target and target.sought) or target.sought.case.body or target.sought.case.group:
        return
    cases = [(j.verdict, seen.case.id) for j in judged for seen in j.tests if seen.case]
    failed = {name for verdict, name in cases if verdict is Verdict.FAIL}
    for name in sorted({name for verdict, name in cases if verdict is Verdict.PASS} - failed)[:1]:
        yield f"{name} was taken to be {target.sought.case.id} by its name alone."


def _about_runs(
    judged: Sequence[Judged], tallies: dict[int, Tally], rules: Rules, result: BisectResult
) -> Iterator[str]:
    # A run that was cut short leaves no report, and no answer rests on it.
    passes = [j for j in judged if j.verdict is Verdict.PASS and not j.trial.cut]
    counted = [tallies.get(j.trial.number) for j in judged if j.verdict in _TOLD]
    if problem := next((count.problem for count in counted if count and count.problem), None):
        yield f"Not every run's tests are known: {problem}."
    failing_tests = any(j.verdict is Verdict.FAIL and _names_tests(j) for j in judged)
    if failing_tests or any(j.tests for j in judged):
        unsure = [j for j in passes if not j.tests or any(s.state == "unknown" for s in j.tests)]
        if unsure:
            yield (
                f"Nothing shows that the failing test ran in {len(unsure)} of the {len(passes)} "
                "passes. Let Python see Bireme's PYTHONPATH, add -v to the runner's flags, or "
                "name a report with --junit."
            )
    elif rules.pytest and counted and not any(count and count.runner for count in counted):
        yield "pytest left no report and printed no summary, so runs were judged by exit code."
    if rules.metric and len(sizes := {count.ran for count in counted if count}) > 1:
        yield f"The runs measured did not run the same tests: from {min(sizes)} to {max(sizes)}."
    if result.reason == "never_failed":
        at_end = (tallies.get(j.trial.number) for j in passes if j.trial.at in rules.failing)
        if count := next((count for count in at_end if count and count.unrun), None):
            example = f": {count.example}" if count.example else ""
            yield f"At the end that should fail, {count.unrun} of the tests did not run{example}."
    elif not any(j.tests for j in judged):
        yield from _crash_unplaced(judged, tallies)


def _names_tests(judged: Judged) -> bool:
    return bool(judged.trial.failure and judged.trial.failure.tests)


def _crash_unplaced(judged: Sequence[Judged], tallies: dict[int, Tally]) -> Iterator[str]:
    """A failure that no test is named for may still be in one that a passing run skipped."""
    counts = [(j.verdict, tallies[j.trial.number]) for j in judged if j.trial.number in tallies]
    failed = [count.unrun for verdict, count in counts if verdict is Verdict.FAIL]
    more = [
        c for verdict, c in counts if verdict is Verdict.PASS and failed and c.unrun > min(failed)
    ]
    if more:
        yield (
            f"No one test is known to hold the failure, and {len(more)} of the passes left out "
            "tests that a failing run did not."
        )
