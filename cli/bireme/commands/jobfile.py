"""The commands that deal with a job file and run nothing."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bireme.commands.common import JobArgument, JsonOption, SetOption, print_json
from bireme.views.terminal.text import printable


def validate(job: JobArgument, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Check a job file, with no cluster. --json shows the job as it was understood."""
    from bireme_jobs.jobfile.document import to_document
    from bireme_jobs.jobfile.loader import load

    spec = load(job, overrides or ())
    if as_json:
        print_json({"valid": True, "job": to_document(spec)})
        return
    roles = ", ".join(f"{name} x{role.replicas}" for name, role in spec.roles.items())
    print(printable(f"{job} is valid: {roles}"))


def init(
    folder: Annotated[str, typer.Argument(metavar="[DIR]", help="Created if missing.")] = ".",
    as_json: JsonOption = False,
) -> None:
    """Write a small trainer/pserver job that runs as it is."""
    from bireme_jobs.jobfile.starter import write

    paths = write(Path(folder))
    if as_json:
        print_json({"job": paths[0].absolute(), "files": [path.absolute() for path in paths]})
        return
    print(printable(f"Wrote {' and '.join(map(str, paths))}."))
    print(printable(f"Next: bireme run {shlex.quote(str(paths[0]))}"))


def schema(as_json: JsonOption = False) -> None:
    """Print the job file's JSON Schema, for editors."""
    from bireme_jobs.jobfile.schema import json_schema

    # The schema is one JSON object with or without the flag.
    print_json(json_schema())
