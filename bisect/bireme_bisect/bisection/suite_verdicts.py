"""What the test runners' reports add to a verdict: a test that did not run is no pass. Pure."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bireme_bisect.bisection.judged import Judged, Rules, Target
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.search import Verdict
from bireme_bisect.suites import sightings
from bireme_bisect.suites.errors import as_failure, drifted, other_class
from bireme_bisect.suites.report import Case
from bireme_bisect.suites.sightings import Sighting, Sought
from bireme_bisect.suites.store import Reports
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.signature import similar

# Of the tests that fail, so many are followed through the runs.
_MOST_FOLLOWED = 24


def candidates(among: Sequence[Trial], trials: Sequence[Trial], rules: Rules) -> list[Target]:
    """Each way in which the runs `among` failed."""
    at_passing = {
        t.at: t.testimony for t in reversed(trials) if t.at in rules.passing and t.testimony
    }
    baselines = tuple(sorted(at_passing.values()))
    distinct: dict[object, Target] = {}
    followed = 0
    for trial in among:
        if trial.state != "failed" or (failure := trial.failure) is None:
            continue
        suspects: Sequence[Sought] = ()
        if rules.reports and trial.testimony:
            suspects = sightings.suspects(
                rules.reports, trial.testimony, baselines, bool(failure.tests)
            )
        for sought in suspects:
            case = sought.case
            test = case.id if failure.tests else None
            own = as_failure(case.id, case.errors[0]) if case.described else failure
            if (own.signature, test) not in distinct and followed < _MOST_FOLLOWED:
                distinct[own.signature, test] = Target(_leading(failure, case), test, sought)
                followed += 1
        for test in () if suspects else failure.tests or (None,):
            named = Sought(None, Case(test, "failed", "printed")) if test else None
            target = Target(failure, test, named)
            distinct.setdefault((target.label, test), target)
    unique = list(distinct.values())
    if rules.reports:
        sightings.prepare(rules.reports, [t.sought for t in unique if t.sought], _reported(trials))
    return unique


def by_sought_test(by_logs: list[Judged], rules: Rules, target: Target | None) -> list[Judged]:
    """Mends the verdicts that exit codes and logs gave."""
    if not (target and target.sought and rules.reports):
        return by_logs
    trials = [j.trial for j in by_logs]
    seen = sightings.follow(rules.reports, target.sought, _reported(trials))
    failed = [
        (t, case)
        for t in trials
        if t.testimony and (case := seen[t.testimony].case) and case.failed
    ]
    # As with signatures, an error that a passing end has too is no drifted form of the target's.
    known = {e for t, case in failed if t.at in rules.passing for e in case.errors}
    forms = (e for _, case in failed for e in case.errors if e not in known)
    errors = drifted(target.sought.case.errors[:1], forms)

    # These have failed in the same run as ours, so none is ours under another name.
    beside = {
        test for t, case in failed if t.failure for test in t.failure.tests if test != case.id
    }
    # Such a commit shows its passes and hides its failures, as with a test that is marked to fail.
    hiding = {t.at: s for t in trials if t.testimony and (s := seen[t.testimony]).state == "unrun"}

    def by_test(j: Judged, sighting: Sighting) -> Judged:
        assert target.sought
        trial, case, own = j.trial, sighting.case, target.sought.case
        if sighting.state == "passed" and trial.at in hiding:
            return _unrun(replace(trial, state="succeeded"), hiding[trial.at])
        others = trial.failure.tests if trial.failure and j.verdict is Verdict.WASTED else ()
        if sighting.state == "unknown" and sighting.finished and others and beside >= {*others}:
            return Judged(trial, Verdict.PASS)
        if sighting.state == "unknown" or (target.test is None and j.verdict is Verdict.FAIL):
            return j
        if sighting.state == "passed" or (case and case.passes and trial.state == "succeeded"):
            # A crash may come in any test, so only a session that ran to its end rules it out.
            whole = target.test or sighting.finished or trial.state == "succeeded"
            return Judged(trial, Verdict.PASS) if whole else j
        if not (case and case.failed and trial.failure):
            return _unrun(trial, sighting)
        if own.described and case.described:
            same = not errors.isdisjoint(case.errors)
        else:
            same = j.verdict is Verdict.FAIL or similar(target.failure, trial.failure)
            same &= not any(other_class(error, case.errors[0]) for error in own.errors[:1])
        named = replace(trial, failure=_leading(trial.failure, case))
        if same:
            return Judged(named, Verdict.FAIL, target.label)
        return Judged(named, Verdict.WASTED, trial.failure.signature)

    return [
        replace(by_test(j, seen[name]), tests=(seen[name],)) if (name := j.trial.testimony) else j
        for j in by_logs
    ]


def _unrun(trial: Trial, sighting: Sighting) -> Judged:
    failure = trial.failure if trial.state == "failed" else None
    label = failure.signature if failure else None
    if failure and not failure.tests and not sighting.case and sighting.state != "cut_off":
        # Whatever kept the runner from starting says more.
        return Judged(trial, Verdict.WASTED, label)
    # What cut it off may be chance, so that is worth another run.
    state = trial.state if failure and sighting.state == "cut_off" else "untestable"
    return Judged(replace(trial, state=state, reason=sighting.why), Verdict.WASTED, label, True)


def _leading(failure: Failure, case: Case) -> Failure:
    """The log's failure is worded for the first of its tests, which may not be ours."""
    if not (failure.tests and case.described) or failure.message.startswith(f"{case.id} failed"):
        return failure
    own = as_failure(case.id, case.errors[0])
    more = re.search(r" \(and \d+ more\)$|$", failure.message)
    return replace(
        failure, message=own.message + (more[0] if more else ""), location=None, code=None
    )


