"""`bireme run`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from bireme.commands.common import AddressOption, DetachOption, JsonOption, SetOption, print_json
from bireme.commands.flags import flags, settle
from bireme.keywords import with_keywords
from bireme_bisect.bisection.options import JobFlags
from bireme_jobs.errors import InputError
from bireme_jobs.options import JOB, options_of

if TYPE_CHECKING:
    from bireme_launcher.result import RunResult
    from bireme_launcher.store.entry import Entry

_HELP = {
    "setup": "Runs once on each node, before the replicas.",
    "timeout": "Fail a run that takes longer.",
    "incremental": "With --commit, build on top of the last build.",
}
_OPTIONS = [
    option._replace(help=_HELP.get(name, option.help), panel=JOB)
    for name, option in options_of(JobFlags).items()
]
_AFTER = "bireme.after_dashes"


class Parser(TyperCommand):
    """Keeps apart what follows `--`: typer gives `JOB -- WORD` and `-- JOB WORD` alike."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[JOB]", "[-- WORD...]"]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_AFTER] = args[at + 1 :]
        try:
            return super().parse_args(ctx, args[:at])
        except Exception as error:
            # As in `main`, usage errors have no public class. This one is of an unknown flag.
            if not hasattr(error, "possibilities"):
                raise
            hint = "Flags for your own program go after --. See `bireme run --help`."
            raise InputError(error.format_message(), hint) from None  # type: ignore[attr-defined]


@with_keywords(flags(_OPTIONS))
def run(
    context: typer.Context,
    before: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[JOB] [-- WORD...]",
            help="A job file and arguments for its trainers or, with no file, a command.",
        ),
    ] = None,
    overrides: SetOption = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show each replica's command and variables; start nothing."),
    ] = False,
    detach: DetachOption = False,
    commit: Annotated[
        str | None, typer.Option(metavar="REV", help="Run on that commit, in its own checkout.")
    ] = None,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="The repository of --commit.")
    ] = None,
    address: AddressOption = None,
    wait_for_nodes: Annotated[
        bool,
        typer.Option(
            "--wait-for-nodes",
            help="If the job does not fit, wait for more nodes rather than fail.",
        ),
    ] = False,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Do not print the replicas' output.")
    ] = False,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Run a job, and if it fails, name the root cause.

    With arguments: bireme run job.yaml -- --lr 0.1

    With no file: bireme run --replicas 4 --framework torch -- python train.py
    """
    from bireme import running
    from bireme.commands.run_words import read_words
    from bireme.views.terminal.live import Live
    from bireme.views.terminal.run import plan_text
    from bireme_jobs.jobfile.arguments import left_out

    settle(options, _OPTIONS)
    plain = any(options[name] is not None for name in ("replicas", "framework", "cpus", "gpus"))
    job, command, args = read_words(before or [], context.meta[_AFTER], overrides or (), plain)
    spec = running.asked(job, command, args, overrides or (), options)
    for name in left_out(spec) if args else ():
        hint = 'Write "$@" in its command if it needs them.'
        print(f"note: {name} is a side process, so it gets no arguments. {hint}", file=sys.stderr)
    if dry_run:
        plan = running.plan(spec, address=address, wait_for_nodes=wait_for_nodes)
        if as_json:
            print_json(plan)
        else:
            print(plan_text(spec, plan))
        return
    with Live(stderr=as_json, output=not quiet) as live:
        result = running.launch(spec, address, wait_for_nodes, (commit, repo), detach, live)
    _end(result, as_json)


def resume_run(entry: "Entry", detach: bool, as_json: bool) -> None:
    from bireme import running
    from bireme.views.terminal.live import Live

    with Live(stderr=as_json) as live:
        result = running.resume(entry, detach, live)
    _end(result, as_json)


def _end(result: "RunResult", as_json: bool) -> None:
    from bireme.views.terminal.run import show_run
    from bireme.views.terminal.text import console
    from bireme_launcher.result import error_of

    if as_json:
        print_json(result)
    if not result.finished:
        hints = f"`bireme logs {result.id} -f` follows it, and `bireme stop {result.id}` ends it"
        console(stderr=as_json).print(f"Started {result.id}: {hints}.")
        return
    console(stderr=as_json).print()
    show_run(console(stderr=as_json), result, warnings=False)
    failed = error.exit_code if (error := error_of(result)) else 3 if result.cluster_fault else 1
    raise typer.Exit({"succeeded": 0, "stopped": 130}.get(result.state, failed))
