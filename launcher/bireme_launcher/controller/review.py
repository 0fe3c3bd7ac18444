"""What a finished attempt's numbers say: missed expectations, and warnings."""

from collections.abc import Iterator, Sequence

from bireme_jobs.failures.model import Diagnosis, Part
from bireme_jobs.spec import JobSpec
from bireme_launcher.result import RunResult


def of_expectations(job: JobSpec, result: RunResult) -> Diagnosis:
    if not job.expect:
        return Diagnosis(None)
    # Imported late: its patterns take as long to compile as a small job takes to run.
    from bireme_jobs.failures.signature import make_failure

    for metric, expectation in job.expect.items():
        key = f"expected {metric}"
        reporters = [replica for replica in result.replicas if metric in replica.metrics]
        if metric not in result.metrics:
            message = f"Expected {metric} {expectation}, but no replica reported it"
            return Diagnosis(make_failure("expectation", message, key=f"{key} at all"))
        if missed := [r for r in reporters if not expectation.holds(r.metrics[metric])]:
            first = missed[0]
            message = f"Expected {metric} {expectation}, but it was {first.metrics[metric]:.6g}"
            failure = make_failure(
                "expectation", message, key=key, role=first.role, index=first.index, log=first.log
            )
            parts: dict[str, Part] = {replica.name: "same" for replica in missed}
            return Diagnosis(failure, {**parts, first.name: "cause"})
        if not reporters and not expectation.holds(result.metrics[metric]):
            message = f"Expected {metric} {expectation}, but it was {result.metrics[metric]:.6g}"
            return Diagnosis(make_failure("expectation", message, key=key))
    return Diagnosis(None)


def warnings(job: JobSpec, result: RunResult) -> Iterator[str]:
    for name, role in job.roles.items():
        done = [r for r in result.replicas if r.role == name and not r.exit_code and r.ended]
        if role.placement and (unplaced := [r.name for r in done if not r.layers]):
            yield (
                f"{_some(unplaced)} never applied the placement that the job declares. "
                "Call bireme_worker.place(model) in the program."
            )
    for replica in result.replicas:
        if idle := [use.gpu for use in replica.gpu_use if use.used is False]:
            yield f"{replica.name} held GPU {', '.join(idle)} and never used it."
    if result.failure is None:
        for metric in job.metrics.keys() - result.metrics.keys():
            yield f"The pattern of the metric {metric} matched no output."


def _some(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
