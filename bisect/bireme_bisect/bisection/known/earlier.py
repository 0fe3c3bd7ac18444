"""The runs of an earlier bisect."""

from bireme_bisect.bisection.known.rows import Reading, Row
from bireme_bisect.bisection.known_results import KnownVerdict
from bireme_bisect.bisection.result import BisectResult, RunVerdict
from bireme_jobs.errors import InputError
from bireme_jobs.wording import counted, shorten

_VERDICTS: dict[RunVerdict, KnownVerdict] = {"pass": "pass", "fail": "fail", "untestable": "skip"}


def read_earlier(result: BisectResult, metric: str | None) -> Reading:
    name = f"Bisect {result.id}"
    if result.key:
        raise InputError(
            f"--known: bisect {result.id} was over the values of {result.key}, not over commits.",
            "Name a bisect of commits, or a file of results.",
        )
    rows = []
    other_metric = cut_short = 0
    for run in result.history:
        if run.reverted or run.verdict == "other":
            continue
        value = run.value if metric and result.metric == metric else None
        if run.cut_short:
            cut_short += 1
        elif run.verdict == "value" and value is None:
            other_metric += 1
        else:
            verdict = _VERDICTS.get(run.verdict)
            rows.append(Row(run.id, run.at, verdict, None if verdict == "skip" else value))
    notes = []
    if other_metric:
        notes.append(
            f"{name}: left out {counted(other_metric, 'value')} of "
            f"{shorten(result.metric or 'a metric')}, which this bisect does not follow."
        )
    if cut_short:
        notes.append(f"{name}: left out {counted(cut_short, 'run')} that --cut-short ended.")
    if not rows and not notes:
        notes.append(f"{name} has no run with a verdict.")
    return Reading(tuple(rows), tuple(notes))
