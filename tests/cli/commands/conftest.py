import pytest

from bireme_jobs.failures.model import Diagnosis
from bireme_jobs.failures.signature import make_failure
from bireme_launcher.store import events, layout
from bireme_launcher.store.entry import Entry
from bireme_launcher.store.recorder import Recorder, Watcher
from support.cli import Bireme


@pytest.fixture
def command(tmp_path, monkeypatch):
    """For commands that need no cluster."""
    monkeypatch.setenv("BIREME_HOME", str(tmp_path / "home"))
    return Bireme(tmp_path / "home")


class Staged:
    """A running run whose controller is the test, for what a real one cannot do on cue."""

    def __init__(self, roles, clock=None):
        self.entry = Entry.create("run", "staged")
        self.id, self.recorder = self.entry.id, Recorder(self.entry, Watcher())
        self.now = self.entry.created if clock is None else clock
        seats = [(role, n) for role, count in roles.items() for n in range(count)]
        self.names, self.attempt, self.logs = [f"{role}.{n}" for role, n in seats], -1, {}
        seats = tuple(events.ReplicaAssignment(*seat, "10.0.0.1", ()) for seat in seats)
        self.record(events.Planned, seats, ())
        self.restart()

    def record(self, kind, *fields):
        self.recorder.record(kind(*fields, time=self.now))

    def restart(self, replica=None):
        self.attempt += 1
        self.record(events.Attempted, self.attempt, replica)
        for name in [replica] if replica else self.names:
            self.logs[name] = self.entry.path / layout.log(name, self.attempt)
            self.logs[name].parent.mkdir(parents=True, exist_ok=True)
            self.logs[name].touch()
            self.record(events.Started, name)

    def write(self, name, text):
        with self.logs[name].open("a") as log:
            log.write(text)

    def fail(self, name, message):
        self.now += 5
        self.record(events.Exited, name, 1, None)
        role, index = name.split(".")
        failure = make_failure("exception", message, role=role, index=int(index))
        self.record(events.Diagnosed, Diagnosis(failure, {name: "cause"}))

    def finish(self, state):
        self.recorder.finish(events.Ended(state, time=self.now))
        self.entry.unlock()


@pytest.fixture
def staged(command):
    return Staged
