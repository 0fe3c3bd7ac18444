"""`bireme bisect` and `bireme resume`."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Sequence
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
from bireme.views.terminal.text import printable
from bireme_bisect.bisection.options import OPTIONS, RESUME_OPTIONS
from bireme_jobs.errors import InputError
from bireme_jobs.options import JOB, PANELS, Option

if TYPE_CHECKING:
    from bireme_bisect.bisection.result import BisectResult


def _flags(options: Iterable[Option]) -> Iterator[Parameter]:
    for option in sorted(options, key=lambda option: PANELS.index(option.panel)):
        kind = TYPES.get(option.kind, str)
        info = typer.Option(
            option.default if option.kind == "switch" else None,
            f"{option.long}/{option.negation}" if option.negation else option.long,
            *([option.short] if option.short else []),
            help=option.help + (" Repeatable." if option.several else ""),
            metavar=option.metavar,
            rich_help_panel=option.panel,
            show_default=False,
        )
        # Every value is collected, so that none is dropped unseen.
        kind = kind if option.kind == "switch" else list[kind]  # type: ignore[valid-type]
        yield Parameter(option.name, Parameter.KEYWORD_ONLY, default=info, annotation=kind | None)


def _settle(options: dict[str, Any], declared: Iterable[Option]) -> list[str]:
    """Keep the last value of each flag that takes one, and warn of any other.

    A script may override its own defaults so, which is why this is not refused.
    """
    from bireme_bisect.bisection.validation import one_over
    from bireme_bisect.git.command import without_credentials

    warnings = []
    for option in declared:
        if option.several or option.kind == "switch":
            continue
        values = options[option.name] or [option.default]
        options[option.name] = one_over(values) if option.name == "over" else values[-1]
        if dropped := [str(value) for value in values if value != values[-1]]:
            text = (
                f"{option.flag} takes one value: {values[-1]} is used, not {' or '.join(dropped)}."
            )
            warnings.append(without_credentials(text))
    # Now, since the bisect may take hours.
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    return warnings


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

    warnings = _settle(options, [_JOB, *OPTIONS.values()])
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


@with_keywords(_flags([*RESUME_OPTIONS, _ACCEPT]))
def resume(
    identity: IdArgument,
    detach: DetachOption = False,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Continue a run that failed or was stopped, or an unfinished bisect or sweep."""
    from bireme_launcher.store.entry import Entry

    warnings = _settle(options, RESUME_OPTIONS)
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
