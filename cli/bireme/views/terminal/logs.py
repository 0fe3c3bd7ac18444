"""A stored run's logs, whole."""

import difflib
import sys
from dataclasses import dataclass
from pathlib import Path

from bireme.views.terminal.lines import Lines, prefix, wants_colour
from bireme_jobs.errors import InputError
from bireme_jobs.spec import JobSpec
from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry

_PIECE = 1 << 20


@dataclass(frozen=True)
class Log:
    role: str
    index: int
    # None for setup, whose index is its node's number.
    attempt: int | None
    log: Path

    def tail(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - _PIECE))
            return file.read(_PIECE).decode(errors="replace")


def check_choice(job: JobSpec, who: str) -> None:
    names = [f"{name}.{n}" for name, role in job.roles.items() for n in range(role.replicas)]
    known = [*job.roles, *names]
    if who not in known and not (job.setup and who.partition(".")[0] == "setup"):
        close = difflib.get_close_matches(who, known, 1)
        roles = ", ".join(f"{name} x{role.replicas}" for name, role in job.roles.items())
        hint = f'Did you mean "{close[0]}"? ' if close else ""
        raise InputError(f'the job has no role or replica "{who}".', f"{hint}It has {roles}.")


def find_logs(entry: Entry, who: str | None, attempt: int | None) -> list[Log]:
    """Of the last attempt by default. Setup's come first, if nothing else has begun."""
    numbers = [int(p.name) for p in (entry.path / "logs").glob("*") if p.name.isdecimal()]
    if attempt is not None and attempt not in numbers:
        raise InputError(f"{entry.id} has no attempt {attempt}.", "Attempts count from 0.")
    attempt = max(numbers, default=None) if attempt is None else attempt
    folder = (entry.path / layout.log("", attempt or 0)).parent
    logs = [
        Log(role, int(index), attempt, path)
        for path in folder.glob("*.log")
        for role, _, index in [path.stem.rpartition(".")]
    ]
    if who or not logs:
        setups = (entry.path / layout.setup_log(0)).parent.glob("*.log")
        logs += [Log("setup", int(path.stem), None, path) for path in setups]
    chosen = [log for log in logs if who in (None, log.role, f"{log.role}.{log.index}")]
    return sorted(chosen, key=lambda log: (log.attempt is not None, log.role, log.index))


class Printer:
    """One replica's log is copied as it is, unless to a terminal; several are marked."""

    def __init__(self, *, marked: bool) -> None:
        self._marked = marked
        self._logs: dict[Path, Lines] = {}

    def show(self, logs: list[Log], *, last: bool) -> None:
        names = [f"{log.role}.{log.index}" for log in logs]
        for name, log in zip(names, logs, strict=True):
            if log.log not in self._logs:
                width, number = max(map(len, names)), len(self._logs)
                mark = prefix(name, width, number, colour=wants_colour(1)) if self._marked else ""
                self._logs[log.log] = Lines(log.log, mark)
        for lines in self._logs.values():
            end = lines.path.stat().st_size
            while lines.offset < end:
                self._piece(lines, min(end, lines.offset + _PIECE))
            if last:
                sys.stdout.write(lines.read(end, last=True))
        sys.stdout.flush()

    def _piece(self, lines: Lines, end: int) -> None:
        if self._marked or sys.stdout.isatty():
            sys.stdout.write(lines.read(end))
            return
        with lines.path.open("rb") as file:
            file.seek(lines.offset)
            sys.stdout.buffer.write(file.read(end - lines.offset))
        lines.offset = end
