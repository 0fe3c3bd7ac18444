"""What each run says about the failure being sought. Pure: a function of the runs so far.

A verdict can change as runs come in, since both the failure and the noise around it are learned.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bireme_bisect.bisection import suite_verdicts
from bireme_bisect.bisection.judged import Judged, Rules, Target
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.search import Verdict
from bireme_bisect.suites import sightings
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.signature import similar

__all__ = ["Judged", "Rules", "Target", "judge", "never_started", "targets", "with_skips"]

MOST_TARGETS = 3
# A commit is given up when its runs, all lost to other failures, would be this unlikely as chance.
_GIVE_UP = 1e-3
# Giving up an end stops the bisect, so that takes more.
_GIVE_UP_AN_END = 1e-6
# The least rate at which any failure is taken to strike by chance: three in a row is persistent.
_CHANCE = 0.09

_NO_SCRIPT = re.compile(r"can't open|cannot open|No such file|No module named", re.IGNORECASE)

_similar = functools.lru_cache(maxsize=2**16)(similar)


def targets(trials: Sequence[Trial], rules: Rules) -> list[Target]:
    """The failures most likely to be the regression, in the order in which they were seen."""
    # An old end that lacks the test would have the commit that added it taken for the change.
    trials = [t for t in trials if not (t.at in rules.old and never_started(t, rules))]
    at_failing = [t for t in trials if t.at in rules.failing]
    at_passing = [t for t in trials if t.at in rules.passing]
    seen = at_failing
    if not _failures(at_failing) and any(t.state == "succeeded" for t in at_failing):
        # So that ends given the wrong way round are recognised as that.
        seen = at_passing
    # Targets that pick out the same runs are one and the same hypothesis.
    by_runs: dict[tuple[frozenset[int], frozenset[int]], Target] = {}
    for target in suite_verdicts.candidates(seen, trials, rules):
        judged = _by_target(trials, rules, target)
        failed = frozenset(j.trial.number for j in judged if j.verdict is Verdict.FAIL)
        unrun = frozenset(j.trial.number for j in judged if j.unrun)
        by_runs.setdefault((failed, unrun), target)
    # A test that the passing end lacks is no rival to one that passes there.
    numbers = {t.number for t in at_passing}
    if any(not numbers & (failed | unrun) for failed, unrun in by_runs):
        by_runs = {k: t for k, t in by_runs.items() if not (numbers and numbers <= k[1])}

    def lead(runs: tuple[frozenset[int], frozenset[int]]) -> float:
        failing, passing = (
            sum(t.number in runs[0] for t in side) / max(len(side), 1)
            for side in (at_failing, at_passing)
        )
        return failing - passing

    best = sorted(by_runs, key=lead, reverse=True)[:MOST_TARGETS]
    return [target for runs, target in by_runs.items() if runs in best]


def judge(trials: Sequence[Trial], rules: Rules, target: Target | None) -> list[Judged]:
    """`trials` are those that count. Without a target, no failure is the one sought."""
    if rules.learns:
        first = _by_target(trials, rules, target)
    else:
        names = _names(trials, rules) if rules.every_change else {}
        # A commit can break a script, so at a bad end even a failure to start is a change.
        at_bad = _failures(t for t in trials if t.at in rules.failing - rules.old)
        sought = {names.get(failure.signature) for failure in at_bad}
        first = [_by_rule(trial, rules, names, sought) for trial in trials]
        if rules.reports and not rules.metric:
            first = suite_verdicts.with_tests_run(first, rules, rules.reports)
    if rules.reports:
        first = suite_verdicts.without_idle_runs(first, rules.reports)
    if rules.learns and not any(t.at in rules.failing for t in trials):
        # Any of these failures may yet prove to be the one.
        return first
    return with_skips(first, rules)


def with_skips(first: Sequence[Judged], rules: Rules) -> list[Judged]:
    """A point whose runs are all wasted becomes untestable, in time."""
    lost = _untestable(first, rules)
    # Only the last run says so, which keeps what the search has already recorded true.
    last = {j.trial.at: j.trial.number for j in first if j.trial.at in lost}
    return [
        replace(j, verdict=Verdict.SKIP) if last.get(j.trial.at) == j.trial.number else j
        for j in first
    ]


def _by_rule(trial: Trial, rules: Rules, names: dict[str, str], sought: set[str | None]) -> Judged:
    failure = trial.failure if trial.state == "failed" else None
    label = failure.signature if failure else None
    if rules.metric:
        # A missed `expect` is the very thing measured; after a crash the number means nothing.
        whole = trial.state == "succeeded" or (failure and failure.kind in ("expectation", "nan"))
        if whole and trial.value is not None:
            return Judged(trial, Verdict.VALUE)
    elif trial.state == "succeeded":
        return Judged(trial, Verdict.PASS)
    elif failure and rules.any_failure:
        return Judged(trial, Verdict.FAIL, "any failure")
    elif failure and rules.match:
        if trial.matched:
            return Judged(trial, Verdict.FAIL, "the matched failure")
    elif failure and (not never_started(trial, rules) or names[failure.signature] in sought):
        return Judged(trial, Verdict.FAIL, names[failure.signature])
    return Judged(trial, Verdict.WASTED, label)


def never_started(trial: Trial, rules: Rules) -> bool:
    """The command, its script or its test was not there to be run."""
    failure = trial.failure
    if trial.state != "failed" or failure is None:
        return False
    return (
        trial.exit_code in (126, 127)
        or (rules.pytest and trial.exit_code in (4, 5))
        or failure.kind == "no_tests"
        or (failure.kind == "command_failed" and bool(_NO_SCRIPT.search(failure.message)))
    )


def _by_target(trials: Sequence[Trial], rules: Rules, target: Target | None) -> list[Judged]:
    return suite_verdicts.by_sought_test(_by_logs(trials, rules, target), rules, target)


def _by_logs(trials: Sequence[Trial], rules: Rules, target: Target | None) -> list[Judged]:
    """From exit codes and logs alone."""
    showing = _showing(target, trials, rules) if target else frozenset()
    always = _tests_that_always_fail(trials, rules) if target and target.test else set()
    judged = []
    for trial in trials:
        failure = trial.failure if trial.state == "failed" else None
        if target and trial.number in showing:
            judged.append(Judged(trial, Verdict.FAIL, target.label))
        elif trial.state == "succeeded" or (
            failure
            and target
            and failure.tests
            and target.test not in failure.tests
            and always.issuperset(failure.tests)
        ):
            judged.append(Judged(trial, Verdict.PASS))
        else:
            judged.append(Judged(trial, Verdict.WASTED, failure.signature if failure else None))
    return judged


def _tests_that_always_fail(trials: Sequence[Trial], rules: Rules) -> set[str]:
    """Those that failed in every run of a passing end.

    Any other test's failure may have ended the session (`pytest -x`) before ours had its turn.
    """
    always: set[str] = set()
    for end in rules.passing:
        runs = [
            set(t.failure.tests) if t.failure else set()
            for t in trials
            if t.at == end and (t.state == "succeeded" or (t.failure and t.failure.tests))
        ]
        always.update(set.intersection(*runs) if runs else ())
    return always


def _showing(target: Target, trials: Sequence[Trial], rules: Rules) -> frozenset[int]:
    """The numbers of the runs that failed in the target's way."""
    known = {f.signature for f in _failures(t for t in trials if t.at in rules.passing)}
    # A failure that a passing end has too is no drifted form of the target, however alike.
    family = _family(target.failure, [f for f in _failures(trials) if f.signature not in known])

    def shows(failure: Failure) -> bool:
        if target.test and failure.tests:
            # With several failing tests, the signature may be that of another.
            several = len(failure.tests) > 1 or len(target.failure.tests) > 1
            return target.test in failure.tests and (several or failure.signature in family)
        return failure.signature in family

    return frozenset(
        t.number for t in trials if t.state == "failed" and t.failure and shows(t.failure)
    )


