"""From the launcher's result of a run to the journal's record of it."""

import dataclasses
import re

from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.trial import Trial, TrialState
from bireme_bisect.trials.pool import TrialSpec
from bireme_bisect.trials.record import run_state
from bireme_launcher.result import RunResult

# By `git bisect run`'s convention, this exit code says that the commit cannot be tested.
SKIP_CODE = 125
_BLOCK = 2**22
_OVERLAP = 2**16


def read_run(trial: Trial, spec: TrialSpec, result: RunResult, options: Options) -> Trial:
    failure, match, metric = result.failure, options.match, options.metric_name
    codes = {(r.role, r.index): r.exit_code for r in result.replicas if not r.stopped}
    value = result.metrics.get(metric) if metric else None
    state: TrialState = run_state(result)
    reason = None
    if state == "succeeded" and metric and value is None:
        reason = f"the run did not report the metric {metric}"
    elif state == "failed" and failure and failure.kind == "setup_failed":
        state = "untestable"
    elif state == "failed" and SKIP_CODE in codes.values():
        state, reason = "untestable", f"exit code {SKIP_CODE}"
    return dataclasses.replace(
        trial,
        state=state,
        failure=failure,
        exit_code=codes.get((failure.role or "", failure.index or 0)) if failure else None,
        reason=reason,
        matched=state == "failed" and match is not None and _matches(match, result),
        value=value,
        builds=result.builds,
        setup_seconds=result.setup_seconds,
    )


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
