"""Rank 0's duty to each pserver: give it its rows, and give them back after its restart.

A thread does the second. The training loop may be waiting for another trainer at that moment, and
that trainer for the pserver.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from typing import Callable, Mapping, NamedTuple

from bireme_worker._report import warn
from bireme_worker._tables.layout import Edit, Layout
from bireme_worker._tables.trainer.connection import Address, Channel, Request
from bireme_worker._tables.trainer.editor import Editor
from bireme_worker._tables.wire import LinkLost


class Backup(NamedTuple):
    """Where a table was last saved to or loaded from."""

    path: str
    # How many steps this trainer had taken by then.
    steps: int
    has_state: bool
    restore: Callable[[Editor], None]


@dataclasses.dataclass
class Ledger:
    """What a trainer has done to a model's tables."""

    model: int
    layout: Layout
    trainers: int
    steps: int = 0
    # The last one. All trainers count edits, and rank 0 makes them.
    edit: Edit = (0, 0)
    # By table: the names and first values of its optimizer's state, and its backup.
    state: dict[int, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    backups: dict[int, Backup] = dataclasses.field(default_factory=dict)
    # Held while a backup is read, or replaced.
    backups_lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    closed: threading.Event = dataclasses.field(default_factory=threading.Event)


class Keeper(threading.Thread):
    def __init__(self, ledger: Ledger, server: int, address: Address) -> None:
        super().__init__(name=f"keeper of {address.name}", daemon=True)
        self._ledger, self._server, self._address = ledger, server, address
        self._lock = threading.RLock()
        self._watched: Channel | None = None

    def create(self) -> Channel:
        """Make empty tables on the pserver. Trainers can use them after `start`."""
        ledger = self._ledger
        self._channel = Channel(self._address, ledger.closed)
        arguments = {
            "model": ledger.model,
            "tables": ledger.layout.tables,
            "server": self._server,
            "servers": ledger.layout.servers,
            "trainers": ledger.trainers,
            "edit": ledger.edit,
        }
        self._channel.ask(Request("create", arguments)).result()
        return self._channel

    def run(self) -> None:
        # The training loop meets whatever ends this thread as well, and reports it.
        with contextlib.suppress(ConnectionError, RuntimeError):
            restarted = False
            while True:
                try:
                    failure = self._restore() if restarted else None
                    self._channel.ask(Request("open", {"failure": failure})).result()
                    return self._watch()
                except LinkLost:
                    restarted = True

    def _watch(self) -> None:
        with self._lock:
            if self._ledger.closed.is_set():
                return
            self._watched, transfer = self._channel, self._channel.watch()
        transfer.wait()

    def wake(self) -> None:
        """End the thread, once the ledger is closed."""
        with self._lock, contextlib.suppress(LinkLost):
            if self._watched:
                self._watched.wake()

    def _restore(self) -> str | None:
        """Returns why it could not be done."""
        ledger, lost = self._ledger, "its rows were lost when it was restarted"
        editor = Editor(ledger.layout, {self._server: self.create()}, 0)
        with ledger.backups_lock:
            for number, table in enumerate(ledger.layout.tables):
                if number not in ledger.backups:
                    return f"{lost}, and bireme_worker.save() had not yet saved {table.name}."
            for number, backup in ledger.backups.items():
                try:
                    editor.reset(number, ledger.state.get(number, {}))
                    backup.restore(editor)
                except LinkLost:
                    raise
                except Exception as error:
                    return f"{lost}, and {backup.path} cannot be read: {error}"
            oldest = min(ledger.backups.values(), key=lambda backup: backup.steps)
            fresh = any(
                ledger.state.get(n) and not it.has_state for n, it in ledger.backups.items()
            )
        warn(
            f"{self._address.name} was restarted with its rows from {oldest.path}"
            f"{', and with fresh optimizer state' if fresh else ''}. They lack all changes since "
            f"then, about {ledger.steps - oldest.steps:,} steps, which the other weights keep. To "
            "resume all weights together, give max_restarts to the job and not to the role."
        )
        return None
