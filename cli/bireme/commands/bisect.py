"""`bireme bisect` and `bireme resume`."""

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

if TYPE_CHECKING:
    from bireme_bisect.bisection.result import BisectResult

_RANGE = "Range"
_JOB = "What to run"
_VERDICT = "What counts"
_COST = "Cost"


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


Confidence = Annotated[
    float | None, _option(_COST, "Stop when this sure. Default: 0.95.", metavar="P")
]
MaxRuns = Annotated[
    int | None, _option(_COST, "Stop after this many runs in all. Default: 2000.", metavar="N")
]
MaxTime = Annotated[
    str | None, _option(_COST, "Stop after this long in all, such as 8h.", metavar="T")
]
Jobs = Annotated[
    int | None, _option(_COST, "Runs at a time. Default: 1.", "--jobs", "-j", metavar="N")
]


def bisect(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="A command to run in each commit."),
    ] = None,
    good: Annotated[
        list[str] | None, _option(_RANGE, "A commit that works. Repeats.", metavar="REV")
    ] = None,
    bad: Annotated[str | None, _option(_RANGE, "A later one that fails.", metavar="REV")] = None,
    broken: Annotated[
        str | None, _option(_RANGE, "To find a fix: a commit that fails.", metavar="REV")
    ] = None,
    fixed: Annotated[str | None, _option(_RANGE, "A later one that works.", metavar="REV")] = None,
    over: Annotated[
        str | None,
        _option(
            _RANGE,
            "Search a job key's values, LOW..HIGH or V1,V2,...; the first is good.",
            metavar="KEY=VALUES",
        ),
    ] = None,
    repo: Annotated[
        str | None,
        _option(_RANGE, "Default: the one you are in, else the job's.", metavar="PATH_OR_URL"),
    ] = None,
    first_parent: Annotated[
        bool, _option(_RANGE, "Follow only the first parent of merges.", "--first-parent")
    ] = False,
    path: Annotated[
        list[str] | None,
        _option(_RANGE, "Only commits that touch this. Repeats.", "--path", metavar="PATHSPEC"),
    ] = None,
    skip: Annotated[
        list[str] | None, _option(_RANGE, "Never run these. Repeats.", metavar="REV_OR_RANGE")
    ] = None,
    job: Annotated[
        str | None, _option(_JOB, "A job file, in place of a command.", "--job", metavar="JOB")
    ] = None,
    overrides: SetOption = None,
    setup: Annotated[
        str | None, _option(_JOB, "Builds a commit; its failure is a skip.", metavar="CMD")
    ] = None,
    pin: Annotated[
        list[str] | None,
        _option(_JOB, "Give every commit this file or folder as it is now.", metavar="PATH"),
    ] = None,
    timeout: Annotated[
        str | None, _option(_JOB, "A run that takes longer has hung.", metavar="T")
    ] = None,
    cpus: Annotated[float | None, _option(_JOB, "CPUs for the command.", metavar="N")] = None,
    gpus: Annotated[float | None, _option(_JOB, "GPUs for the command.", metavar="N")] = None,
    deterministic: Annotated[
        bool, _option(_VERDICT, "Trust every result.", "--deterministic")
    ] = False,
    trust_failures: Annotated[
        bool,
        _option(_VERDICT, "A pass may be luck, but good commits never fail.", "--trust-failures"),
    ] = False,
    match: Annotated[
        str | None, _option(_VERDICT, "The failure is one whose logs match.", metavar="REGEX")
    ] = None,
    any_failure: Annotated[
        bool, _option(_VERDICT, "Every failure counts, not only the bad end's.", "--any-failure")
    ] = False,
    metric: Annotated[
        str | None, _option(_VERDICT, "Look for a shift in a number.", metavar="NAME[=REGEX]")
    ] = None,
    every_change: Annotated[
        bool, _option(_VERDICT, "Find every change along the range.", "--all")
    ] = False,
    verify_revert: Annotated[
        bool, _option(_VERDICT, "Check that reverting the culprit cures it.", "--verify-revert")
    ] = False,
    confidence: Confidence = None,
    max_runs: MaxRuns = None,
    max_time: MaxTime = None,
    jobs: Jobs = None,
    inputs: Annotated[
        list[str] | None,
        _option(_COST, "Commits that agree in these files share a build.", metavar="GLOB"),
    ] = None,
    incremental: Annotated[
        bool | None,
        _option(_COST, "Build on top of the last build.", "--incremental/--no-incremental"),
    ] = None,
    share_build: Annotated[
        bool, _option(_COST, "Build on one node and copy to the others.", "--share-build")
    ] = False,
    share_nodes: Annotated[
        bool | None,
        _option(
            _COST,
            "Let runs share a node. Default: unless the metric may be a timing.",
            "--share-nodes/--no-share-nodes",
        ),
    ] = None,
    address: AddressOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find the commit, or the value, at which a job began to fail or a metric moved.

    Example: bireme bisect --good v1.4 --bad main -- pytest tests/test_ps.py
    """
    from bireme import bisecting
    from bireme.views.terminal.bisect_progress import showing_progress

    with showing_progress() as progress:
        result = bisecting.bisect(
            job,
            command=command or (),
            good=good or (),
            bad=bad,
            broken=broken,
            fixed=fixed,
            over=over,
            repo=repo,
            first_parent=first_parent,
            path=path or (),
            skip=skip or (),
            pin=pin or (),
            deterministic=deterministic,
            trust_failures=trust_failures,
            match=match,
            any_failure=any_failure,
            metric=metric,
            all=every_change,
            verify_revert=verify_revert,
            confidence=confidence,
            max_runs=max_runs,
            max_time=max_time,
            jobs=jobs,
            share_nodes=share_nodes,
            set=overrides or (),
            setup=setup,
            inputs=inputs or (),
            incremental=incremental,
            share_build=share_build,
            timeout=timeout,
            cpus=cpus,
            gpus=gpus,
            address=address,
            detach=detach,
            progress=progress,
        )
    _end(result, as_json)


def resume(
    identity: IdArgument,
    confidence: Confidence = None,
    max_runs: MaxRuns = None,
    max_time: MaxTime = None,
    jobs: Jobs = None,
    accept_environment: Annotated[
        bool,
        _option(
            _JOB,
            "Go on although the virtualenv, the program or a variable has changed.",
            "--accept-environment",
        ),
    ] = False,
    detach: DetachOption = False,
    as_json: JsonOption = False,
) -> None:
    """Go on with a bisect or sweep that was stopped or killed, or that spent its budget."""
    from bireme import bisecting
    from bireme.commands.sweep import resume_sweep
    from bireme.views.terminal.bisect_progress import showing_progress
    from bireme_launcher.store.entry import Entry

    if Entry.find(identity).kind == "sweep":
        refused = {
            "--confidence": confidence,
            "--max-runs": max_runs,
            "--max-time": max_time,
            "--accept-environment": accept_environment or None,
        }
        resume_sweep(identity, jobs, detach, as_json, refused=refused)
        return

    with showing_progress() as progress:
        result = bisecting.resume_bisect(
            identity,
            confidence=confidence,
            max_runs=max_runs,
            max_time=max_time,
            jobs=jobs,
            accept_environment=accept_environment,
            detach=detach,
            progress=progress,
        )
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
