"""What is known of how each replica ended, gathered from the nodes' events."""

import copy
from pathlib import Path

from bireme_jobs.failures.model import Ending
from bireme_launcher.store import events


class Endings:
    """Of each replica's latest start."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.logs: dict[str, str] = {}
        self.ended: dict[str, Ending] = {}
        # Where in its log: we began to stop it, and its last stacks begin.
        self.stopped_at: dict[str, int] = {}
        self.dumps: dict[str, int] = {}
        self.frozen: dict[str, None] = {}
        self.killed: dict[str, events.Killed] = {}
        self.cut: dict[str, events.Cut] = {}
        # Those that had a handler for our SIGTERM.
        self.handled: dict[str, None] = {}

    def began(self, name: str, log: str) -> None:
        self.logs[name] = str(self._folder / log)

    def hear(self, event: events.Event) -> None:
        match event:
            case events.Stopping():
                self.stopped_at[event.name] = event.log_size
            case events.Dumping():
                self.dumps[event.name] = event.log_size
                self.frozen.pop(event.name, None)
                self.frozen |= {event.name: None} if event.frozen else {}
            case events.Killed():
                self.killed[event.name] = event
            case events.Cut():
                self.cut[event.name] = event
            case events.Exited() if event.name in self.logs:
                self.handled |= {event.name: None} if event.handled else {}
                role, _, index = event.name.rpartition(".")
                self.ended[event.name] = Ending(
                    role,
                    int(index),
                    self.logs[event.name],
                    event.exit_code,
                    event.signal,
                    event.time,
                    stopped_at=self.stopped_at.get(event.name),
                    lost_child=event.lost_child,
                )

    def take(self, name: str) -> "Endings":
        """Split off what concerns one replica, which is to start again."""
        taken = copy.copy(self)
        for key, table in vars(self).items():
            if isinstance(table, dict):
                setattr(taken, key, {name: table.pop(name)} if name in table else {})
        return taken
