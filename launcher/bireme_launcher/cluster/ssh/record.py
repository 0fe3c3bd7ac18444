"""What we keep of each cluster that we made, in a folder that only the user can enter."""

import contextlib
import fcntl
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bireme_jobs.errors import InputError
from bireme_jobs.plain import from_plain
from bireme_launcher.store.entry import home
from bireme_launcher.store.files import read_json, write_json
from bireme_launcher.store.private import private_folder

FORMAT = 1


@dataclass(frozen=True)
class Node:
    # As the user's ssh knows it.
    host: str
    # Random. It marks the processes that we started there.
    id: str
    # The same under each of the host's names, until it reboots.
    machine: str
    # Where the other hosts reach it.
    ip: str
    # On the host: the token and Ray's logs.
    folder: str
    head: bool
    # The path there of the Python that Ray's virtualenv was made from.
    python: str


@dataclass(frozen=True)
class Options:
    """What the user asked of every host."""

    python: str | None = None
    cpus: int | None = None
    gpus: int | None = None


@dataclass(frozen=True)
class Cluster:
    head_ip: str
    dashboard_port: int
    gcs_port: int
    token: str = field(repr=False)
    ray: str
    # The major and minor version.
    python: str
    options: Options
    # Those where something of ours may be running.
    nodes: tuple[Node, ...]
    format: int = FORMAT

    @property
    def address(self) -> str:
        return f"http://{self.head_ip}:{self.dashboard_port}"

    @property
    def head(self) -> Node | None:
        """None after a `down` that reached the head but not every host."""
        return next((node for node in self.nodes if node.head), None)

    def save(self) -> None:
        """One that has no node left is forgotten."""
        path = _path(self.head_ip, self.dashboard_port)
        private_folder(path.parent)
        if self.nodes:
            write_json(path, self)
        else:
            path.unlink(missing_ok=True)


def _folder() -> Path:
    return home() / "clusters"


def _path(ip: str, port: int) -> Path:
    return _folder() / f"{ip}-{port}.json"


def _read(path: Path) -> Cluster | None:
    hint = "If its cluster is down, delete it."
    try:
        if (plain := read_json(path)) is None:
            return None
        if plain["format"] > FORMAT:
            raise InputError(f"{path} was written by a later Bireme.", "Upgrade this one.")
        return from_plain(Cluster, plain)
    except InputError as error:
        raise InputError(error.message, hint if error.__cause__ else error.hint) from error
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}.", hint) from error


def clusters() -> list[Cluster]:
    return [found for path in sorted(_folder().glob("*.json")) if (found := _read(path))]


def find(address: str) -> Cluster | None:
    parts = re.fullmatch(r"(?i)http://([\d.]{7,15}):(\d{1,5})/*", address)
    return _read(_path(parts[1], int(parts[2]))) if parts else None


@contextlib.contextmanager
def changing(say: Callable[[str], None]) -> Iterator[None]:
    """One `up` or `down` at a time."""
    with (private_folder(_folder()) / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another `bireme cluster up` or `down`")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
