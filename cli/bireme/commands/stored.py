"""The commands for what is stored: `list`, `status`, `logs`, `stacks`, `stop` and `rm`."""

import contextlib
import functools
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from bireme.commands.common import IdArgument, JsonOption, print_json
from bireme.views.terminal.text import console, printable, table
from bireme_jobs.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from bireme.stored import Result

_WATCH_SECONDS = 1.0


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
    from bireme_launcher.result import RunResult

    if as_json:
        print_json(result)
        return
    _draw(result, console())
    if isinstance(result, RunResult):
        print(printable(f"Its files are in {result.folder}"))


def _draw(result: "Result", screen: "Console", room: int | None = None) -> None:
    from bireme_bisect.sweep.result import SweepResult
    from bireme_launcher.result import RunResult

    if isinstance(result, RunResult):
        from bireme.views.terminal.run import show_run

        show_run(screen, result, room=room)
    elif isinstance(result, SweepResult):
        from bireme.views.terminal.sweep import show_sweep

        show_sweep(screen, result)
    else:
        from bireme.views.terminal.bisect import show_bisect

        show_bisect(screen, result)


def status(
    identity: IdArgument = "last",
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it on screen until it ends.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the status of a run, bisect or sweep."""
    from bireme import stored

    _show(_watch(identity, as_json) if watch else stored.status(identity), as_json)


def _watch(identity: str, as_json: bool) -> "Result":
    from bireme import stored
    from bireme.views.terminal.watch import watching
    from bireme_launcher.result import RunResult
    from bireme_launcher.store.entry import Entry

    entry = Entry.find(identity)
    view = contextlib.nullcontext() if as_json else watching(console())
    with stored.following(entry) as refresh, view as update:
        going = stored.patiently(refresh, _say)
        while going():
            if update and not (result := stored.read(entry, True)).finished:
                stage: object = result.state
                if isinstance(result, RunResult):
                    stage = (stage, result.restarts, any(r.started for r in result.replicas))
                update(stage, functools.partial(_draw, result))
            time.sleep(_WATCH_SECONDS)
    return stored.read(entry, False)


def _say(text: str) -> None:
    print(printable(f"bireme: {text}"), file=sys.stderr, flush=True)


def stacks(
    identity: IdArgument = "last",
    who: Annotated[
        str | None, typer.Argument(metavar="[ROLE[.INDEX]]", help="One role or replica.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the Python stacks of a running job's replicas. The job goes on."""
    from bireme import inspecting
    from bireme.views.terminal.stacks import show_stacks

    found = inspecting.stacks(identity, who)
    if as_json:
        print_json(found)
    else:
        show_stacks(console(), found)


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
    tail: Annotated[
        int | None,
        typer.Option("--tail", "-n", metavar="N", min=0, help="Only each log's last N lines."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a run's logs. Run N of a bisect or sweep has the ID `ID.N`."""
    from bireme.stored import following, patiently
    from bireme.views.terminal.logs import Printer, check_choice, find_logs, latest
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
    printer = Printer(marked=not (who and who.rpartition(".")[2].isdecimal()), tail=tail)
    with following(entry) as refresh:
        going = patiently(refresh, _say) if follow else refresh
        while True:
            more = going() and follow
            found = find_logs(entry, who, attempt)
            if not as_json:
                printer.show(found, last=not more)
            if not more:
                break
            time.sleep(0.1)
    if as_json:
        listed = [{**vars(log), "tail": log.tail(tail)} for log in latest(found)]
        print_json({"id": entry.id, "logs": listed})
