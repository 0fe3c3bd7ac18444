"""What `--cut-short` needs to know of a run: how long it lasted, and whether it was cut."""

from dataclasses import replace

from bireme_bisect.bisection.trial import Trial
from bireme_bisect.spaces.space import Choice
from bireme_bisect.trials.pool import RunningTrial
from bireme_launcher.result import RunResult


def with_times(record: Trial, result: RunResult, trial: RunningTrial[Choice]) -> Trial:
    limit, failure = trial.point.limit, result.failure
    if trial.cut and result.state == "stopped":
        return replace(
            record, state="succeeded", failure=None, seconds=limit, limit=limit, cut=True
        )
    # The others may take long to stop.
    blamed = [r for r in result.replicas if failure and r.log == failure.log and not r.stopped]
    ended = max((r.ended or 0.0 for r in blamed or result.replicas), default=0.0)
    seconds = max(ended - trial.began, 1e-3) if trial.began and ended else None
    return replace(record, seconds=seconds, limit=limit)