def with_tests_run(first: list[Judged], rules: Rules, reports: Reports) -> list[Judged]:
    """Where a flag says what a failure is, a pass still has to run the tests that show it."""
    trials = [j.trial for j in first]
    names = _reported(trials)
    at_passing = _reported(t for t in trials if t.at in rules.passing)

    def followed(failed: Iterable[Trial]) -> list[dict[str, Sighting]]:
        found = [t.sought for t in candidates(list(failed), trials, rules) if t.sought]
        found = [sought for sought in found if sought.case.matched] or found
        return [sightings.follow(reports, sought, names) for sought in found]

    def passing(tests: list[dict[str, Sighting]], runs: list[str]) -> list[dict[str, Sighting]]:
        return [seen for seen in tests if any(seen[name].state == "passed" for name in runs)]

    failed = [j.trial for j in first if j.verdict is Verdict.FAIL]
    sought = followed(t for t in failed if t.at in rules.failing)
    # Tests that came later, or that never pass, are not asked for if another will do.
    needed = passing(sought, at_passing) or passing(sought, names) or sought
    if rules.every_change:
        needed += passing(followed(t for t in failed if t.at not in rules.failing), at_passing)

    def by_tests(j: Judged, seen: tuple[Sighting, ...]) -> Judged:
        missed = [s for s in seen if s.state in ("unrun", "cut_off")]
        if j.verdict is Verdict.FAIL:
            # To skip one of several failing tests is no change from one failure to another.
            is_end = j.trial.at in rules.failing or j.trial.at in rules.passing
            skipped = [s for s in missed if s.state == "unrun" and s.case]
            return (
                _unrun(j.trial, skipped[0]) if skipped and rules.every_change and not is_end else j
            )
        if missed:
            return _unrun(j.trial, missed[0])
        passed = seen and all(s.state == "passed" and s.finished for s in seen)
        return Judged(j.trial, Verdict.PASS) if passed and rules.match else j

    return [
        replace(by_tests(j, seen), tests=seen)
        if (name := j.trial.testimony) and (seen := tuple(test[name] for test in needed))
        else j
        for j in first
    ]


def without_idle_runs(first: list[Judged], reports: Reports) -> list[Judged]:
    """A run whose runner ran no test at all shows nothing, unless the failure needs none."""
    tallies = {name: sightings.tally(reports, name) for name in _reported(j.trial for j in first)}

    def needs_no_test(trial: Trial) -> bool:
        count, failure = tallies.get(trial.testimony or ""), trial.failure
        # A runner that dies may leave no word of its tests.
        died = failure and (failure.tests or failure.kind in ("signal", "timeout", "stalled"))
        return bool(count and not count.ran and (count.runner or not died))

    def by_tally(j: Judged) -> Judged:
        open_question = j.trial.state == "succeeded" and not any(seen.case for seen in j.tests)
        if open_question and j.trial.testimony and (why := tallies[j.trial.testimony].idle):
            trial = replace(j.trial, state="untestable", reason=why)
            return Judged(trial, Verdict.WASTED, unrun=True)
        return j

    if any(j.verdict is Verdict.FAIL and needs_no_test(j.trial) for j in first):
        return first
    return list(map(by_tally, first))


def _reported(trials: Iterable[Trial]) -> list[str]:
    return list(dict.fromkeys(trial.testimony for trial in trials if trial.testimony))
