"""From the launcher's result of a run to the journal's record of it."""

import dataclasses
import os
import re
from pathlib import Path

from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.trial import Trial, TrialState
from bireme_bisect.bisection.window import windowed
from bireme_bisect.suites import store
from bireme_bisect.suites.errors import as_failure
from bireme_bisect.suites.gather import discard_recordings, gather
from bireme_bisect.suites.report import Case, Report
from bireme_bisect.trials.pool import TrialSpec
from bireme_bisect.trials.record import run_state
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.signature import make_failure, sign
from bireme_launcher.client.secrets import secrets_by_owner
from bireme_launcher.result import RunResult
from bireme_launcher.store.trace import read_traces

# By `git bisect run`'s convention, this exit code says that the commit cannot be tested.
SKIP_CODE = 125
_BLOCK = 2**22
_OVERLAP = 2**16
# Of the failing tests, the journal names so many. The stored report has them all.
_MOST_NAMED = 100
# Failures that Bireme sees for itself, and that no test's error accounts for.
_OUR_OWN = ("timeout", "stalled", "expectation", "fail_if", "nan", "not_ready")


def read_run(trial: Trial, spec: TrialSpec, result: RunResult, options: Options) -> Trial:
    failure, match, metric = result.failure, options.match, options.metric_name
    codes = {(r.role, r.index): r.exit_code for r in result.replicas if not r.stopped}
    value = result.metrics.get(metric) if metric else None
    if metric and value is not None and options.metric_window:
        value = windowed(result, metric, spec.job.metrics.get(metric), options.metric_window)
    state: TrialState = run_state(result)
    reason = None
    if state == "succeeded" and metric and value is None:
        reason = f"the run did not report the metric {metric}"
    elif state == "failed" and failure and failure.kind == "setup_failed":
        state = "untestable"
    elif state == "failed" and SKIP_CODE in codes.values():
        state, reason = "untestable", f"exit code {SKIP_CODE}"
    stored = None
    if state in ("succeeded", "failed"):
        report = _report(spec, result, options)
        failure = failure and _naming_tests(failure, report)
        # A trial's folder is runs/N of the bisect's.
        stored = store.save(Path(result.folder).parents[1], report)
    discard_recordings(result)
    return dataclasses.replace(
        trial,
        report=stored,
        state=state,
        failure=failure,
        exit_code=codes.get((failure.role or "", failure.index or 0)) if failure else None,
        reason=reason,
        matched=state == "failed" and match is not None and _matches(match, result),
        value=value,
        builds=result.builds,
        setup_seconds=result.setup_seconds,
    )


def _report(spec: TrialSpec, result: RunResult, options: Options) -> Report:
    environ = os.environ if spec.environ is None else spec.environ
    by_owner = secrets_by_owner(spec.job, environ)
    secrets = {f"{o}.{name}": value for o, own in by_owner.items() for name, value in own.items()}
    written = read_traces(result.folder).replicas.written
    report = gather(result, spec.job, spec.checkout, secrets, options.junit, written)
    if options.match is None:
        return report
    pattern = re.compile(options.match, re.MULTILINE)
    matched = {
        case.id: dataclasses.replace(case, matched=True)
        for case in report.having("failed", "xpassed")
        if any(map(pattern.search, (case.id, *(error.message for error in case.errors))))
    }
    return dataclasses.replace(report, cases={**report.cases, **matched})


def _naming_tests(failure: Failure, report: Report) -> Failure:
    """As the failure of the report's failing tests, where the log does not put it so."""
    failed = sorted(report.having("failed", "xpassed"), key=lambda case: case.id)
    if failed and all(map(_is_not_there, failed)):
        missing = make_failure("no_tests", f"no such test: {failed[0].errors[0].message}")
        return dataclasses.replace(missing, role=failure.role, index=failure.index, log=failure.log)
    if failure.tests:
        return dataclasses.replace(failure, tests=failure.tests[:_MOST_NAMED])
    if not failed or failure.kind in _OUR_OWN or any(report.having("started")):
        return failure
    if not (
        failure.kind in ("exit", "command_failed")
        or any(case.source == "junit" for case in failed)
        or any(e.message in failure.message for case in failed for e in case.errors if e.message)
    ):
        return failure
    first, names = as_failure(failed[0].id, failed[0].errors[0]), [case.id for case in failed]
    return dataclasses.replace(
        first,
        message=first.message + (f" (and {len(names) - 1} more)" if names[1:] else ""),
        signature=sign(first.kind, first.signature, *names),
        tests=tuple(names[:_MOST_NAMED]),
        role=failure.role,
        index=failure.index,
        log=failure.log,
    )


def _is_not_there(case: Case) -> bool:
    """unittest makes up a failing test for a name on its command line that it cannot find."""
    missing = rf"(?:No module named|has no attribute) '(?:[\w.]+\.)?{re.escape(case.id)}'"
    made_up = case.group and case.source == "unittest"
    return made_up and bool(re.search(missing, case.errors[0].message))


def interrupted(result: RunResult) -> bool:
    return result.state == "failed" and _matches("Interrupted system call", result)


def _matches(expression: str, result: RunResult) -> bool:
    """In any replica's log, or in our own words for a failure that no log tells of."""
    pattern = re.compile(expression, re.MULTILINE)
    failure = result.failure
    if failure and any(pattern.search(text or "") for text in (failure.message, failure.signal)):
        return True
    return any(_in_log(pattern, replica.log) for replica in result.replicas)


def _in_log(pattern: re.Pattern[str], path: str) -> bool:
    """A log may be larger than memory, so it is read in overlapping blocks of whole lines."""
    try:
        with open(path, encoding="utf-8", errors="replace") as log:
            tail = ""
            while block := log.read(_BLOCK):
                text = tail + block + log.readline(_BLOCK)
                if pattern.search(text):
                    return True
                tail = text[-_OVERLAP:]
                tail = tail.partition("\n")[2] if "\n" in tail else tail
    except FileNotFoundError:
        pass
    return False
