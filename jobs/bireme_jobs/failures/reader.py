"""Reading one log."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bireme_jobs.failures import excerpt
from bireme_jobs.failures.dumps import Dump, without_dumps
from bireme_jobs.failures.finding import Finding
from bireme_jobs.failures.frames import PythonFrame, python_stack
from bireme_jobs.failures.kinds import signal_name
from bireme_jobs.failures.lines import TRACEBACK, split
from bireme_jobs.failures.model import Failure
from bireme_jobs.failures.progress import Aftermath, is_step
from bireme_jobs.failures.scan import scan
from bireme_jobs.failures.signature import PLACELESS, normalise, sign
from bireme_jobs.failures.verdict import Status, decide, of_status

_LONGEST_MESSAGE = 600
_PARENT = re.compile(
    r"multiprocessing/(popen_fork|resource_tracker)\.py|/subprocess\.py|torch/distributed/elastic/"
    r"|torch/multiprocessing/spawn\.py"
)


def read_stalled(log: Path, offset: int) -> tuple[str | None, tuple[str, ...]]:
    """Where the main thread stood in the faulthandler dump that starts after `offset`."""
    dump = Dump(log, offset)
    dump.read(offset + (1 << 20))
    mains = [thread.frames for thread in dump.threads() if thread.main]
    # Parents come first, and one that only waits for its child says nothing of the work.
    working = (its for its in mains if not _is_parent(its))
    frames = next(working, mains[0] if mains else None)
    if not frames:
        return None, ()
    # The line of the user's that waits says more than the lock that it waits on.
    place = next((frame for frame in frames if not frame.library), frames[0])
    return place.location, python_stack(frames)


def _is_parent(frames: Sequence[PythonFrame]) -> bool:
    """By the library calls since the user's last line. A forked child has its parent's before."""
    calls = itertools.takewhile(lambda frame: frame.library, frames)
    return any(_PARENT.search(frame.path) for frame in calls)


def status_of(exit_code: int | None, signal: str | None) -> Status:
    """A shell reports its child's signal N as 128+N, and `subprocess` as -N."""
    if signal is None and exit_code is not None:
        signal = signal_name(-exit_code if exit_code < 0 else exit_code - 128)
    return Status(exit_code, signal)


class Log:
    """The part of a log that matters, parsed."""

    def __init__(self, excerpts: Iterable[bytes]) -> None:
        self.lines = split(map(without_dumps, excerpts))
        self.findings = scan(self.lines)

    @classmethod
    def tail(cls, path: str, size: int, end: int | None = None) -> "Log":
        """The `size` bytes before `end`. A log that is gone reads as empty."""
        try:
            with open(path, "rb") as stream:
                end = os.fstat(stream.fileno()).st_size if end is None else end
                return cls(excerpt.excerpts(excerpt.span(stream, max(end - size, 0), end)))
        except OSError:
            return cls(())

    def lost_peer_before(self, finding: Finding) -> bool:
        """Whether a crash came on the heels of a lost peer, and so may be a result of that."""
        start = finding.start if finding.end else len(self.lines)
        return any(f.kind == "peer_lost" and 0 < start - f.end < 20 for f in self.findings)

    @cached_property
    def aftermath(self) -> Aftermath:
        return Aftermath(self.lines, self.findings)

    def cause(self, status: Status, source: str | None = None) -> Finding | None:
        """Of the whole log, or of one replica in a merged stream."""
        finding = decide(self.findings, self.aftermath, status, source)
        bare = finding and finding.kind == "exit" and finding == of_status(status)
        if finding and bare and (words := self.aftermath.last_words(self.lines)):
            return replace(finding, message=f"{finding.message}, after: {_short(words, 200)}")
        return finding

    def last_step(self, finding: Finding | None = None) -> str | None:
        source, before = (finding.source, finding.end or None) if finding else ("", None)
        if finding and finding.end:
            bar, traceback, _ = self.lines[finding.start].text.partition(TRACEBACK)
            if traceback and is_step(bar):
                return _short(bar, 200)
        line = self.aftermath.last_step(source, before)
        return _short(line.text, 200) if line else None


def to_failure(finding: Finding, status: Status) -> Failure:
    kind = finding.kind
    if kind.endswith("out_of_memory"):
        # The rest of the message is the allocator's state at the time.
        parts = [""]
    else:
        text = normalise(finding.message) if finding.key is None else finding.key
        parts = [text, "" if kind in PLACELESS else finding.anchor]
    # A process that was told to stop, and not by us, is where the trouble began.
    stopped_from_outside = status.exited and finding.signal in ("SIGTERM", "SIGINT")
    return Failure(
        kind,
        _short(finding.message, _LONGEST_MESSAGE) or "An error with no message",
        sign(kind, *parts),
        finding.location,
        status.signal or finding.signal,
        finding.echo and not stopped_from_outside,
        finding.stack,
        finding.tests,
        code=finding.code and _short(finding.code, 200),
    )


def _short(text: str, size: int) -> str:
    text = text.strip()
    return text if len(text) <= size else text[: size - 1] + "…"
