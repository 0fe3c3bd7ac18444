"""Sweeping from Python. The keyword arguments are the flags of `bireme sweep`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from bireme.background import detach as start_in_background
from bireme.running import Job, load
from bireme_bisect.spaces.values import parse_over
from bireme_bisect.sweep import engine, journal, start
from bireme_bisect.sweep.engine import Progress, SweepProgress
from bireme_bisect.sweep.grid import Axis
from bireme_bisect.sweep.result import SweepResult
from bireme_jobs.errors import BiremeError, InputError
from bireme_jobs.jobfile.overrides import Overrides, spell_value
from bireme_launcher.client.launcher import resolve_address
from bireme_launcher.controller.stopping import StopRequest, stop_on_signals
from bireme_launcher.store.entry import Entry

__all__ = ["SweepProgress", "SweepResult", "resume_sweep", "sweep"]

Over = Mapping[str, Iterable[object]] | Sequence[str] | str


def sweep(
    job: Job,
    over: Over,
    *,
    repeat: int = 1,
    set: Overrides = (),
    jobs: int | None = None,
    address: str | None = None,
    detach: bool = False,
    progress: Progress | None = None,
) -> SweepResult:
    """Run a job once for each combination of some keys' values, or `repeat` times.

        result = bireme.sweep("job.yaml", {"roles.trainer.replicas": [1, 2]}, repeat=5)
        for cell in result.cells:
            print(cell.set, cell.failures, cell.metrics)

    `over` may also be as `--over`: ["env.BATCH=64,128"]. Runs that fail are results, not
    exceptions. Ctrl-C ends it in order, and the result's state is then "stopped".

    Raises InputError if any cell's job is wrong, and ClusterError if the cluster can run none.
    """
    entry = start.create(load(job, set=set), _axes(over), repeat, jobs, resolve_address(address))
    try:
        with entry.controlled():
            return _go(entry, detach, progress)
    except BiremeError:
        # There is nothing in it to look at or to resume.
        with suppress(BiremeError, OSError):
            if not journal.read_runs(entry):
                entry.delete()
        raise


def resume_sweep(
    id: str, *, jobs: int | None = None, detach: bool = False, progress: Progress | None = None
) -> SweepResult:
    """Make the runs that a sweep lacks, also of cells that did not fit the cluster before."""
    entry = Entry.find(id)
    if entry.kind != "sweep":
        raise InputError(f"{entry.id} is a {entry.kind}, not a sweep.")
    start.check_count("-j", jobs)
    with entry.controlled():
        result = journal.read_result(entry)
        if result.state == "finished" and result.runs >= len(result.cells) * result.repeat:
            return result
        journal.write_standing(entry, journal.SweepStatus(seconds=result.seconds))
        if jobs:
            request = journal.read_request(entry)
            journal.write_request(entry, dataclasses.replace(request, jobs=jobs))
        return _go(entry, detach, progress)


def _go(entry: Entry, detach: bool, progress: Progress | None) -> SweepResult:
    if detach:
        pending = journal.read_result(entry)
        start_in_background(entry)
        return pending
    stop = StopRequest()
    with stop_on_signals(stop):
        return engine.carry_out(entry, stop, progress)


def _axes(over: Over) -> list[Axis]:
    if not isinstance(over, Mapping):
        return [parse_over(text) for text in ([over] if isinstance(over, str) else over)]
    axes: list[Axis] = []
    for key, values in over.items():
        if isinstance(values, str):
            axes.append(parse_over(f"{key}={values}"))
        elif isinstance(values, Iterable):
            axes.append((key, values if isinstance(values, range) else [*map(spell_value, values)]))
        else:
            raise InputError(f"over: {key} has one value, not a list.", f"Write [{values!r}].")
    return axes
