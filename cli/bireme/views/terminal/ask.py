"""Showing a run to the person, and taking their verdict from standard input."""

import os
import select
import termios
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from bireme.views.terminal.text import console, duration, print_row, printable
from bireme_bisect.bisection.asking import Question, Word
from bireme_launcher.store import files, runs
from bireme_launcher.store.entry import Entry

_LINES, _BYTES, _REPLICAS = 20, 16 << 10, 4
_WORDS: dict[str, Word] = {
    **dict.fromkeys(("g", "good", "pass", "fixed"), "good"),
    **dict.fromkeys(("b", "bad", "fail", "broken"), "bad"),
    **dict.fromkeys(("s", "skip"), "skip"),
}


def ask(question: Question, stopping: Callable[[], bool]) -> Word | None:
    out = console(stderr=True)
    _show(out, question)
    if os.isatty(0):
        # What was typed while the job ran is no verdict on it.
        termios.tcflush(0, termios.TCIFLUSH)
    while True:
        out.print("Is it good or bad? (g)ood, (b)ad, (s)kip, (q)uit: ", end="", style="bold")
        line = _read_line(stopping)
        if line is None or not os.isatty(0):
            out.print(printable(line or ""))
        if line is None or line in ("q", "quit"):
            return None
        if line in _WORDS:
            return _WORDS[line]


def _show(out: Console, question: Question) -> None:
    trial, result = question.trial, runs.read_result(Entry.find(question.run))
    out.print(printable(f"\nRun {question.run} of {question.title}"), style="bold")
    blamed = result.failure and result.failure.log
    for replica in sorted(result.replicas, key=lambda r: r.log != blamed)[:_REPLICAS]:
        print_row(out, replica.name, _tail(replica.log))
    ending = f"failed: {trial.description}" if trial.state == "failed" else "succeeded"
    print_row(out, "Ended", [f"{ending} ({duration(trial.ended - trial.started)})"])
    print_row(
        out,
        "Metrics",
        [
            f"{name} {value:.6g}"
            for name, value in result.metrics.items()
            if name not in ("duration", "peak_memory")
        ],
    )
    output = Path(result.folder, "output")
    print_row(out, "Output", [str(output)] if any(output.glob("*")) else [])
    print_row(out, "Logs", [f"bireme logs {question.run}"])


def _tail(log: str) -> list[str]:
    text = files.tail(log, _BYTES)
    # Of a line that a progress bar has redrawn, the last drawing.
    return [
        line.rstrip().rpartition("\r")[2][:500]
        for line in text.rstrip().split("\n")[-_LINES:]
        if line.strip()
    ]


def _read_line(stopping: Callable[[], bool]) -> str | None:
    """A byte at a time, since a buffer would hide the next answers from `select`."""
    line = b""
    while not stopping():
        if select.select([0], [], [], 0.2)[0]:
            byte = os.read(0, 1)
            if not (byte or line):
                break
            if byte in (b"", b"\n"):
                return line.decode(errors="replace").strip().lower()
            line += byte
    return None
