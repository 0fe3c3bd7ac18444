"""`bireme bisect` and `bireme resume`."""

import dataclasses
from collections.abc import Sequence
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
from bireme.commands.flags import flags, settle
from bireme.keywords import with_keywords
from bireme_bisect.bisection.options import OPTIONS, RESUME_OPTIONS
from bireme_jobs.errors import InputError
from bireme_jobs.options import JOB, Option

if TYPE_CHECKING:
    from bireme_bisect.bisection.result import BisectResult


_JOB = Option("job", None, "text", JOB, "A job file, in place of a command.", "JOB")
_CHANGED = "Continue although the virtualenv, the program or a variable has changed."
_ACCEPT = Option("accept_environment", False, "switch", JOB, _CHANGED)


@with_keywords(flags([_JOB, *OPTIONS.values()]))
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

    warnings = settle(options, [_JOB, *OPTIONS.values()])
    with showing_progress() as progress:
        result = bisecting.bisect(
            command=command or (),
            set=overrides or (),
            address=address,
            detach=detach,
            progress=progress,
            **options,
        )
    _end(result, as_json, warnings)


@with_keywords(flags([*RESUME_OPTIONS, _ACCEPT]))
def resume(
    identity: IdArgument,
    detach: DetachOption = False,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Continue a run that failed or was stopped, or an unfinished bisect or sweep."""
    from bireme_launcher.store.entry import Entry

    warnings = settle(options, RESUME_OPTIONS)
    entry = Entry.find(identity)
    for option in (*RESUME_OPTIONS, _ACCEPT) if entry.kind != "bisect" else ():
        shared = (option.name, entry.kind) == ("jobs", "sweep")
        if not shared and options[option.name] != option.default:
            message = f"{option.flag} is for a bisect, and {identity} is a {entry.kind}."
            raise InputError(message, "Leave it out.")
    if entry.kind == "run":
        from bireme.commands.run import resume_run

        resume_run(entry, detach, as_json)
        return
    if entry.kind == "sweep":
        from bireme.commands.sweep import resume_sweep

        resume_sweep(identity, options["jobs"], detach, as_json)
        return

    from bireme import bisecting
    from bireme.views.terminal.bisect_progress import showing_progress

    with showing_progress() as progress:
        result = bisecting.resume_bisect(identity, detach=detach, progress=progress, **options)
    _end(result, as_json, warnings)


def _end(result: "BisectResult", as_json: bool, warnings: Sequence[str]) -> None:
    from bireme.views.terminal.bisect import show_bisect
    from bireme.views.terminal.text import console

    result = dataclasses.replace(result, warnings=(*warnings, *result.warnings))
    show_bisect(console(stderr=as_json), result)
    if as_json:
        print_json(result)
    if result.state == "stopped":
        raise typer.Exit(130)
    if result.finished and result.outcome != "found":
        raise typer.Exit(1)
