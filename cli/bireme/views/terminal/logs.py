"""A stored run's logs."""

import difflib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from bireme.views.terminal.lines import Lines, prefix, wants_colour
from bireme_jobs.errors import InputError
from bireme_jobs.spec import JobSpec, setups
from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry

_PIECE = 1 << 20
_MOST_IN_JSON = 16 << 20


@dataclass(frozen=True)
class Log:
    role: str
    index: int
    # None for setup, whose index is its node's number.
    attempt: int | None
    log: Path

    @property
    def name(self) -> str:
        return f"{self.role}.{self.index}"

    def start_of_last(self, lines: int) -> int:
        """The offset at which the last so many lines begin."""
        with self.log.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            if not lines:
                return end
            end -= 1  # a newline there begins no line
            while end > 0:
                start = file.seek(max(0, end - _PIECE))
                piece = file.read(end - start)
                if (count := piece.count(b"\n")) >= lines:
                    return start + len(piece.rsplit(b"\n", lines)[0]) + 1
                lines, end = lines - count, start
        return 0

    def tail(self, lines: int | None) -> str:
        start, most = (0, _PIECE) if lines is None else (self.start_of_last(lines), _MOST_IN_JSON)
        with self.log.open("rb") as file:
            file.seek(max(start, self.log.stat().st_size - most))
            return file.read(most).decode(errors="replace")


def _setup_role(owner: str) -> str:
    return f"{owner}.setup".removeprefix(".")


def check_choice(job: JobSpec, who: str) -> None:
    names = [f"{name}.{n}" for name, role in job.roles.items() for n in range(role.replicas)]
    known = [*job.roles, *names]
    builds = {name for owner in setups(job) for name in ("setup", _setup_role(owner))}
    if who not in known and builds.isdisjoint((who, who.rpartition(".")[0])):
        close = difflib.get_close_matches(who, known, 1)
        roles = ", ".join(f"{name} x{role.replicas}" for name, role in job.roles.items())
        hint = f'Did you mean "{close[0]}"? ' if close else ""
        raise InputError(f'the job has no role or replica "{who}".', f"{hint}It has {roles}.")


def find_logs(entry: Entry, who: str | None, attempt: int | None) -> list[Log]:
    """Of every attempt by default, in order. Setup's come first, if nothing else has begun."""
    numbers = [int(p.name) for p in (entry.path / "logs").glob("*") if p.name.isdecimal()]
    if attempt is not None and attempt not in numbers:
        raise InputError(f"{entry.id} has no attempt {attempt}.", "Attempts count from 0.")
    logs = [
        Log(role, int(index), number, path)
        for number in (numbers if attempt is None else [attempt])
        for path in (entry.path / layout.log("", number)).parent.glob("*.log")
        for role, _, index in [path.stem.rpartition(".")]
    ]
    if who or not logs:
        for path in (entry.path / layout.SETUP_LOGS).glob("*.log"):
            owner, _, node = path.stem.rpartition(".")
            logs.append(Log(_setup_role(owner), int(node), None, path))
    chosen = [
        log
        for log in logs
        if who in (None, log.role, log.name) or (who == "setup" and log.attempt is None)
    ]
    return sorted(chosen, key=lambda x: (x.attempt is not None, x.attempt, x.role, x.index))


def latest(logs: list[Log]) -> list[Log]:
    """Each replica's. One that was restarted alone is in a later attempt than its peers."""
    found = {(log.attempt is not None, log.role, log.index): log for log in logs}
    return [found[key] for key in sorted(found)]


class Printer:
    """One replica's log is copied as it is, unless to a terminal; several are marked."""

    def __init__(self, *, marked: bool, tail: int | None) -> None:
        self._marked, self._tail = marked, tail
        # None until the first look.
        self._known: set[Path] | None = None
        self._open: dict[tuple[bool, str], Lines] = {}
        self._numbers: dict[str, int] = {}

    def show(self, logs: list[Log], *, last: bool) -> None:
        """It begins with each replica's latest log, and goes on to every one that appears."""
        first, known = self._known is None, self._known or set()
        width = max((len(log.name) for log in logs), default=0)
        for log in latest(logs) if first else [log for log in logs if log.log not in known]:
            key = (log.attempt is None, log.name)
            if key in self._open:
                self._catch_up(self._open[key], last=True)
            number = self._numbers.setdefault(log.name, len(self._numbers))
            mark = prefix(log.name, width, number, colour=wants_colour(1)) if self._marked else ""
            self._open[key] = Lines(log.log, mark)
            if first and self._tail is not None:
                self._open[key].offset = log.start_of_last(self._tail)
        self._known = known | {log.log for log in logs}
        for lines in self._open.values():
            self._catch_up(lines, last=last)
        sys.stdout.flush()

    def _catch_up(self, lines: Lines, *, last: bool) -> None:
        end = lines.path.stat().st_size
        while lines.offset < end:
            self._piece(lines, min(end, lines.offset + _PIECE))
        if last:
            sys.stdout.write(lines.read(end, last=True))

    def _piece(self, lines: Lines, end: int) -> None:
        if self._marked or sys.stdout.isatty():
            sys.stdout.write(lines.read(end))
            return
        with lines.path.open("rb") as file:
            file.seek(lines.offset)
            sys.stdout.buffer.write(file.read(end - lines.offset))
        lines.offset = end
