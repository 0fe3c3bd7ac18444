"""`bireme cluster`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from bireme.commands.common import JsonOption, print_json
from bireme.views.terminal.text import duration, size

if TYPE_CHECKING:
    from bireme.local_cluster import ClusterStatus

app = typer.Typer(help="The local cluster. Any run starts it, so these are seldom needed.")


def _show(found: "ClusterStatus", as_json: bool) -> None:
    if as_json:
        print_json(found)
    elif not found.running:
        print("The local cluster is down. The next run starts it.")
    else:
        print(f"The local cluster is up (process {found.pid}); jobs on it: {found.jobs}.")
        if (total := found.total) and (free := found.free):
            print(
                f"Free: {free.cpus:g} of {total.cpus:g} CPUs, {free.gpus:g} of {total.gpus:g} "
                f"GPUs, {size(free.memory)} of {size(total.memory)}."
            )
        else:
            print("It belongs to another install of Bireme; the next run replaces it.")
        print(f"It ends after {duration(found.idle)} idle." if found.idle else "It stays up.")


@app.command()
def up(
    cpus: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Declare this many CPUs.")
    ] = None,
    gpus: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Declare this many GPUs, real or not.")
    ] = None,
    idle: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="End after this long unused (5m), or `never`."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Start the local cluster, or give an idle one another size."""
    from bireme import local_cluster
    from bireme_jobs.units import parse_duration

    seconds = None if idle is None else math.inf if idle == "never" else parse_duration(idle)
    _show(local_cluster.up(cpus, gpus, seconds), as_json)


@app.command()
def status(as_json: JsonOption = False) -> None:
    """Show whether the local cluster is up, and what is free."""
    from bireme import local_cluster

    _show(local_cluster.status(), as_json)


@app.command()
def down(as_json: JsonOption = False) -> None:
    """Stop whatever runs on the local cluster, and end it."""
    from bireme import local_cluster

    was_up, stopped = local_cluster.down()
    if as_json:
        print_json({"running": False, "stopped": stopped})
        return
    if stopped:
        print(f"Stopped {', '.join(stopped)}.")
    print("The local cluster is down." if was_up else "The local cluster was not up.")
