"""`bireme bisect` and `bireme resume`."""

from collections.abc import Iterable, Iterator
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bireme.commands.common import (
    AddressOption,
    DetachOption,
    IdArgument,
    JsonOption,
    SetOption,
    print_json,
)
from bireme.keywords import TYPES, with_keywords
from bireme_bisect.bisection.options import OPTIONS, RESUME_OPTIONS
from bireme_jobs.errors import InputError
from bireme_jobs.options import JOB, PANELS, Option

if TYPE_CHECKING:
    from bireme_bisect.bisection.result import BisectResult


def _flags(options: Iterable[Option]) -> Iterator[Parameter]:
    for option in sorted(options, key=lambda option: PANELS.index(option.panel)):
        kind = TYPES.get(option.kind, str)
        info = typer.Option(
            None if option.several else option.default,
            f"{option.long}/{option.negation}" if option.negation else option.long,
            *([option.short] if option.short else []),
            help=option.help + (" Repeatable." if option.several else ""),
            metavar=option.metavar,
            rich_help_panel=option.panel,
            show_default=False,
        )
        kind = list[str] if option.several else kind
        yield Parameter(option.name, Parameter.KEYWORD_ONLY, default=info, annotation=kind | None)


_JOB = Option("job", None, "text", JOB, "A job file, in place of a command.", "JOB")
_CHANGED = "Continue although the virtualenv, the program or a variable has changed."
_ACCEPT = Option("accept_environment", False, "switch", JOB, _CHANGED)


@with_keywords(_flags([_JOB, *OPTIONS.values()]))
def bisect(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="A command to run in each commit."),
    ] = None,
    overrides: SetOption = None,
    address: AddressOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Find the commit, or the value, at which a job began to fail or a metric moved.

    Example: bireme bisect --good v1.4 --bad main -- pytest tests/test_ps.py
    """
    from bireme import bisecting
    from bireme.views.terminal.bisect_progress import showing_progress

    with showing_progress() as progress:
        result = bisecting.bisect(
            command=command or (),
            set=overrides or (),
            address=address,
            detach=detach,
            progress=progress,
            **options,
        )
    _end(result, as_json)


@with_keywords(_flags([*RESUME_OPTIONS, _ACCEPT]))
def resume(
    identity: IdArgument,
    detach: DetachOption = False,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Continue a bisect or sweep that was stopped or killed, or that reached its limit."""
    from bireme_launcher.store.entry import Entry

    if Entry.find(identity).kind == "sweep":
        from bireme.commands.sweep import resume_sweep

        for option in (*RESUME_OPTIONS, _ACCEPT):
            if option.name != "jobs" and options[option.name] != option.default:
                message = f"{option.flag} is for a bisect, and {identity} is a sweep."
                raise InputError(message, "Leave it out.")
        resume_sweep(identity, options["jobs"], detach, as_json)
        return

    from bireme import bisecting
    from bireme.views.terminal.bisect_progress import showing_progress

    with showing_progress() as progress:
        result = bisecting.resume_bisect(identity, detach=detach, progress=progress, **options)
    _end(result, as_json)


def _end(result: "BisectResult", as_json: bool) -> None:
    from bireme.views.terminal.bisect import show_bisect
    from bireme.views.terminal.text import console

    show_bisect(console(stderr=as_json), result)
    if as_json:
        print_json(result)
    if result.state == "stopped":
        raise typer.Exit(130)
    if result.finished and result.outcome != "found":
        raise typer.Exit(1)
