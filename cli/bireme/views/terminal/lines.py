"""Turning a growing log into lines that are safe for a terminal, each marked by its replica."""

import codecs
import os
from pathlib import Path

from bireme.views.terminal.text import printable

_COLOURS = (36, 33, 32, 35, 34, 96, 93, 92, 95, 94)
_LONGEST = 1 << 16


def prefix(name: str, width: int, number: int, *, colour: bool) -> str:
    text = f"{name:<{width}} | "
    return f"\x1b[{_COLOURS[number % len(_COLOURS)]}m{text}\x1b[0m" if colour else text


def wants_colour(descriptor: int) -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return os.isatty(descriptor) and not plain


class Lines:
    def __init__(self, path: Path, mark: str) -> None:
        self.path, self.mark = path, mark
        self.offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._rest = ""

    @property
    def unfinished(self) -> str:
        """The line being written; of a progress bar, its latest picture."""
        return printable(_last_picture(self._rest))

    def forget_unfinished(self) -> None:
        self._rest = ""

    def skip_to(self, offset: int) -> None:
        """Go on at the first line that begins after `offset`, if one does soon."""
        with self.path.open("rb") as file:
            self.offset = offset + os.pread(file.fileno(), 1024, offset).find(b"\n") + 1
        self._rest = ""

    def read(self, end: int, *, last: bool = False) -> str:
        """The whole lines up to `end`, marked."""
        data = b""
        if end > self.offset:
            with self.path.open("rb") as file:
                data = os.pread(file.fileno(), end - self.offset, self.offset)
        self.offset = max(end, self.offset)
        *lines, self._rest = (self._rest + self._decoder.decode(data, last)).split("\n")
        if "\r" in self._rest:
            self._rest = _last_picture(self._rest) + "\r" * self._rest.endswith("\r")
        if self._rest and (last or len(self._rest) > _LONGEST):
            lines.append(self._rest)
            self._rest = ""
        text = printable("\n".join(map(_last_picture, lines)))
        return self.mark + text.replace("\n", "\n" + self.mark) + "\n" if lines else ""


def _last_picture(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]
