"""When a replica that is to stop gets SIGTERM and SIGKILL, by what it is seen to do. Pure."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# The most that saving can add to the default grace, before SIGTERM and again after it.
LONGEST_SAVE = 600.0
# No log grows by this much while its writer is being stopped.
_MUCH = 1 << 20
# A file that nothing else marks as a save counts for this long after its last write.
_FRESH = 1.0
_BETWEEN_FILES = 0.5

# These are whole at any moment, or mend themselves when they are next opened.
_RECORD = re.compile(
    r"(?i)tfevents|(^|[._-])(log|logs|out|err|stdout|stderr|lock|pid|wandb|aof|wal|shm)([._-]?\d*$|\.)"
    r"|\.(db|sqlite3?|duckdb|mdb)$|^MANIFEST-\d"
)


@dataclass(frozen=True)
class Writing:
    """A file that the replica has open for writing."""

    path: str
    size: int
    # Seconds since its last write.
    idle: float
    in_output: bool = True
    # It holds lines of text.
    lines: bool = False
    appends: bool = False
    # It has been open for most of the replica's life.
    held: bool = False
    # Its writer has a handler for SIGTERM, and so the chance to finish it.
    handled: bool = False


@dataclass(frozen=True)
class Terms:
    grace: float
    # Whether a save may take longer than `grace`.
    extends: bool = True
    # The job is done, so that its result may depend on what this replica does now.
    patient: bool = False
    # For how long it must have been idle.
    settle: float = 0.0


class Farewell:
    """Call `step` now and then until the replica has exited, and send the signal that it names."""

    def __init__(self, terms: Terms, now: float) -> None:
        self._terms, self._began = terms, now
        self._first: dict[str, int] | None = None
        self._active_at = now
        self._saved_at = -math.inf
        self._sizes: dict[str, int] = {}
        self._written = 0
        self._progress_at = -math.inf
        self.terminated_at: float | None = None
        self._killed = False
        # The file that it is being given time for.
        self.saving: str | None = None
        # What our signals caught unfinished: surely saves, and perhaps no more than logs.
        self._cut: dict[str, None] = {}
        self._unless_clean: dict[str, None] = {}
        self.doubtful: dict[str, None] = {}

    @property
    def waits_for_quiet(self) -> bool:
        return self._terms.settle > 0 and self.terminated_at is None

    def cut(self, exit_code: int) -> tuple[str, ...]:
        return (*self._cut, *(p for p in self._unless_clean if exit_code and p not in self._cut))

    def step(
        self, now: float, files: Sequence[Writing], *, busy: bool = False
    ) -> Literal["terminate", "kill"] | None:
        if self._killed:
            return None
        if self._first is None:
            self._first = {file.path: file.size for file in files}
        saves = [file for file in files if self._sort(file) == "save"]
        doubtful = [file for file in files if self._sort(file) == "doubtful"]
        self._note_progress(now, saves)
        self.saving = saves[0].path if saves else None
        if self.terminated_at is None:
            if self._holds_back(now, saves, doubtful, busy=busy):
                return None
            self.terminated_at = now
            self._cut = {file.path: None for file in saves if not file.handled}
            self._unless_clean = {file.path: None for file in saves if file.idle < _FRESH}
            self.doubtful = {file.path: None for file in doubtful if not file.handled}
            return "terminate"
        # What it went on to finish was not cut.
        self._unless_clean = {f.path: None for f in files if f.path in self._unless_clean}
        if now - self.terminated_at < self._terms.grace or self._extended(now, self.terminated_at):
            return None
        self._killed = True
        self._cut |= {file.path: None for file in saves}
        return "kill"

    def _sort(self, file: Writing) -> Literal["save", "doubtful", "record"]:
        assert self._first is not None
        if _RECORD.search(file.path.rpartition("/")[2]):
            return "record"
        if file.size - self._first.get(file.path, 0) >= _MUCH:
            return "save"
        if file.held or (file.appends and file.lines):
            return "record"
        if file.idle >= _FRESH and (file.lines or file.appends or not file.in_output):
            return "record"
        if file.path in self._first and (file.lines or file.appends):
            return "doubtful"
        return "save"

    def _note_progress(self, now: float, saves: Sequence[Writing]) -> None:
        for file in saves:
            self._written += max(0, file.size - self._sizes.get(file.path, file.size))
            self._sizes[file.path] = file.size
            if self._terms.patient:
                self._progress_at = max(self._progress_at, now - file.idle)
        # After a failure somebody is waiting, so a trickle earns no more than the grace.
        if self._written >= _MUCH:
            self._written, self._progress_at = 0, now

    def _extended(self, now: float, since: float) -> bool:
        going = now - self._progress_at < self._terms.grace
        return self._terms.extends and going and now - since < LONGEST_SAVE

    def _holds_back(
        self, now: float, saves: Sequence[Writing], doubtful: Sequence[Writing], *, busy: bool
    ) -> bool:
        """SIGTERM ends most programs on the spot, so it waits for a moment between writes."""
        terms, first = self._terms, self._first or {}
        in_grace = now - self._began < terms.grace
        if not terms.patient:
            # One that goes on training would never be done with its next checkpoint.
            begun = [f for f in saves if f.in_output and f.path in first and f.idle < 2 * _FRESH]
            return bool(begun) and (in_grace or self._extended(now, self._began))
        self._active_at = now if busy else self._active_at
        if any(file.idle < terms.grace for file in saves):
            self._saved_at = now
        if now - self._saved_at < _BETWEEN_FILES:
            return in_grace or self._extended(now, self._began)
        return in_grace and (bool(doubtful) or now - self._active_at < terms.settle)
