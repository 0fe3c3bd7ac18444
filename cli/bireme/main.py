"""The `bireme` command: its subcommands, and the one place where errors become messages."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from bireme.commands.common import print_json
from bireme.views.terminal.text import discard, printable
from bireme_jobs.errors import BiremeError, InternalError

# By panel: each command's module in `bireme.commands`, and its function there.
_PANELS = {
    "Jobs": "jobfile.init jobfile.validate run.run jobfile.schema",
    "Finding a cause": "diagnose.diagnose bisect.bisect sweep.sweep bisect.resume report.report",
    "What is stored": "stored.list_ stored.status stored.logs stored.stacks stored.stop stored.rm",
    "This machine": "doctor.doctor",
}


def _make_app(wanted: str | None) -> typer.Typer:
    """If `wanted` is a command, the others are left out: building them all slows every start."""
    app = typer.Typer(
        name="bireme",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    commands = {
        function.rstrip("_"): (panel, module, function)
        for panel, names in _PANELS.items()
        for module, function in (name.split(".") for name in names.split())
    }
    for name, (panel, module, function) in commands.items():
        if name == wanted or wanted not in commands:
            names = vars(import_module(f"bireme.commands.{module}"))
            app.command(name, cls=names.get("Parser"), rich_help_panel=panel)(names[function])
    if wanted not in commands:
        from bireme.commands import cluster

        app.add_typer(cluster.app, name="cluster", rich_help_panel="This machine")
    return app


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"bireme {version('bireme')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Launch trainer/pserver jobs on Ray, name the root cause of a failure, and bisect it."""


app = _make_app(next(iter(sys.argv[1:]), None) if sys.argv[0].endswith("/bireme") else None)


def _fail(message: str, hint: str | None, code: int) -> NoReturn:
    words = sys.argv[1:]
    try:
        if "--json" in (words[: words.index("--")] if "--" in words else words):
            print_json({"error": {"message": message, "hint": hint}})
        sys.stdout.flush()
    except OSError:  # the trouble is standard output's own
        discard(sys.stdout)
    print(printable(f"error: {message}" + (f"\n{hint}" if hint else "")), file=sys.stderr)
    sys.exit(code)


def main() -> None:
    # Imports make many objects and no garbage, and the collector's passes over them are a tenth
    # of a short command's time, as it goes and again at its exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # logs hold any bytes, and locales differ
            stream.reconfigure(errors="replace")
    try:
        code = app(prog_name="bireme", standalone_mode=False, args=sys.argv[1:] or ["--help"])
        sys.stdout.flush()
    except BiremeError as error:
        _fail(error.message, error.hint, error.exit_code)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            discard(sys.stdout)
            sys.exit(1)
        _fail(f"{error.filename or 'input or output'}: {error.strerror or error}.", None, 3)
    except Exception as error:
        # Click's usage errors have no public class that holds across typer's versions.
        if not hasattr(error, "format_message"):
            bug = InternalError.of(error)
            _fail(bug.message, bug.hint, bug.exit_code)
        command = getattr(getattr(error, "ctx", None), "command_path", "bireme")
        _fail(error.format_message(), f"See `{command} --help`.", 2)
    sys.exit(code if isinstance(code, int) else 0)
