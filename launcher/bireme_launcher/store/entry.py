"""Stored runs, bisects and sweeps: one folder each."""

import contextlib
import dataclasses
import fcntl
import os
import re
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from bireme_jobs.errors import InputError
from bireme_launcher.store import layout
from bireme_launcher.store.files import read_json, remove, try_lock, write_json, writing
from bireme_launcher.store.private import private_folder

FORMAT = 1

Kind = Literal["run", "bisect", "sweep"]

# The time comes first so that sorting names finds the newest without opening any folder.
_FOLDER = re.compile(r"\d{8}T\d{6}\.\d{6}-([0-9a-f]{8})")

# The locks that this process holds, by folder.
_held: dict[Path, int] = {}


def home() -> Path:
    if moved := os.environ.get("BIREME_HOME"):
        return Path(moved).expanduser().resolve()
    import platformdirs

    return platformdirs.user_state_path("bireme").resolve()


@dataclass(frozen=True)
class Summary:
    """What `list` shows, kept apart so that listing reads no journal."""

    state: str
    headline: str = ""


@dataclass(frozen=True)
class Entry:
    """One stored thing. Whoever controls it holds its lock, so a dead controller shows."""

    path: Path
    id: str
    kind: Kind
    name: str
    created: float
    # None for the local cluster.
    address: str | None = None

    @staticmethod
    def create(kind: Kind, name: str, address: str | None = None) -> "Entry":
        """A new entry, locked from its first moment; `controlled` takes that lock over."""
        now, identity = datetime.now(timezone.utc), os.urandom(4).hex()
        path = home() / "runs" / f"{now:%Y%m%dT%H%M%S.%f}-{identity}"
        return Entry(path, identity, kind, name, now.timestamp(), address).write()

    def child(self, number: int) -> "Entry":
        """A new run inside a bisect or sweep. It replaces an unfinished one of that number."""
        path = self.path / "runs" / str(number)
        remove(path)
        return Entry(
            path, f"{self.id}.{number}", "run", self.name, time.time(), self.address
        ).write()

    @property
    def is_child(self) -> bool:
        return "." in self.id

    def write(self) -> "Entry":
        record = {"format": FORMAT, **dataclasses.asdict(self)}
        del record["path"]
        try:
            with writing(self.path):
                private_folder(self.path.parent)
                self.path.mkdir(exist_ok=True)  # a resumed run's output is sent ahead of it
                self._lock()
            write_json(self.path / "entry.json", record)
        except BaseException:
            self.unlock()
            with contextlib.suppress(OSError):
                remove(self.path)
            raise
        return self

    @staticmethod
    def open(path: Path) -> "Entry | None":
        record = read_json(path / "entry.json")
        if record is None:
            return None
        if record["format"] > FORMAT:
            raise InputError(
                f"{path} has format {record['format']}, and this Bireme reads up to {FORMAT}.",
                "Upgrade Bireme.",
            )
        fields = ("id", "kind", "name", "created", "address")
        return Entry(path, **{name: record[name] for name in fields})

    @staticmethod
    def find(identity: str) -> "Entry":
        """By any unique prefix or `last`; `ID.N` is run N of a bisect or sweep."""
        prefix, dot, number = identity.partition(".")
        folders = _folders()
        if prefix != "last":
            folders = [f for f in folders if prefix and f.name[-8:].startswith(prefix)]
            if len(folders) > 1:
                ids = ", ".join(folder.name[-8:] for folder in folders[:5])
                raise InputError(f'"{prefix}" begins several IDs: {ids}.', "Give more of it.")
        found = next(filter(None, map(Entry.open, folders)), None)
        if found and dot:
            found = Entry.open(found.path / "runs" / number) if number.isdecimal() else None
        if found is None:
            raise InputError(
                f'nothing with the ID "{identity}" is stored in {home()}.',
                "`bireme list` shows what is.",
            )
        return found

    @contextlib.contextmanager
    def controlled(self) -> Iterator[None]:
        """Be the only one who writes this entry."""
        if self.path not in _held:
            with writing(self.path):
                private_folder(self.path.parent)  # an earlier release left it open
                self._lock()
            (self.path / "stop").unlink(missing_ok=True)
        try:
            yield
        finally:
            self.unlock()

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """Take turns with other commands that copy a remote run's files here."""
        with (self.path / "entry.json").open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _lock(self) -> None:
        # `alive` holds the lock for an instant, so one refusal proves nothing.
        for _ in range(20):
            if (descriptor := try_lock(self.path / "lock")) is not None:
                self.adopt(descriptor)
                return
            time.sleep(0.02)
        raise InputError(f"{self.id} is still running.", f"`bireme stop {self.id}` ends it.")

    def unlock(self) -> None:
        if (descriptor := _held.pop(self.path, None)) is not None:
            os.close(descriptor)

    def lock_descriptor(self) -> int:
        """For handing control to another process, which calls `adopt`."""
        if self.path not in _held:
            self._lock()
            (self.path / "stop").unlink(missing_ok=True)
        return _held[self.path]

    def adopt(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        _held[self.path] = descriptor
        with contextlib.suppress(OSError):
            os.pwrite(descriptor, b"%-10d" % os.getpid(), 0)

    @property
    def alive(self) -> bool:
        """Whether a process on this machine controls it now."""
        try:
            with (self.path / "lock").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def request_stop(self, *, now: bool = False) -> None:
        with writing(self.path):
            if now:
                (self.path / "stop-now").touch()
            (self.path / "stop").touch()
        # A controller that was suspended with Ctrl-Z would never see it.
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.path / "lock").read_text())
            if any(
                os.path.samefile(f, self.path / "lock") for f in Path(f"/proc/{pid}/fd").iterdir()
            ):
                os.kill(pid, signal.SIGCONT)

    @property
    def stop_requested(self) -> bool:
        return (self.path / "stop").exists()

    @property
    def stop_now_requested(self) -> bool:
        return (self.path / "stop-now").exists()

    def request_stacks(self) -> None:
        with writing(self.path):
            (self.path / layout.STACKS_WANTED).touch()

    def take_stacks_request(self) -> bool:
        try:
            (self.path / layout.STACKS_WANTED).unlink()
        except FileNotFoundError:
            return False
        return True

    def write_summary(self, state: str, headline: str = "") -> None:
        """`state` is "pending" or "running" until the end; `list` checks those against the lock."""
        write_json(self.path / "summary.json", Summary(state, headline))

    def summary(self) -> Summary:
        """Its state is "unknown" if its file is damaged; the journal then has the answer."""
        try:
            record = read_json(self.path / "summary.json")
        except InputError:
            return Summary("unknown")
        return Summary(record["state"], record["headline"]) if record else Summary("pending")

    def delete(self) -> None:
        with self.controlled():
            remove(self.path)


def _folders() -> list[Path]:
    root = home() / "runs"
    try:
        names = os.listdir(root)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [root / name for name in sorted(names, reverse=True) if _FOLDER.fullmatch(name)]


def entries() -> Iterator[Entry | InputError]:
    """Newest first. An entry that cannot be opened must not hide the others."""
    for folder in _folders():
        try:
            if entry := Entry.open(folder):
                yield entry
        except InputError as error:
            yield error
