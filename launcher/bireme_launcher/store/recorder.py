"""Keeping a run's record, and showing it to whoever watches."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from bireme_jobs.errors import DiskError
from bireme_launcher.result import RunResult
from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import FORMAT, Entry
from bireme_launcher.store.files import Journal, write_json
from bireme_launcher.store.history import History, located

# Held from the start and given up when the disk fills, so that the ending can still be written.
_RESERVE = 64 << 10


class Watcher:
    """Sees a run as it goes. Its methods are called by the run's thread, and must not block."""

    def event(self, event: events.Event) -> None:
        pass

    def output(self, name: str, log: Path, size: int, *, last: bool) -> None:
        """The log of a replica or setup has reached `size`."""

    def outage(self, why: str | None) -> None:
        """The way to a remote cluster is broken, or with None whole again. The run goes on."""


class Recorder:
    def __init__(self, entry: Entry, watcher: Watcher, past: Sequence[events.Event] = ()) -> None:
        self.entry, self.watcher = entry, watcher
        self.history = History(entry.id, entry.name, past)
        self.trouble: DiskError | None = None
        self._journal = Journal(entry.path / layout.EVENTS)
        self._reserve = entry.path / ".reserve"
        with contextlib.suppress(OSError):
            self._reserve.write_bytes(bytes(_RESERVE))
        if past:
            reopen(entry)
            self.record(events.Resumed())

    def record(self, event: events.Event) -> None:
        self.history.add(event)
        self.watcher.event(event)
        for _ in range(2):
            try:
                self._journal.append(events.to_record(event))
                if isinstance(event, events.Planned):
                    self.entry.write_summary("running")
                return
            except DiskError as error:
                self.trouble = error
                self._reserve.unlink(missing_ok=True)

    def finish(self, ended: events.Ended) -> RunResult:
        self._reserve.unlink(missing_ok=True)
        self.record(ended)
        result = self.history.result()
        write_result(self.entry, result)
        return located(result, str(self.entry.path))


def write_result(entry: Entry, result: RunResult) -> None:
    (entry.path / layout.VITALS).unlink(missing_ok=True)
    with contextlib.suppress(DiskError):  # the journal, or else the caller, still has it
        write_json(entry.path / layout.RESULT, {"format": FORMAT, "result": result})
        entry.write_summary(result.state, headline(result))


def reopen(entry: Entry) -> None:
    """Its result is no longer final."""
    (entry.path / layout.RESULT).unlink(missing_ok=True)
    entry.write_summary("pending")


def headline(result: RunResult) -> str:
    if failure := result.failure:
        who = f"{failure.role}.{failure.index}: " if failure.index is not None else ""
        return who + failure.message.partition("\n")[0][:200]
    return ", ".join(f"{k} {v:.4g}" for k, v in result.metrics.items() if k != "peak_memory")
