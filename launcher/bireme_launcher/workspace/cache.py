"""A node's cache: builds, shipped files and their copies, under one cap."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bireme_jobs.errors import ClusterError
from bireme_launcher.store.files import read_note, remove, stamp, try_lock
from bireme_launcher.store.private import private_folder

KINDS = ("builds", "caches", "trees", "blobs", "spools", "archives")
# A spool with this file may hold the only copy of a run's output.
KEEP = ".keep"
_KEPT_FOR = 30 * 86400


def node_home() -> Path:
    """Where a node of somebody's cluster keeps our files."""
    if moved := os.environ.get("BIREME_NODE_HOME"):
        return Path(moved)
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    with contextlib.suppress(OSError, ClusterError):
        # The host's name is in it because home folders are often shared between nodes.
        path = base / "bireme" / os.uname().nodename
        if os.access(private_folder(path), os.W_OK):
            return path
    return private_folder(Path(tempfile.gettempdir()) / f"bireme-node-{os.getuid()}")


class Hold:
    """A folder of the cache that is in use, and so is not evicted."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor

    def share(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_SH)

    def release(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def hold(self, kind: str, name: str, *, shared: bool = False) -> Hold | None:
        """None if somebody else's hold is in the way."""
        path = private_folder(self.root / kind) / name
        # Lock files are never deleted, or two holders could lock two different files.
        descriptor = try_lock(path.with_name(f"{name}.lock"), shared=shared)
        if descriptor is None:
            return None
        os.utime(descriptor)
        path.mkdir(exist_ok=True)
        return Hold(path, descriptor)

    def wait_for(
        self, kind: str, name: str, pause: Callable[[], None], *, shared: bool = False
    ) -> Hold:
        """`pause` is called between tries, and raises to give up."""
        while not (hold := self.hold(kind, name, shared=shared)):
            pause()
        return hold

    def hold_any(self, kind: str, name: str) -> Hold:
        """The first free one of `name-0`, `name-1` and so on."""
        number = 0
        while not (hold := self.hold(kind, f"{name}-{number}")):
            number += 1
        return hold

    def trim(self, limit: int) -> None:
        """Evict what was used longest ago until the cache fits."""
        found = []
        for kind in KINDS:
            for lock in (self.root / kind).glob("*.lock"):
                if (path := lock.with_suffix("")).is_dir() and not _is_kept(path):
                    record = read_note(path / "build.json") if kind == "builds" else None
                    size = record["size"] if record else disk_use(path)
                    # A spool goes with its lock when its run ends.
                    with contextlib.suppress(FileNotFoundError):
                        found.append((lock.stat().st_mtime, size, kind, path))
        excess = sum(size for _, size, _, _ in found) - limit
        for _, size, kind, path in sorted(found):
            if excess > 0 and (hold := self.hold(kind, path.name)):
                remove(path / "build.json")  # first, so that half a build is never taken for one
                remove(path)
                hold.release()
                excess -= size


def _is_kept(path: Path) -> bool:
    marked = stamp(path / KEEP)
    return marked is not None and time.time() - marked[1] / 1e9 < _KEPT_FOR


def disk_use(path: Path) -> int:
    total = 0
    for folder, _, names in os.walk(path):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_size
    return total
