"""Following one test through the reports of many runs. Pure: a function of the stored reports."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bireme_bisect.suites.errors import same_error
from bireme_bisect.suites.identity import counterpart, enclosing, members
from bireme_bisect.suites.report import Case, Report
from bireme_bisect.suites.store import Reports

_MOST_SUSPECTS = 8
_PIN = "If it is newer than this commit, bring it with --pin."


@dataclass(frozen=True)
class Sought:
    """A test, as one run saw it."""

    # None where only the log names it.
    report: str | None
    case: Case


@dataclass(frozen=True)
class Sighting:
    """What became of a sought test in one run."""

    # "cut_off": something else went wrong before its turn. "unknown": nothing says.
    state: Literal["passed", "failed", "unrun", "cut_off", "unknown"]
    case: Case | None = None
    # Why this run would be no pass.
    why: str = ""
    # Every session ran to its end.
    finished: bool = False


@dataclass(frozen=True)
class Tally:
    runner: bool
    # It was only asked to list the tests, or was cut off.
    listed: bool
    ran: int
    unrun: int
    # One of those that did not run, and why.
    example: str | None
    problem: str | None

    @property
    def idle(self) -> str | None:
        """In words, if a runner ran no test."""
        if self.ran or self.listed or not self.runner:
            return None
        if self.example:
            return f"no test ran: {self.example}"
        return "no test ran" + (f": {self.unrun} skipped or deselected" if self.unrun else "")


def tally(reports: Reports, name: str) -> Tally:
    return reports.ask(_tally, name)


def suspects(
    reports: Reports, name: str, baselines: tuple[str, ...], failed: bool
) -> tuple[Sought, ...]:
    """The tests that `failed`, or else that a crash interrupted. Those that pass in one of the
    `baselines` come first."""
    return reports.ask(_suspects, name, baselines, failed)


def prepare(reports: Reports, sought: Sequence[Sought], names: Sequence[str]) -> None:
    """Before following several tests, so that each report is read once for them all."""
    for name in names:
        for test in sought:
            reports.ask(_sight, test, name)


def follow(reports: Reports, sought: Sought, names: Sequence[str]) -> dict[str, Sighting]:
    """By report. A test that was renamed in one commit and edited in another is known through the
    runs between them."""
    seen = {name: reports.ask(_sight, sought, name) for name in names}
    tried = {(sought.case.id, sought.case.body)}
    queue = list(seen)
    for name in queue:
        case = seen[name].case
        if not case or case.group or (case.id, case.body) in tried:
            continue
        tried.add((case.id, case.body))
        for lost in (other for other in names if sought.report and seen[other].case is None):
            found = reports.ask(_sight, Sought(name, case), lost).case
            if found and not found.group:
                seen[lost] = reports.ask(_sight_as, sought, lost, found.id) or seen[lost]
                queue.append(lost)
    return seen


def fail_alike(reports: Reports, one: str, other: str) -> bool:
    """Whether the same tests fail in both runs, each for the same reason."""
    return reports.ask(_fail_alike, one, other)


def _tally(reports: Reports, name: str) -> Tally:
    report = reports.load(name)
    ran = report.ran + sum(case.ran for case in report.cases.values() if case.source != "printed")
    missed = next(report.having("skipped", "xfailed"), next(report.having("deselected"), None))
    example = f"{missed.id} {_cause(missed)}" if missed else None
    listed = any(report.having("collected"))
    return Tally(bool(report.sources), listed, ran, _unrun(report), example, report.problem)


def _unrun(report: Report) -> int:
    missed = report.having("skipped", "xfailed", "deselected")
    return report.unrun + sum(case.source != "printed" for case in missed)


def _suspects(
    reports: Reports, name: str, baselines: tuple[str, ...], failed: bool
) -> tuple[Sought, ...]:
    report = reports.load(name)
    cases = list(report.having("failed", "xpassed") if failed else report.having("started"))
    before = [reports.load(baseline) for baseline in baselines] if cases[1:] else []
    always = {case.path[-1] for baseline in before for case in baseline.having("failed")}

    def rank(case: Case) -> tuple[bool, bool]:
        outcomes = {b.cases[case.id].outcome for b in before if case.id in b.cases}
        return "passed" not in outcomes, case.path[-1] in always

    best = heapq.nsmallest(_MOST_SUSPECTS, cases, key=rank)
    return tuple(Sought(name, case) for case in best)


def _fail_alike(reports: Reports, one: str, other: str) -> bool:
    here, there = reports.load(one), reports.load(other)
    ours, theirs = (list(report.having("failed", "xpassed")) for report in (here, there))
    return (
        bool(ours)
        and len(ours) == len(theirs)
        and all(
            (twin := counterpart(case, here, there))
            and case.described
            and any(same_error(case.errors[0], error) for error in twin.errors)
            for case in ours[:_MOST_SUSPECTS]
        )
    )


def _sight(reports: Reports, sought: Sought, name: str) -> Sighting:
    case, there = sought.case, reports.load(name)
    here = reports.load(sought.report) if sought.report else Report()
    if case.group:
        found = _standing_for(case, members(case, here, there))
    elif sought.report and (case.source == "printed") == ("printed" in there.sources):
        found = counterpart(case, here, there)
    else:
        # Without both lists of tests, a namesake may be another test.
        found = there.cases.get(case.id)
    return _found(case, found, there) if found else _missing(case, here, there)


def _sight_as(reports: Reports, sought: Sought, name: str, alias: str) -> Sighting | None:
    if sought.report and alias in reports.load(sought.report).cases:
        return None
    there = reports.load(name)
    return _found(sought.case, there.cases[alias], there)


def _standing_for(group: Case, found: Sequence[Case]) -> Case | None:
    """A group that failed as a whole is mended where any of its tests gets further."""
    if whole := next((case for case in found if case.group and case.failed), None):
        return whole
    # To pytest, a group fails only as it is collected.
    if any(case.ran or (group.source == "pytest" and not case.group) for case in found):
        return Case(group.id, "passed", group.source, passes=group.passes + 1, group=True)
    return found[0] if found else None


def _found(sought: Case, case: Case, there: Report) -> Sighting:
    finished = not there.stopped and not any(there.having("started"))
    # To a test that fails by passing, its expected failure is the pass.
    passes = ("passed", "xfailed") if sought.outcome == "xpassed" else ("passed", "xpassed")
    if case.outcome in passes:
        # Where it fails it may pass too, in another replica or with another Python.
        fewer = case.source != "printed" and case.passes <= sought.passes
        if case.outcome == "passed" and (fewer or case.skips > sought.skips):
            why = f"{sought.id} passed in one session or replica, but was left out of another"
            return Sighting("unrun", replace(case, passes=0), why)
        return Sighting("passed", case, finished=finished)
    if case.failed:
        return Sighting("failed", case, f"{sought.id} failed, but the command exited with code 0")
    if case.outcome == "started":
        return Sighting("cut_off", case, f"{sought.id} did not finish: the run ended during it")
    if case.outcome == "collected":
        return Sighting("cut_off", case, _cut_off(sought, there))
    return Sighting("unrun", case, f"{sought.id} {_cause(case)}")


def _cause(case: Case) -> str:
    what = {"xfailed": "is marked as expected to fail", "deselected": "was deselected"}
    reason = case.reason.partition("\n")[0][:100]
    return what.get(case.outcome, "was skipped") + (f" ({reason})" if reason else "")


def _missing(case: Case, here: Report, there: Report) -> Sighting:
    around = enclosing(case, there)
    if around and around.failed:
        why = f"{case.id} did not run: {around.id} failed first: {around.errors[0].message}"
        return Sighting("cut_off", None, why)
    if around and not around.ran:
        state: Literal["unrun", "cut_off"] = "cut_off" if around.outcome == "collected" else "unrun"
        why = _cut_off(case, there) if state == "cut_off" else f"{case.id} {_cause(around)}"
        return Sighting(state, replace(around, group=True), why)
    if around and around.outcome == "passed" and not _has_subtests(around, there):
        # pytest before 9 reports only the subtests that fail.
        return Sighting("unknown")
    if there.stopped or any(there.having("started")):
        return Sighting("cut_off", None, _cut_off(case, there))
    if "printed" in there.sources and case.source != "junit":
        return _by_totals(case, here, there)
    if case.source == "printed":
        return Sighting("unknown")
    if not there.sources or (case.source == "junit" and "junit" not in there.sources):
        problem = there.problem or "no test runner reported on it"
        return Sighting("unrun", None, f"{case.id} was not seen to run: {problem}")
    return Sighting("unrun", None, f"{case.id} is not among the tests that ran. {_PIN}")


def _has_subtests(test: Case, there: Report) -> bool:
    return any(name.startswith(f"{test.id} ") for name in there.cases)


def _by_totals(case: Case, here: Report, there: Report) -> Sighting:
    if not there.ran:
        return Sighting("unrun", None, f"{case.id} did not run, nor did any other test")
    if (
        not case.group
        and any(there.having("passed"))
        and len(there.cases) >= there.ran + there.unrun
    ):
        return Sighting("unrun", None, f"{case.id} is not among the tests that ran. {_PIN}")
    file = case.path[0]
    more = there.unrun - _unrun(here)
    if file in there.unrun_by_file:
        more = there.unrun_by_file[file] - here.unrun_by_file.get(file, 0)
    if more <= 0:
        return Sighting("unknown", finished=there.ran >= here.ran)
    return Sighting(
        "unrun",
        None,
        f"{case.id} may not have run: the summary counts more skipped tests than where it fails, "
        "and does not name them. Add -v to the runner's flags.",
    )


def _cut_off(case: Case, there: Report) -> str:
    failed = sorted(there.having("failed", "xpassed"), key=lambda other: not other.group)
    first = failed[0].id if failed else "another test"
    if there.stopped == "failfast":
        flag = "--failfast" if there.sources == ("unittest",) else "-x or --maxfail"
        cause = f"{first} failed first, and {flag} ended the session. Leave that flag out, or run"
    elif there.stopped == "collection" and not failed:
        return f"{case.id} did not run: its file, or another, could not be collected."
    elif there.stopped == "collection":
        cause = f"{first} could not be collected. Add --continue-on-collection-errors, or run"
    elif running := next(there.having("started"), None):
        cause = f"the run ended during {running.id}. Run"
    else:
        cause = "the session ended before its turn. Run"
    return f"{case.id} did not run: {cause} only this test."
