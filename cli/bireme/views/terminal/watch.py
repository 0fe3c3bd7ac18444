"""Keeping a result in view while it changes."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from bireme.views.terminal.run import ROWS

# Prints the result as it stands, with at most so many rows in a table.
Draw = Callable[[Console, int], None]
# Takes what marks the result's stage, such as its state, and how to draw it.
Update = Callable[[object, Draw], None]

# Into a file, a result whose stage has not changed is printed this often.
_SECONDS = 60.0
# The lines that a run has around its table.
_AROUND = 10
_LAST_LINES = 2


def watching(console: Console) -> contextlib.AbstractContextManager[Update]:
    lively = console.file.isatty() and console.is_interactive
    return _in_place(console) if lively else contextlib.nullcontext(_Sparing(console).update)


@contextlib.contextmanager
def _in_place(console: Console) -> Iterator[Update]:
    def update(stage: object, draw: Draw) -> None:
        drawn = Console(force_terminal=True, markup=False, emoji=False, highlight=False)
        drawn.soft_wrap = True
        with drawn.capture() as capture:
            draw(drawn, max(console.height - _AROUND, 4))
        lines = list(Text.from_ansi(capture.get().rstrip()).split())
        if len(lines) >= console.height > 2 * _LAST_LINES:  # the headline comes last
            lines[console.height - _LAST_LINES - 2 : -_LAST_LINES] = [Text("…")]
        live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)

    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty()
    ) as live:
        yield update


class _Sparing:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._stage: object = None
        self._due = 0.0

    def update(self, stage: object, draw: Draw) -> None:
        if stage != self._stage or time.monotonic() >= self._due:
            self._stage, self._due = stage, time.monotonic() + _SECONDS
            with self._console.capture() as capture:
                draw(self._console, ROWS)
            # Not through the console, which would go on for hours after its reader had left.
            print(capture.get(), flush=True)
