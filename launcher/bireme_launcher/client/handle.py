"""Following and stopping something stored, wherever its controller lives."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from bireme_launcher.store import layout
from bireme_launcher.store.entry import Entry


class RunHandle(Protocol):
    def refresh(self) -> bool:
        """Bring the entry's files up to date. Returns whether it still goes on."""

    def stop(self) -> None:
        """Ask it to stop, and do not wait."""

    def request_stacks(self) -> None:
        """Ask a run's replicas for their stacks, and do not wait. `Dumping` events follow."""


@dataclass(frozen=True)
class LocalHandle:
    """Its controller is a process on this machine, which writes the entry's files itself."""

    entry: Entry

    def refresh(self) -> bool:
        return self.entry.alive

    def stop(self) -> None:
        if self.entry.alive:
            self.entry.request_stop()

    def request_stacks(self) -> None:
        self.entry.request_stacks()


@contextlib.contextmanager
def open_handle(entry: Entry) -> Iterator[RunHandle]:
    if not (entry.path / layout.AWAY).exists():
        yield LocalHandle(entry)
        return
    from bireme_launcher.client.launcher import Launcher
    from bireme_launcher.cluster.remote.handle import RemoteHandle

    with Launcher(entry.address) as launcher:
        yield RemoteHandle(launcher.backend, entry)
