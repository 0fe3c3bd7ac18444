"""When a replica that is to stop gets SIGTERM and SIGKILL, by what it is seen to do. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bireme_launcher.node.saves import FRESH, SOME, Writing, sort

# The most that saving can add to the default grace, before SIGTERM and again after it.
LONGEST_SAVE = 600.0
# A save of several files may rest between two of them, and compute for longer.
_RESTS, _COMPUTES = 1.0, 60.0


@dataclass(frozen=True)
class Terms:
    grace: float
    # Whether a save may take longer than `grace`.
    extends: bool = True
    # The job is done, so that its result may depend on what this replica does now.
    patient: bool = False
    # For how long it must have been idle.
    settle: float = 0.0


@dataclass(frozen=True)
class Look:
    files: Sequence[Writing] = ()
    # It computes, or waits for a disk.
    busy: bool = False
    # Seconds since a new file appeared in the output. Small ones are closed before we see them.
    new_file: float = math.inf


class Farewell:
    """Call `step` now and then until the replica has exited, and send the signal that it names."""

    def __init__(self, terms: Terms, now: float) -> None:
        self._terms, self._began = terms, now
        self._first: dict[str, int] | None = None
        self._busy_at = now
        # When it was last at a file that it had not saved before, and when it last got on.
        self._saved_at = self._progress_at = -math.inf
        self._sizes: dict[str, int] = {}
        self._closed: set[str] = set()
        self._written = 0
        self.terminated_at: float | None = None
        self._killed = False
        # The file that it is being given time for.
        self.saving: str | None = None
        # What our signals caught unfinished: surely saves, and perhaps no more than logs.
        self._cut: list[str] = []
        self._cut_unless_clean: list[str] = []
        self.doubtful: list[str] = []

    def cut(self, exit_code: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._cut + self._cut_unless_clean * bool(exit_code)))

    def step(self, now: float, look: Look) -> Literal["terminate", "kill"] | None:
        if self._killed:
            return None
        if self._first is None:
            self._first = {file.path: file.size for file in look.files}
        sorts = [(sort(file, self._first.get(file.path)), file) for file in look.files]
        saves = [file for kind, file in sorts if kind == "save"]
        doubtful = [file for kind, file in sorts if kind == "doubtful"]
        self._note(now, look, saves)
        if self.terminated_at is None:
            if self._holds_back(now, saves, doubtful):
                return None
            self.terminated_at = now
            self._cut = [file.path for file in saves if not file.handled]
            self._cut_unless_clean = [file.path for file in saves if file.idle < FRESH]
            self.doubtful = [file.path for file in doubtful if not file.handled]
            if self._terms.patient and not saves and self._between_files(now):
                self.doubtful.append("a series of files")
            return "terminate"
        # What it went on to finish was not cut.
        self._cut_unless_clean = [f.path for f in look.files if f.path in self._cut_unless_clean]
        if now - self.terminated_at < self._terms.grace or self._extended(now, self.terminated_at):
            return None
        self._killed = True
        self._cut = self._cut + [file.path for file in saves]
        return "kill"

    def _note(self, now: float, look: Look, saves: Sequence[Writing]) -> None:
        self.saving = saves[0].path if saves else None
        self._busy_at = now if look.busy else self._busy_at
        self._closed |= self._sizes.keys() - {file.path for file in saves}
        # One that saves to the same file every second is never done, and must not be waited for.
        ages = [file.idle for file in saves if file.path not in self._closed]
        self._saved_at = max(self._saved_at, now - min([look.new_file, *ages]))
        for file in saves:
            self._written += max(0, file.size - self._sizes.get(file.path, file.size))
            self._sizes[file.path] = file.size
        if self._terms.patient:
            between = self._between_files(now)
            latest = now if between else now - min([math.inf, *(file.idle for file in saves)])
            self._progress_at = max(self._progress_at, latest)
        # After a failure somebody is waiting, so a trickle earns no more than the grace.
        elif self._written >= SOME:
            self._written, self._progress_at = 0, now

    def _between_files(self, now: float) -> bool:
        since = now - self._saved_at
        computes = bool(self._sizes) and since < _COMPUTES and now - self._busy_at < _RESTS / 4
        return since < _RESTS or computes

    def _extended(self, now: float, since: float) -> bool:
        going = now - self._progress_at < self._terms.grace
        return self._terms.extends and going and now - since < LONGEST_SAVE

    def _holds_back(
        self, now: float, saves: Sequence[Writing], doubtful: Sequence[Writing]
    ) -> bool:
        """SIGTERM ends most programs on the spot, so it waits for a moment between writes."""
        terms, first = self._terms, self._first or {}
        in_grace = now - self._began < terms.grace
        if terms.patient:
            saving = any(file.idle < terms.grace for file in saves) or self._between_files(now)
        else:  # one that goes on training would never be done with its next checkpoint
            saving = any(f.in_output and f.path in first and f.idle < 2 * FRESH for f in saves)
        if saving:
            return in_grace or self._extended(now, self._began)
        unsettled = (
            any(f.idle < terms.grace for f in doubtful) or now - self._busy_at < terms.settle
        )
        return terms.patient and in_grace and unsettled
