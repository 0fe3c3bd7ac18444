"""Showing a watcher a run that is controlled elsewhere, as its files arrive."""

import json

from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.files import Journal
from bireme_launcher.store.recorder import Watcher


class Replay:
    """It begins at the journal's present end."""

    def __init__(self, entry: Entry, watcher: Watcher) -> None:
        self._entry, self._folder, self._watcher = entry, entry.path, watcher
        self._journal = Journal(entry.path / layout.EVENTS)
        self._offset = sum(map(len, self._journal.lines()))
        # The attempt of each replica that restarted alone, and under None that of the rest.
        self._attempts: dict[str | None, int] = {None: 0}
        self._shown: dict[str, int] = {}

    def go_on(self) -> None:
        for line in self._journal.lines(self._offset):
            self._offset += len(line)
            match event := events.from_record(json.loads(line)):
                case events.Attempted():
                    for name in [n for n in self._shown if event.replica in (None, n)]:
                        self._show(name, last=True)  # it was lost with its node
                    kept = self._attempts if event.replica else {}
                    self._attempts = {**kept, event.replica: event.attempt}
                case events.Planned() if (self._folder / layout.AWAY).exists():
                    self._entry.write_summary("running")
                case events.Started():
                    self._shown[event.name] = 0
                case events.Exited():
                    self._show(event.name, last=True)
            self._watcher.event(event)
        for name in self._shown:
            self._show(name, last=False)

    def _show(self, name: str, *, last: bool) -> None:
        if "@" in name:
            log = self._folder / layout.setup_log(name)
        else:
            log = self._folder / layout.log(name, self._attempts.get(name, self._attempts[None]))
        size = log.stat().st_size if log.exists() else 0
        if last or size > self._shown[name]:
            self._shown[name] = size
            self._watcher.output(name, log, size, last=last)
        if last:
            del self._shown[name]
