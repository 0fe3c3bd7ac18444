"""A sweep's progress and its table."""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bireme.views.terminal.text import duration, printable, size, table
from bireme_bisect.sweep.result import Cell, SweepProgress, SweepResult
from bireme_jobs.failures.model import Failure
from bireme_jobs.wording import counted, shorten

if TYPE_CHECKING:
    from rich.console import Console

_ROWS = 200
_METRICS = 6
_FINDINGS = 26
_BUILT_IN = ("duration", "peak_memory")


def show_progress(progress: SweepProgress) -> None:
    if run := progress.run:
        state = {"succeeded": "pass", "failed": "fail"}.get(run.state, run.state.replace("_", " "))
        cell = " ".join(f"{key}={shorten(value)}" for key, value in progress.set.items())
        count = f"{progress.runs}/{progress.planned}".rjust(2 * len(str(progress.planned)) + 1)
        line = f"{count}  {run.id}  {cell}  {state}  {duration(run.ended - run.started)}"
        line += f"  {first_line(run.failure, 80)}" if run.failure else ""
    elif progress.waiting_for:
        line = f"Waiting for {progress.waiting_for}"
    else:
        line = f"Sweep {progress.id}: {counted(progress.planned - progress.runs, 'run')} to make"
    # A reader that has gone away must not end hours of work.
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def show_sweep(console: "Console", result: SweepResult) -> None:
    if result.runs or result.finished:
        cells = chosen_cells(result, _ROWS)
        heads, rows = cell_table(result, cells, _METRICS)
        console.print(printable(table(heads, rows)))
        if hidden := len(result.cells) - len(cells):
            console.print(f"and {hidden:,} more; --json has all")
        console.print()
    for finding in result.findings[:_FINDINGS]:
        failure = finding.failure
        at = f" (at {failure.location})" if failure.location else ""
        console.print(printable(f"{finding.label}  {first_line(failure)}{at}"), style="bold red")
        console.print(printable(f"   {finding.conclusion}"), style="bold")
        console.print(f"   {failure.signature}; see `bireme status {finding.example}`", style="dim")
    if hidden := len(result.findings[_FINDINGS:]):
        console.print(f"and {counted(hidden, 'rarer failure')}; --json has all")
    for reason, count in not_run(result).items():
        console.print(printable(f"Not run, {counted(count, 'cell')}: {reason}"), style="yellow")
    for warning in result.warnings:
        console.print(printable(f"warning: {warning}"), style="yellow")
    console.print(printable(f"Sweep {result.id} of {result.name} {state_text(result)}."))
    if not result.finished:
        watch = f"`bireme status {result.id}` shows it; `bireme stop {result.id}` ends it."
        console.print(watch, style="cyan")
    elif after := " ".join(filter(None, [result.message, result.hint])):
        console.print(printable(after), style="cyan")


def state_text(result: SweepResult) -> str:
    """What follows the sweep's name in a sentence."""
    failed = f"{result.failures:,} failed" if result.failures else "none failed"
    if result.cluster_faults:
        failed += f", {result.cluster_faults:,} lost to the cluster and not counted"
    if result.state == "finished":
        return f"made {counted(result.runs, 'run')} in {duration(result.seconds)}: {failed}"
    verb = {"stopped": "was stopped", "failed": "broke off"}.get(result.state, f"is {result.state}")
    waiting = f"; waiting for {result.waiting_for}" if result.waiting_for else ""
    return f"{verb}, with {result.runs:,} of {result.planned:,} runs made: {failed}{waiting}"


def first_line(failure: Failure, most: int = 300) -> str:
    return shorten(printable(failure.message).strip().partition("\n")[0], most)


def not_run(result: SweepResult) -> dict[str, int]:
    """The first few reasons, each with its number of cells."""
    reasons: dict[str, int] = {}
    for cell in result.cells:
        if cell.not_run and (cell.not_run in reasons or len(reasons) < 10):
            reasons[cell.not_run] = reasons.get(cell.not_run, 0) + 1
    return reasons


def chosen_cells(result: SweepResult, most: int) -> list[Cell]:
    """In the grid's order. Where there are too many, the rarer kind of cell is not what goes."""
    failing = [n for n, cell in enumerate(result.cells) if cell.failures]
    others = [n for n, cell in enumerate(result.cells) if not cell.failures]
    failing = failing[: max(most // 2, most - len(others))]
    return [result.cells[n] for n in sorted([*failing, *others[: most - len(failing)]])]


def metric_names(result: SweepResult) -> list[str]:
    """The job's own come first."""
    names = dict.fromkeys(name for cell in result.cells for name in cell.metrics)
    return sorted(names, key=_BUILT_IN.__contains__)


def cell_table(
    result: SweepResult, cells: Sequence[Cell], most_metrics: int
) -> tuple[list[str], list[list[str]]]:
    labels = {finding.failure.signature: finding.label for finding in result.findings}
    metrics = metric_names(result)[:most_metrics]
    rows = []
    for cell in cells:
        several = len(cell.signatures) > 1
        which = [labels[s] + (f" x{n}" if several else "") for s, n in cell.signatures.items()]
        rows.append(
            [
                *(shorten(value, 60) for value in cell.set.values()),
                failed_text(cell),
                ", ".join(which[:4]) + (", ..." if len(which) > 4 else ""),
                *(_measured(cell, name) for name in metrics),
            ]
        )
    return [*result.over, "failed", "failure", *(shorten(name, 40) for name in metrics)], rows


def failed_text(cell: Cell) -> str:
    return f"{cell.failures}/{cell.runs}" if cell.runs else "not run" if cell.not_run else "-"


def _measured(cell: Cell, name: str) -> str:
    if name not in cell.metrics:
        return ""
    spread = cell.deviations.get(name)
    own = spread and name not in _BUILT_IN
    return metric_text(name, cell.metrics[name]) + (f" ±{spread:.2g}" if own else "")


def metric_text(name: str, value: float) -> str:
    if not math.isfinite(value):
        return str(value)
    if name == "duration":
        return f"{value:.2f}s" if value < 10 else duration(value)
    if name == "peak_memory":
        return size(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
