"""Sweeping from Python. The keyword arguments are the flags of `bireme sweep`."""

from collections.abc import Iterable, Mapping, Sequence

from bireme.background import detach as start_in_background
from bireme.running import Job, load
from bireme_bisect.spaces.over import parse_over
from bireme_bisect.sweep import start
from bireme_bisect.sweep.grid import Axis
from bireme_bisect.sweep.journal import SweepJournal
from bireme_bisect.sweep.policy import Progress, SweepPolicy
from bireme_bisect.sweep.result import SweepProgress, SweepResult
from bireme_bisect.trials.loop import carry_out
from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.overrides import Overrides, spell_value
from bireme_launcher.client.launcher import resolve_address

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
    journal = start.create(load(job, set=set), _axes(over), repeat, jobs, resolve_address(address))
    with journal.first_session():
        return _go(journal, detach, progress)


def resume_sweep(
    id: str, *, jobs: int | None = None, detach: bool = False, progress: Progress | None = None
) -> SweepResult:
    """Make the runs that a sweep lacks, also of cells that did not fit the cluster before."""
    journal = SweepJournal.find(id)
    start.check_count("-j", jobs)
    with journal.entry.controlled():
        return _go(journal, detach, progress) if start.renew(journal, jobs) else journal.result()


def _go(journal: SweepJournal, detach: bool, progress: Progress | None) -> SweepResult:
    background = start_in_background if detach else None
    return carry_out(journal, lambda: SweepPolicy(journal, progress), background)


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
