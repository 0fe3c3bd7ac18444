"""`bireme sweep`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bireme.commands.common import (
    AddressOption,
    DetachOption,
    JobArgument,
    JsonOption,
    SetOption,
    print_json,
)

if TYPE_CHECKING:
    from bireme_bisect.sweep.result import SweepResult


def sweep(
    job: JobArgument,
    over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES",
            help="A job key and its values, V1,V2,... or LOW..HIGH. Repeatable.",
        ),
    ] = None,
    repeat: Annotated[int, typer.Option(metavar="N", help="Runs of each cell.")] = 1,
    overrides: SetOption = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", metavar="N", help="Runs at a time. Default: as many as fit."),
    ] = None,
    address: AddressOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a job over a grid of its keys, and say which of them a failure goes with.

    Example: bireme sweep job.yaml --over roles.trainer.replicas=1,2 --repeat 5
    """
    from bireme import sweeping
    from bireme.views.terminal.sweep import show_progress

    result = sweeping.sweep(
        job,
        over or (),
        repeat=repeat,
        set=overrides or (),
        jobs=jobs,
        address=address,
        detach=detach,
        progress=show_progress,
    )
    _end(result, as_json)


def resume_sweep(identity: str, jobs: int | None, detach: bool, as_json: bool) -> None:
    """`bireme resume`, given a sweep."""
    from bireme import sweeping
    from bireme.views.terminal.sweep import show_progress

    _end(sweeping.resume_sweep(identity, jobs=jobs, detach=detach, progress=show_progress), as_json)


def _end(result: "SweepResult", as_json: bool) -> None:
    from bireme.views.terminal.sweep import show_sweep
    from bireme.views.terminal.text import console

    show_sweep(console(stderr=as_json), result)
    if as_json:
        print_json(result)
    if result.state == "stopped":
        raise typer.Exit(130)
