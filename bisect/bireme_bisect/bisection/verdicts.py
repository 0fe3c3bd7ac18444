"""What each run says about the failure being sought. Pure: a function of the runs so far.

A verdict can change as runs come in, since both the failure and the noise around it are learned.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bireme_bisect.bisection.trial import Trial
from bireme_bisect.search import Verdict
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.signature import similar

MOST_TARGETS = 3
# A commit is given up when its runs, all lost to other failures, would be this unlikely as chance.
_GIVE_UP = 1e-3
# Giving up an end stops the bisect, so that takes more.
_GIVE_UP_AN_END = 1e-6
# The least rate at which any failure is taken to strike by chance: three in a row is persistent.
_CHANCE = 0.09

_NO_SCRIPT = re.compile(r"can't open|cannot open|No such file|No module named", re.IGNORECASE)

_similar = functools.lru_cache(maxsize=2**16)(similar)


@dataclass(frozen=True)
class Rules:
    # The ends that the user said fail, and those said to pass.
    failing: frozenset[str]
    passing: frozenset[str]
    deterministic: bool = False
    match: bool = False
    any_failure: bool = False
    metric: bool = False
    every_change: bool = False
    # The failing end is the old one.
    fix: bool = False
    # The job's command is pytest, whose exit codes are then known.
    pytest: bool = False

    @property
    def old(self) -> frozenset[str]:
        return self.failing if self.fix else self.passing

    @property
    def learns(self) -> bool:
        """Whether the failure has to be learned from the failing end."""
        return not (self.match or self.any_failure or self.metric or self.every_change)


@dataclass(frozen=True)
class Target:
    """A failure that may be the regression. In a test suite's run, it is one of the tests."""

    failure: Failure
    test: str | None = None

    @property
    def label(self) -> str:
        return self.test if self.test and len(self.failure.tests) > 1 else self.failure.signature


@dataclass(frozen=True)
class Judged:
    trial: Trial
    verdict: Verdict
    # Which failure it was.
    label: str | None = None


def targets(trials: Sequence[Trial], rules: Rules) -> list[Target]:
    """The failures most likely to be the regression, in the order in which they were seen."""
    # An old end that lacks the test would have the commit that added it taken for the change.
    trials = [t for t in trials if not (t.at in rules.old and never_started(t, rules))]
    at_failing = [t for t in trials if t.at in rules.failing]
    at_passing = [t for t in trials if t.at in rules.passing]
    seen = _failures(at_failing)
    if not seen and any(t.state == "succeeded" for t in at_failing):
        # So that ends given the wrong way round are recognised as that.
        seen = _failures(at_passing)
    distinct: dict[tuple[str, str | None], Target] = {}
    for failure in seen:
        for test in failure.tests or (None,):
            target = Target(failure, test)
            distinct.setdefault((target.label, test), target)
    # Targets that pick out the same runs are one and the same hypothesis.
    by_runs: dict[frozenset[int], Target] = {}
    for target in distinct.values():
        by_runs.setdefault(_showing(target, trials, rules), target)

    def lead(runs: frozenset[int]) -> float:
        failing, passing = (
            sum(t.number in runs for t in side) / max(len(side), 1)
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
        names = _family_names(_failures(trials)) if rules.every_change else {}
        # A commit can break a script, so at a bad end even a failure to start is a change.
        at_bad = _failures(t for t in trials if t.at in rules.failing - rules.old)
        sought = {names.get(failure.signature) for failure in at_bad}
        first = [_by_rule(trial, rules, names, sought) for trial in trials]
    if rules.learns and not any(t.at in rules.failing for t in trials):
        # Any of these failures may yet prove to be the one.
        return first
    lost = _untestable(first, rules)
    # Only the last run says so, which keeps what the search has already recorded true.
    last = {j.trial.at: j.trial.number for j in first if j.trial.at in lost}
    return [
        Judged(j.trial, Verdict.SKIP, j.label) if last.get(j.trial.at) == j.trial.number else j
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
        if rules.deterministic or tries[-1].trial.state == "untestable":
            return True
        rates = (min(max(elsewhere[j.label] / (runs + 1), _CHANCE), 0.9) for j in tries)
        is_end = at in rules.failing or at in rules.passing
        return math.prod(rates) < (_GIVE_UP_AN_END if is_end else _GIVE_UP)

    return {at for at, tries in lost.items() if hopeless(at, tries)}
