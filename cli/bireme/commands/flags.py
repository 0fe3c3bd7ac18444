"""Declared options as the flags of a command."""

import sys
from collections.abc import Iterable, Iterator
from inspect import Parameter
from typing import Any

import typer

from bireme.keywords import TYPES
from bireme.views.terminal.text import printable
from bireme_jobs.options import PANELS, Option


def flags(options: Iterable[Option]) -> Iterator[Parameter]:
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


def settle(options: dict[str, Any], declared: Iterable[Option]) -> list[str]:
    """Keep the last value of each flag that takes one, and warn of any other.

    A script may override its own defaults so, which is why this is not refused.
    """
    warnings = []
    for option in declared:
        if option.several or option.kind == "switch":
            continue
        values = options[option.name] or [option.default]
        options[option.name] = values[-1]
        if option.name == "over":
            from bireme_bisect.bisection.validation import one_over

            options[option.name] = one_over(values)
        if dropped := [str(value) for value in values if value != values[-1]]:
            from bireme_bisect.git.command import without_credentials

            text = (
                f"{option.flag} takes one value: {values[-1]} is used, not {' or '.join(dropped)}."
            )
            warnings.append(without_credentials(text))
    # Now, since the work may take hours.
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    return warnings
