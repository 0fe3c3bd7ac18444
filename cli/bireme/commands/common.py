"""Options and output that the commands share."""

import json
import sys
from typing import Annotated

import typer
from typer.core import TyperArgument, TyperOption

from bireme_jobs.plain import to_plain

# Typer shows a Python type, such as <bool> or <list[str]>, beside every switch and argument, its
# own --help too, and has no setting for that. Each value of ours is named by its `metavar`.
for _parameter in (TyperArgument, TyperOption):
    _parameter.display_type = lambda self, ctx: ""  # type: ignore[method-assign]

JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")
]
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="The job file.")]
IdArgument = Annotated[str, typer.Argument(metavar="ID", help="Any unique prefix, or `last`.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a key of the job, such as env.BATCH=128."),
]
AddressOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="An existing Ray cluster, such as http://HEAD:8265. Default: RAY_ADDRESS, "
        "else the local cluster.",
    ),
]
DetachOption = Annotated[
    bool, typer.Option("--detach", "-d", help="Return at once, and run in the background.")
]


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(to_plain(value), indent=2, allow_nan=False) + "\n")
