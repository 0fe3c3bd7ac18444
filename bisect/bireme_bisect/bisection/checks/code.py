"""Whether runs used their own commit's code and build, and left the user's environment alone."""

import os
import re

from bireme_bisect.bisection.checks.runs import TracedRuns, some
from bireme_bisect.check import Check, Objection
from bireme_bisect.git.paths import inside
from bireme_bisect.isolation.foreign_code import COPY
from bireme_bisect.isolation.isolator import INSTALL_ELSEWHERE
from bireme_bisect.isolation.staleness import COMPILED
from bireme_bisect.suites.sightings import tally
from bireme_bisect.suites.store import Reports
from bireme_jobs.spec import setups

_TEST_FILE = re.compile(r"(^|/)(tests?/|test_|conftest\.py|pytest\.ini|tox\.ini)|_tests?\.\w+$")
_RUNNERS = ("/_pytest/main.py", "/unittest/__main__.py")


def code_check(runs: TracedRuns) -> Check:
    if found := runs.audit.foreign():
        trial, foreign = min(found, key=lambda pair: pair[1].lead is not None)
        why = "and could not be led to the checkout" if foreign.lead else "which the commit lacks"
        return Objection(
            "code",
            "failed",
            f"Run {runs.id(trial)} did not test commit {trial.at[:7]}: from {foreign.source} "
            f"it used {foreign.path}, {why}.",
            "Have the job use a relative path or $BIREME_CHECKOUT."
            if foreign.source != COPY
            else "Uninstall that copy, or install each commit: --setup 'pip install .'.",
        )
    if runs.gap:
        unknown = "Runs may have used an installed copy or your own tree in place of the commit"
        return Check("code", "unchecked", f"{unknown}, unseen, since {runs.gap}.")
    if leads := runs.audit.given.leads:
        led = some({outside for outside, _ in leads})
        return Check("code", "ok", f"The job uses {led}. Runs got the commit's in its place.")
    return Check("code", "ok", "No run was seen to use the project's code from elsewhere.")


def environment_check(runs: TracedRuns) -> Check:
    if refused := runs.audit.refused():
        trial, folder = refused[0]
        is_python = folder in runs.isolator.environments
        return Objection(
            "environment",
            "failed",
            f"Run {runs.id(trial)} tried to write to your "
            f"{'virtualenv' if is_python else 'own files in'} {folder}. That was refused, "
            "since runs cannot have a private layer over it here.",
            INSTALL_ELSEWHERE if is_python else "Have the job write to $BIREME_OUTPUT.",
        )
    if runs.gap:
        unknown = "Nothing kept runs from writing to your virtualenv or .git"
        return Check("environment", "unchecked", f"{unknown}, since {runs.gap}.")
    written = _written_outside(runs)
    if installed := {path for path in written if "-packages/" in path and os.path.exists(path)}:
        return Check("environment", "failed", f"Runs installed {some(installed)}.")
    theirs = {path for path in written if inside(path, runs.local.tree or "\0")}
    if theirs and runs.audit.given.writes_tree:
        return Check("environment", "failed", f"Runs wrote to your own {some(theirs)}.")
    return Check("environment", "ok", "No run changed your virtualenv or .git.")


def _written_outside(runs: TracedRuns) -> set[str]:
    ends = (*runs.commits.ends.old, runs.commits.ends.new)
    parts = (part for end in ends for t in runs.traces(end) for part in (t.setup, t.replicas))
    private = (*runs.isolator.environments, *runs.audit.given.layered)
    return {
        path
        for part in parts
        for path in part.written
        if path.startswith("/") and "__pycache__" not in path
        if not any(inside(path, folder) for folder in private)
    }


def build_check(runs: TracedRuns) -> Check:
    ends = runs.commits.ends
    if setups(runs.request.job):
        if runs.gap:
            unknown = "What the setup writes outside $BIREME_PREFIX may be another commit's"
            return Check("build", "unchecked", f"{unknown}, unseen, since {runs.gap}.")
        return Check("build", "ok", "Each run had a build of its own commit's sources.")
    compiled = set(filter(COMPILED.search, runs.changed(ends.old[0], ends.new)))
    if compiled and not runs.gap and compiled.isdisjoint(runs.read_at((ends.new, *ends.old))):
        return Check(
            "build",
            "unchecked",
            f"The range changes {some(compiled)}, which no run compiled. "
            "If the job depends on that code, build it with --setup.",
        )
    return Check("build", "ok", "The job has no setup, so no build was reused.")


def culprit_check(runs: TracedRuns, reports: Reports | None) -> Check:
    for culprit, parents in runs.culprits.items():
        if runs.gap or not runs.traces(culprit):
            why = runs.gap or "none of its runs was traced"
            return Check("culprit", "unchecked", f"What {culprit[:7]} read is unknown: {why}.")
        changed, read = runs.changed(f"{culprit}^", culprit), runs.read_at((culprit, *parents))
        # A submodule or a link is a folder to the run, and attributes change other files.
        read.update(p[:at] for p in [*read] for at, letter in enumerate(p) if letter == "/")
        if changed.isdisjoint(read) and not any(p.endswith(".gitattributes") for p in changed):
            return Check(
                "culprit",
                "failed",
                f"The culprit, {culprit[:7]}, changes nothing that its run or build read "
                f"({some(changed) or 'it is empty'}). Unless the job only lists files or asks "
                "git, doubt this answer.",
            )
        touched = changed & read
        if touched and all(map(_TEST_FILE.search, touched)):
            passing = (culprit,) if runs.request.options.fix else parents
            names = (trial.report for trial in runs.trials if trial.at in passing)
            if not any(reports and name and tally(reports, name).runner for name in names):
                return _only_tests(runs, culprit, touched)
    return Check("culprit", "ok", "The run read a file that the culprit changes.")


def _only_tests(runs: TracedRuns, culprit: str, touched: set[str]) -> Check:
    detail = (
        f"Of the files that its run read, {culprit[:7]} changes only {some(touched)}, and no test "
        "report shows what ran. It may only add, skip or restore the test."
    )
    loaded = (path for traces in runs.traces(culprit) for path in traces.replicas.read)
    if any(path.endswith(_RUNNERS) for path in loaded):
        hint = "Keep PYTHONPATH (PYTHONPATH=.:$PYTHONPATH), or let the runner print to the log."
        return Objection("culprit", "failed", detail, hint)
    return Check("culprit", "unchecked", f"{detail} --pin runs one version of it throughout.")
