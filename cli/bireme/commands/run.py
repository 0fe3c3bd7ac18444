"""`bireme run`."""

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
    from bireme_launcher.result import RunResult
    from bireme_launcher.store.entry import Entry


def run(
    job: JobArgument,
    overrides: SetOption = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show each replica's command and variables; start nothing."),
    ] = False,
    detach: DetachOption = False,
    commit: Annotated[
        str | None, typer.Option(metavar="REV", help="Run on that commit, in its own checkout.")
    ] = None,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="The repository of --commit.")
    ] = None,
    address: AddressOption = None,
    wait_for_nodes: Annotated[
        bool,
        typer.Option(
            "--wait-for-nodes", help="If the job does not fit, wait for an autoscaler's nodes."
        ),
    ] = False,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Do not print the replicas' output.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a job, and if it fails, name the root cause."""
    from bireme import running
    from bireme.views.terminal.live import Live
    from bireme.views.terminal.run import plan_text

    spec = running.load(job, set=overrides or ())
    if dry_run:
        plan = running.plan(spec, address=address, wait_for_nodes=wait_for_nodes)
        if as_json:
            print_json(plan)
        else:
            print(plan_text(spec, plan))
        return
    with Live(stderr=as_json, output=not quiet) as live:
        result = running.launch(spec, address, wait_for_nodes, (commit, repo), detach, live)
    _end(result, as_json)


def resume_run(entry: "Entry", detach: bool, as_json: bool) -> None:
    from bireme import running
    from bireme.views.terminal.live import Live

    with Live(stderr=as_json) as live:
        result = running.resume(entry, detach, live)
    _end(result, as_json)


def _end(result: "RunResult", as_json: bool) -> None:
    from bireme.views.terminal.run import show_run
    from bireme.views.terminal.text import console
    from bireme_launcher.result import error_of

    if as_json:
        print_json(result)
    if not result.finished:
        hints = f"`bireme logs {result.id} -f` follows it, and `bireme stop {result.id}` ends it"
        console(stderr=as_json).print(f"Started {result.id}: {hints}.")
        return
    console(stderr=as_json).print()
    show_run(console(stderr=as_json), result, warnings=False)
    failed = error.exit_code if (error := error_of(result)) else 3 if result.cluster_fault else 1
    raise typer.Exit({"succeeded": 0, "stopped": 130}.get(result.state, failed))
