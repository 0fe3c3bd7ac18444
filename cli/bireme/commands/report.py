"""`bireme report`."""

import sys
from typing import Annotated

import typer

from bireme.commands.common import IdArgument, JsonOption, print_json
from bireme.views.terminal.text import printable
from bireme_jobs.errors import InputError


def report(
    identity: IdArgument = "last",
    html: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write one page with charts; - is standard output."),
    ] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown for a bug report. The default.")
    ] = False,
    git_log: Annotated[
        bool, typer.Option("--git-log", help="Print a bisect for `git bisect replay`.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write up a run, bisect or sweep, to paste into a bug report or to send as a page."""
    from bireme import reporting

    if git_log:
        others = {"--html": html is not None, "--markdown": markdown, "--json": as_json}
        if other := next((flag for flag, given in others.items() if given), None):
            raise InputError(f"--git-log and {other} do not go together.", "Leave one out.")
        sys.stdout.buffer.write(reporting.git_log(identity).encode())
        return
    if html is not None and markdown:
        raise InputError("--html and --markdown do not go together.", "Leave one out.")
    if html == "-" and as_json:
        raise InputError("--html - and --json both need standard output.", "Name a file.")
    if html == "-":
        sys.stdout.buffer.write(reporting.page(identity).encode())
        return
    result = reporting.report(identity, html=html)
    if as_json:
        print_json(result)
    elif html is None:
        # Whatever the locale is, a forge reads UTF-8.
        sys.stdout.buffer.write(result.markdown.encode())
    else:
        print(printable(f"Wrote {html}."), file=sys.stderr)
