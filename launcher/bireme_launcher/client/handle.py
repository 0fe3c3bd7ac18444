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

    def discard(self) -> None:
        """Delete what other machines still keep of it."""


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

    def discard(self) -> None:
        pass


@contextlib.contextmanager
def open_handle(entry: Entry) -> Iterator[RunHandle]:
    # A command that is attached to it keeps its files up to date, and passes our requests on.
    if not (entry.path / layout.AWAY).exists() or entry.alive:
        yield LocalHandle(entry)
        return
    from bireme_launcher.client.launcher import Launcher
    from bireme_launcher.cluster.remote.handle import RemoteHandle
    from bireme_launcher.cluster.remote.route import Route

    with Launcher(entry.address) as launcher:
        yield RemoteHandle(Route(launcher.backend), entry)
