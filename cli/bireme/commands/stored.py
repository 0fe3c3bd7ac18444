"""The commands for what is stored: `list`, `status`, `logs`, `stop` and `rm`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from bireme.commands.common import IdArgument, JsonOption, print_json
from bireme.views.terminal.text import console, printable, table
from bireme_jobs.errors import InputError

if TYPE_CHECKING:
    from bireme.stored import Result


def list_(
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", min=1, help="Show this many.")
    ] = 20,
    everything: Annotated[bool, typer.Option("--all", "-a", help="Show all.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List runs, bisects and sweeps, the newest first."""
    from bireme.stored import list_stored

    def warn(error: InputError) -> None:
        print(printable(f"warning: {error}"), file=sys.stderr)

    found = list_stored(None if everything else limit + 1, on_error=warn)
    shown = found if everything else found[:limit]
    if as_json:
        print_json({"runs": shown, "more": len(found) > len(shown)})
        return
    rows = [
        (
            r.id,
            r.kind,
            r.name,
            time.strftime("%F %R", time.localtime(r.created)),
            r.state,
            r.headline[:80],
        )
        for r in shown
    ]
    heads = ("ID", "kind", "name", "started", "state", "")
    print(printable(table(heads, rows)) if rows else "Nothing is stored yet.")
    if len(found) > len(shown):
        print("There are more; --all shows them.")


def _show(result: "Result", as_json: bool) -> None:
    from bireme_bisect.sweep.result import SweepResult
    from bireme_launcher.result import RunResult

    if as_json:
        print_json(result)
    elif isinstance(result, RunResult):
        from bireme.views.terminal.run import show_run

        show_run(console(), result)
        print(printable(f"Its files are in {result.folder}"))
    elif isinstance(result, SweepResult):
        from bireme.views.terminal.sweep import show_sweep

        show_sweep(console(), result)
    else:
        from bireme.views.terminal.bisect import show_bisect

        show_bisect(console(), result)


def status(identity: IdArgument = "last", as_json: JsonOption = False) -> None:
    """Show the status of a run, bisect or sweep."""
    from bireme import stored

    _show(stored.status(identity), as_json)


def stop(identity: IdArgument, as_json: JsonOption = False) -> None:
    """Stop a run, bisect or sweep, and free its resources."""
    from bireme import stored

    _show(stored.stop(identity), as_json)


def rm(
    identities: Annotated[list[str], typer.Argument(metavar="ID...", help="Unique prefixes.")],
    force: Annotated[bool, typer.Option("--force", "-f", help="Stop it first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete runs, bisects or sweeps, with their logs and output."""
    from bireme import stored
    from bireme_launcher.store.entry import Entry

    # All are looked up first: a mistyped one then deletes nothing, and `last` means one thing.
    ids = dict.fromkeys(Entry.find(identity).id for identity in identities)
    deleted = [stored.delete(identity, force=force) for identity in ids]
    if as_json:
        print_json({"deleted": deleted})
    else:
        print(f"Deleted {', '.join(deleted)}.")


def logs(
    identity: IdArgument = "last",
    who: Annotated[
        str | None,
        typer.Argument(metavar="[ROLE[.INDEX]]", help="One role or replica, or `setup`."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")
    ] = False,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", help="An earlier attempt, counted from 0.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a run's logs. Run N of a bisect or sweep has the ID `ID.N`."""
    from bireme.stored import following
    from bireme.views.terminal.logs import Printer, check_choice, find_logs
    from bireme_launcher.store.entry import Entry
    from bireme_launcher.store.runs import read_job

    entry = Entry.find(identity)
    if entry.kind != "run":
        raise InputError(
            f"{entry.id} is a {entry.kind}, and each of its runs has logs of its own.",
            f"Try: bireme logs {entry.id}.1",
        )
    if who and (job := read_job(entry)):
        check_choice(job, who)
    printer = Printer(marked=not (who and who.rpartition(".")[2].isdecimal()))
    with following(entry) as going:
        while True:
            more = going() and follow
            found = find_logs(entry, who, attempt)
            if not as_json:
                printer.show(found, last=not more)
            if not more:
                break
            time.sleep(0.1)
    if as_json:
        print_json({"id": entry.id, "logs": [{**vars(log), "tail": log.tail()} for log in found]})
