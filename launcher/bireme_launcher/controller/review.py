"""What a finished attempt shows: work that was not saved, missed expectations, and warnings."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bireme_jobs.failures.model import Diagnosis, Ending, Failure, Part
from bireme_jobs.spec import JobSpec
from bireme_jobs.wording import listing
from bireme_launcher.controller.endings import Endings
from bireme_launcher.controller.follow import Trip, trips
from bireme_launcher.result import RunResult
from bireme_launcher.store.files import tail

_END_OF_A_LOG = 32 << 10


def of_saving(job: JobSpec, endings: Endings) -> Diagnosis:
    """For a job whose trainers are done: whether its replicas were all ended safely."""
    found = {n: its for n, e in endings.ended.items() if (its := _unsaved(job, n, e, endings))}
    if not found:
        return Diagnosis(None)
    first = min(found, key=lambda name: found[name][0].secondary)
    (failure, advice), ending = found[first], endings.ended[first]
    failure = dataclasses.replace(failure, role=ending.role, index=ending.index, log=ending.log)
    parts: dict[str, Part] = {
        name: "same" if other.signature == failure.signature else "other"
        for name, (other, _) in found.items()
    }
    return Diagnosis(failure, {**parts, first: "cause"}, advice=advice)


def _unsaved(
    job: JobSpec, name: str, ending: Ending, endings: Endings
) -> tuple[Failure, str] | None:
    cut, killed = endings.cut.get(name), endings.killed.get(name)
    if not (cut or killed or _worth_reading(ending)):
        return None
    # Imported late: its patterns take as long to compile as a small job takes to run.
    from bireme_jobs.failures import blame
    from bireme_jobs.failures.signature import make_failure
    from bireme_launcher.controller.explain import of_needed_child

    longer = f"Give it longer with `stop_grace` in the role {ending.role}."
    if cut and cut.sure:
        message = f"It was ended in the middle of writing {listing(cut.files)}"
        advice = f"{longer} If that file is only a log, give it a name that ends in .log."
        return make_failure("save_cut", message, key=ending.role), advice
    if killed and killed.handled:
        message = (
            f"It caught SIGTERM, and was killed when it had not ended {killed.seconds:.0f} s later"
        )
        advice = f"It may not have saved its work. {longer} Its handler must exit when it is done."
        return make_failure("save_cut", message, key=ending.role), advice
    failure = of_needed_child(job, ending, even_if_silent=False)
    failure = failure or (None if killed else blame.on_the_way_out(ending))
    # Unless it could have lost another service, the peer that it lost is a trainer that was done.
    alone = not any(role.service for n, role in job.roles.items() if n != ending.role)
    if failure is None or (failure.secondary and alone):
        return None
    return failure, "The trainers were done, but this service failed, so its work may not be saved."


def _worth_reading(ending: Ending) -> bool:
    if ending.lost_child:
        return True
    if ending.signal == "SIGTERM" and ending.stopped_at is not None:
        return os.path.isfile(ending.log) and os.path.getsize(ending.log) > ending.stopped_at
    return bool(ending.exit_code)


def of_stopping(endings: Endings, *, done: bool) -> Iterator[str]:
    """Warnings of the harm that stopping may have done, where that is not the failure itself."""
    for name, cut in endings.cut.items():
        if not (done and cut.sure):
            yield f"{name} was stopped while it wrote {listing(cut.files)}, which may be cut."
    deaf = [n for n, killed in endings.killed.items() if not (killed.handled or n in endings.cut)]
    if done and deaf:
        yield f"{_some(deaf)} ignored SIGTERM and was killed. It had no file half written."


def of_handlers(endings: Endings) -> Iterator[str]:
    """For a run that was stopped: the replicas that caught SIGTERM, and did not end well."""
    faults: dict[str, list[str]] = {}
    for name in endings.handled:
        if killed := endings.killed.get(name):
            fault = f"was killed {killed.seconds:.0f} s later. Give it longer with `stop_grace`."
            faults.setdefault(fault, []).append(name)
        elif _worth_reading(endings.ended[name]):
            from bireme_jobs.failures.blame import on_the_way_out

            if failure := on_the_way_out(endings.ended[name]):
                faults.setdefault(f"failed: {_first_line(failure)}", []).append(name)
    for fault, names in list(faults.items())[:3]:
        yield f"{_some(names)} may not have saved. It caught SIGTERM, and {fault}"


def of_expectations(job: JobSpec, result: RunResult) -> Diagnosis:
    # A resumed run may have nothing left to do but exit.
    for metric, value in result.metrics.items():
        if trips(job.fail_if, metric, value):
            from bireme_launcher.controller.explain import of_trip

            return of_trip(job, Trip(None, metric, value), Endings(Path()))
    if not job.expect:
        return Diagnosis(None)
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


def warnings(job: JobSpec, result: RunResult, folder: Path) -> Iterator[str]:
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
        yield from _hidden_crashes(result, folder)
        for metric in job.metrics.keys() - result.metrics.keys():
            yield f"The pattern of the metric {metric} matched no output."
        for metric in job.fail_if.keys() - result.metrics.keys() - job.metrics.keys():
            yield f"fail_if could not check {metric}: no replica reported it."


def _hidden_crashes(result: RunResult, folder: Path) -> Iterator[str]:
    """A pipe, a script or a parent process may exit 0 though the program below it crashed."""
    crashed: dict[str, list[str]] = {}
    for replica in result.replicas:
        if replica.exit_code == 0 and _mentions_a_crash(folder / replica.log):
            from bireme_jobs.failures.blame import last_words

            if failure := last_words(str(folder / replica.log)):
                crashed.setdefault(_first_line(failure), []).append(replica.name)
    for message, names in list(crashed.items())[:3]:
        yield (
            f"{_some(names)} exited 0, but the log ends in a crash: {message}. A pipe "
            "(see `set -o pipefail`), a script or a parent process may have hidden it."
        )


def _mentions_a_crash(log: Path) -> bool:
    end = tail(log, _END_OF_A_LOG)
    return "Traceback (most recent call last)" in end or "Fatal Python error" in end


def _first_line(failure: Failure) -> str:
    return failure.message.partition("\n")[0]


def _some(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
