"""The terminal, and small pieces of text that several views share.

Commit subjects and log text are data: nothing here reads markup or passes on escape codes.
"""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[@-Z\\-_])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def console(*, stderr: bool = False) -> "Console":
    """Style with `rich.text.Text` or `style=`; strings are printed as they are."""
    from rich.console import Console

    class Lasting(Console):
        def on_broken_pipe(self) -> None:
            # Rich would exit 1, and `bireme run | head` would lie about the job.
            discard(self.file)

    return Lasting(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_row(console: "Console", label: str, lines: Sequence[str], style: str = "") -> None:
    """The label stands before the first line."""
    from rich.text import Text

    for line in lines:
        console.print(Text.assemble((f"  {label:<13}", "dim"), (printable(line), style)))
        label = ""


def some(names: Sequence[str], most: int) -> list[str]:
    return [*names[:most], f"and {len(names) - most} more"] if len(names) > most else list(names)


def runs_of(numbers: Iterable[int], most: int | None = None) -> str:
    """Such as "0-6,8"."""
    stretches = itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    ends = ([number for _, number in stretch] for _, stretch in stretches)
    words = [f"{its[0]}-{its[-1]}" if its[1:] else str(its[0]) for its in ends]
    return ",".join(words if most is None or len(words) <= most else [*words[:most], "…"])


def spell_replicas(names: Iterable[str], most: int | None = None) -> str:
    """Such as "trainer.0-6,8, pserver.0"."""
    roles: dict[str, list[int]] = {}
    for name in names:
        role, _, index = name.rpartition(".")
        if index.isdecimal():
            roles.setdefault(role, []).append(int(index))
        else:
            roles.setdefault(name, [])
    return ", ".join(f"{role}.{runs_of(its, most)}" if its else role for role, its in roles.items())


def discard(stream: IO[str]) -> None:
    """Nobody reads it any more, and Python would try again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", _ESCAPE.sub("", text))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f}s"  # its ends may be by two machines' clocks
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns, without those that are empty."""
    from rich.cells import cell_len

    columns = [column for column in zip(heads, *rows, strict=True) if any(column[1:])]
    widths = [max(map(cell_len, column)) for column in columns]
    return "\n".join(
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in zip(*columns, strict=True)
    )
