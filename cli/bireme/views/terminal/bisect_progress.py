"""A bisect as it runs, on standard error: a line for each run, and on a terminal a live one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from bireme.views.terminal.bisect import level, question, state_line
from bireme.views.terminal.text import console, duration, printable
from bireme_bisect.bisection.result import BisectResult, Run

_STYLES = {"pass": "green", "fail": "red", "value": "", "other": "yellow", "untestable": "yellow"}


class _View:
    def __init__(self, out: Console) -> None:
        self._out = out
        self._result: BisectResult | None = None
        self._shown: set[str] = set()
        self._since = time.monotonic()
        self._live = Live(
            self, console=out, transient=True, redirect_stdout=False, redirect_stderr=False
        )

    def update(self, result: BisectResult) -> None:
        # A reader that has gone away must not end hours of work.
        with suppress(OSError):
            self._update(result)

    def _update(self, result: BisectResult) -> None:
        old_ends = self._result.old_ends if self._result else ()
        first, self._result, self._since = self._result is None, result, time.monotonic()
        runs = (*result.set_aside, *result.history, *result.narrowing_runs)
        if first:
            # Runs from before a resumption were shown then.
            self._shown = {run.id for run in runs}
            earlier = f", after {result.runs} runs" if result.runs else ""
            self._out.print(printable(f"Bisect {result.id}: {question(result)}{earlier}"))
            for warning in result.warnings:
                self._out.print(printable(f"warning: {warning}"), style="yellow")
            # It would draw over the questions.
            if self._out.is_interactive and not result.asked:
                self._live.start()
        elif result.old_ends != old_ends:
            self._out.print(printable(f"Going further back: {question(result)}"))
        for run in (run for run in runs if run.id not in self._shown):
            if run in result.narrowing_runs[:1] and result.repo:
                self._out.print(f"Narrowing {', '.join(map(result.named, result.culprits))}")
            last = run is runs[-1] and not result.finished and not run.reverted
            self._out.print(self._line(result, run, last and not self._out.is_interactive))
            self._shown.add(run.id)
        if result.waiting_for:
            self._out.print(printable(f"Waiting for {result.waiting_for}"), style="dim")

    def _line(self, result: BisectResult, run: Run, with_state: bool) -> Text:
        verdict = run.verdict if run.verdict != "value" else level(result, run.value or 0.0)
        verdict = "check" if run in result.set_aside else "cut" if run.cut_short else verdict
        line = Text.assemble(
            (f"{run.id.partition('.')[2]:>4}  ", "dim"),
            printable(run.at if run in result.narrowing_runs else result.short(run.at))
            + (" reverted  " if run.reverted else "  "),
            (f"{verdict:<5}", _STYLES[run.verdict]),
            (f"  {duration(run.seconds)}", "dim"),
        )
        if run.verdict not in ("pass", "value"):
            line.append("  " + printable(run.description)[:80])
        if with_state:
            line.append(f"  [{printable(state_line(result))}]", "dim")
        return line

    def __rich__(self) -> Text:
        result = self._result
        if result is None or result.finished:
            return Text()
        running = ", ".join(
            result.running if result.culprits else map(result.short, result.running)
        )
        waited = duration(time.monotonic() - self._since)
        return Text.assemble(
            (printable(state_line(result)), "bold"),
            (printable(f"\nrunning {running} ({waited})"), "dim"),
        )

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()


@contextmanager
def showing_progress() -> Iterator[Callable[[BisectResult], None]]:
    view = _View(console(stderr=True))
    try:
        yield view.update
    finally:
        view.close()