def _family(founder: Failure, failures: Iterable[Failure]) -> set[str]:
    """The signatures that a chain of small changes leads to."""
    others = {f.signature: f for f in reversed(list(failures)) if f.signature != founder.signature}
    family = [founder]
    for member in family:
        family += [others.pop(s) for s, other in list(others.items()) if _similar(member, other)]
    return {member.signature for member in family}


def _names(trials: Sequence[Trial], rules: Rules) -> dict[str, str]:
    """For each signature, that of the first failure like it. Tests may have been renamed."""
    names = _family_names(_failures(trials))
    reported = {
        names[t.failure.signature]: t.testimony
        for t in reversed(trials)
        if t.state == "failed" and t.failure and t.failure.tests and t.testimony
    }
    founders: dict[str, str] = {}
    for name in dict.fromkeys(names.values()):
        alike = (
            founder
            for founder in founders.values()
            if rules.reports
            and {name, founder} <= reported.keys()
            and sightings.fail_alike(rules.reports, reported[founder], reported[name])
        )
        founders[name] = next(alike, name)
    return {signature: founders[name] for signature, name in names.items()}


def _family_names(failures: Sequence[Failure]) -> dict[str, str]:
    names: dict[str, str] = {}
    for failure in failures:
        if failure.signature not in names:
            unnamed = (f for f in failures if f.signature not in names)
            names.update(dict.fromkeys(_family(failure, unnamed), failure.signature))
    return names


def _failures(trials: Iterable[Trial]) -> list[Failure]:
    return [t.failure for t in trials if t.state == "failed" and t.failure]


def _untestable(judged: Sequence[Judged], rules: Rules) -> set[str]:
    """The commits that have never given a result, and that there is no hope in asking again."""
    told = {j.trial.at for j in judged if j.verdict is not Verdict.WASTED}
    lost: dict[str, list[Judged]] = {}
    elsewhere: Counter[str | None] = Counter()
    for j in judged:
        if j.trial.at not in told:
            lost.setdefault(j.trial.at, []).append(j)
        elif j.verdict is Verdict.WASTED:
            elsewhere[j.label] += 1
    runs = len(judged) - sum(map(len, lost.values()))

    def hopeless(at: str, tries: list[Judged]) -> bool:
        is_end = at in rules.failing or at in rules.passing
        if rules.deterministic:
            return True
        if tries[-1].trial.state == "untestable":
            # A test may skip itself by chance, as when a server is down.
            return len(tries) > 1 or not (is_end and tries[-1].unrun)
        rates = (min(max(elsewhere[j.label] / (runs + 1), _CHANCE), 0.9) for j in tries)
        return math.prod(rates) < (_GIVE_UP_AN_END if is_end else _GIVE_UP)

    return {at for at, tries in lost.items() if hopeless(at, tries)}
